"""The state of a run, kept in a file that is also a usable weights file."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lowlight_ext.atomic import write_bytes
from lowlight_ext.networks import Network, load_network
from lowlight_ext.networks.store import TRAINING_PREFIX, read_file, serialise


@dataclass(frozen=True)
class Progress:
    """The mean losses over the steps up to `step` of a stage, since the previous report."""

    stage: str
    step: int
    losses: dict[str, float]
    validation: float | None = None


@dataclass
class State:
    """Where a run stands. The tensors belong to the current stage."""

    stage: int = 0
    step: int = 0
    seconds: float = 0.0
    best_validation: float | None = None
    history: list[Progress] = field(default_factory=list)
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    optimiser: dict[Any, dict[str, Tensor]] = field(default_factory=dict)


def checkpoint_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.checkpoint")


def save(path: Path, model: Network, state: State, notes: dict[str, str]) -> None:
    tensors = {f"best.{name}": tensor for name, tensor in state.best_weights.items()}
    for index, moments in state.optimiser.items():
        tensors |= {f"optimiser.{index}.{name}": tensor for name, tensor in moments.items()}
    position = {
        "stage": state.stage,
        "step": state.step,
        "seconds": state.seconds,
        "best_validation": state.best_validation,
        "history": [asdict(report) for report in state.history],
    }
    write_bytes(path, serialise(model, notes | {"position": json.dumps(position)}, tensors))


def restore(path: Path, model: Network, notes: dict[str, str]) -> State:
    """Load the weights into `model`, if the same command and images made the checkpoint."""
    saved = load_network(path)
    tensors, metadata = read_file(path)
    # The checkpoints of 0.1.0 have no digest of their images.
    if any(metadata.get(key, value) != value for key, value in notes.items()):
        raise ValueError(
            f"{path} is from another run ({metadata.get('command')}, on "
            f"{metadata.get('training_data')}): repeat that on the same images, or overwrite it "
            "to start afresh"
        )
    model.load_state_dict(saved.state_dict())
    position = json.loads(metadata["position"])
    state = State(**position | {"history": [Progress(**report) for report in position["history"]]})
    for key, tensor in tensors.items():
        kind, _, name = key.removeprefix(TRAINING_PREFIX).partition(".")
        if kind == "best":
            state.best_weights[name] = tensor
        elif kind == "optimiser":
            index, _, moment = name.partition(".")
            state.optimiser.setdefault(int(index), {})[moment] = tensor
    return state


def snapshot(module: torch.nn.Module) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}
