"""What each model does with its network: its analysis, parameters, tones and wording."""

import functools
import os
from collections.abc import Mapping
from typing import Any

import torch

from lowlight_ext import engine
from lowlight_ext.methods.base import METHODS, Method
from lowlight_ext.methods.earlier_photo import EarlierPhotoMethod
from lowlight_ext.methods.fluorescence import FluorescenceMethod
from lowlight_ext.methods.parameters import Parameters
from lowlight_ext.methods.photo import PhotoMethod
from lowlight_ext.methods.polynet import PolyNetMethod
from lowlight_ext.methods.selfennet import SelfEnNetMethod
from lowlight_ext.networks.earlier_photo import EarlierPhoto
from lowlight_ext.networks.store import load_network, weights_path

__all__ = [
    "METHODS",
    "FluorescenceMethod",
    "Method",
    "PhotoMethod",
    "PolyNetMethod",
    "SelfEnNetMethod",
    "automatic",
    "load_method",
    "parameters_for",
]


def automatic(*, is_photo: bool) -> str:
    """Return the model that "auto" means."""
    return PhotoMethod.name if is_photo else FluorescenceMethod.name


def parameters_for(architecture: str, stored: Mapping[str, Any]) -> type[Parameters]:
    """Return the class of the parameters that a recipe has `stored`."""
    is_earlier = architecture == EarlierPhotoMethod.name and "gain" in stored
    return (EarlierPhotoMethod if is_earlier else METHODS[architecture]).parameters


def load_method(model: str | os.PathLike[str], device: torch.device) -> Method[Any, Any, Any]:
    """Return the method for a name or a weights file, which is read again only if it changes."""
    status = weights_path(model).stat()
    return _cached(os.fspath(model), device, (status.st_ino, status.st_mtime_ns, status.st_size))


@functools.lru_cache(maxsize=8)
def _cached(model: str, device: torch.device, version: tuple[int, ...]) -> Method[Any, Any, Any]:
    with engine.running(device), torch.inference_mode(False):
        network = engine.prepare(load_network(model), device)
    if isinstance(network, EarlierPhoto):
        return EarlierPhotoMethod(network, device)
    return METHODS[network.architecture](network, device)
