"""Weights files. docs/formats.md describes them."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from lowlight_ext import catalogue
from lowlight_ext.networks import published
from lowlight_ext.networks.base import ARCHITECTURES, Network
from lowlight_ext.networks.earlier_photo import EarlierPhoto

FORMAT_VERSION = 1
# A checkpoint is a weights file with further tensors, under this prefix.
TRAINING_PREFIX = "training."


def weights_path(model: str | os.PathLike[str]) -> Path:
    """Return the file of a shipped model's name, or check that `model` is a file."""
    if not isinstance(model, str | os.PathLike):
        raise TypeError(f"model must be a name or a path, not {type(model).__name__}")
    if isinstance(model, str) and (shipped := catalogue.by_name(model)):
        return shipped
    if not Path(model).is_file():
        names = ", ".join(catalogue.MODELS)
        raise ValueError(f"unknown model '{model}': pass one of {names}, or a weights file")
    return Path(model).resolve()


def load_network(model: str | os.PathLike[str]) -> Network:
    """Return a new instance of a shipped model, or of the one in a weights file."""
    path = weights_path(model)
    try:
        if _is_safetensors(path):
            return _build_from_file(*read_file(path))
        return _build("selfennet", published.CONFIG, _read_published(path))
    except Exception as error:  # The parsers raise all kinds.
        cause = str(error).splitlines()[0] if str(error) else type(error).__name__
        raise ValueError(f"model: {model} is not a usable weights file: {cause}") from error


def stored_name(model: str) -> str:
    """Return what a recipe keeps: a shipped model's name, or a file's whole path."""
    return model if catalogue.by_name(model) else str(weights_path(model))


def read_file(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    with safetensors.safe_open(path, "pt") as file:
        names = file.keys()
        return {name: file.get_tensor(name).clone() for name in names}, file.metadata() or {}


def serialise(
    model: Network, notes: Mapping[str, str], training: Mapping[str, Tensor] | None = None
) -> bytes:
    """Return the content of a weights file, with `notes` in its metadata."""
    weights = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
    metadata = {
        **notes,
        "format_version": str(FORMAT_VERSION),
        "architecture": model.architecture,
        "config": json.dumps(model.config),
        "sha256": _digest(model.config, weights),
    }
    extra = {TRAINING_PREFIX + name: t.cpu().contiguous() for name, t in (training or {}).items()}
    return safetensors.torch.save(weights | extra, metadata)


def _is_safetensors(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(9)[8:] == b"{"


def _read_published(path: Path) -> dict[str, Tensor]:
    try:
        return published.read_tensors(path)
    except Exception as error:  # torch's message advises running the file's code.
        raise ValueError("it is neither safetensors nor a whole SelfEnNet checkpoint") from error


def _build_from_file(tensors: dict[str, Tensor], metadata: dict[str, str]) -> Network:
    if not {"format_version", "architecture", "config", "sha256"} <= metadata.keys():
        raise ValueError("it was not written by lowlight-ext")
    if int(metadata["format_version"]) > FORMAT_VERSION:
        raise ValueError(f"format {metadata['format_version']} needs a newer lowlight-ext")
    if metadata["architecture"] not in ARCHITECTURES:
        raise ValueError(f"its architecture '{metadata['architecture']}' is unknown")
    weights = {name: t for name, t in tensors.items() if not name.startswith(TRAINING_PREFIX)}
    model = _build(metadata["architecture"], json.loads(metadata["config"]), weights)
    if model.digest != metadata["sha256"]:
        raise ValueError("it is damaged, as its checksum does not match")
    return model


def _build(architecture: str, config: Mapping[str, Any], weights: dict[str, Tensor]) -> Network:
    # Initial weights are random, and must not disturb the caller's seeded sequence.
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        is_earlier = architecture == EarlierPhoto.architecture and "balance.weight" in weights
        model = (EarlierPhoto if is_earlier else ARCHITECTURES[architecture])(**config).float()
    expected = {name: tensor.shape for name, tensor in model.state_dict().items()}
    current = model.migrated(weights)
    if expected != {name: tensor.shape for name, tensor in current.items()}:
        raise ValueError(f"its tensors are not those of {architecture}")
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise ValueError("it is damaged, as some weights are not finite")
    model.load_state_dict(current)
    model.digest = _digest(config, weights)
    return model


def _digest(config: Mapping[str, Any], weights: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(json.dumps(config, sort_keys=True).encode())
    for name in sorted(weights):
        digest.update(name.encode() + weights[name].float().numpy().tobytes())
    return digest.hexdigest()
