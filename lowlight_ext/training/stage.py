"""What a model's recipe hands to the training loop."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from lowlight_ext.training.sources import Images

# From a step and its random numbers to the weighted terms of the loss, by name.
Loss = Callable[[int, np.random.Generator], dict[str, Tensor]]


@dataclass(frozen=True)
class Setting:
    """What the user gave. For validation, `low` and `high` are the held-out images."""

    low: Images | None
    high: Images | None
    seed: int
    device: torch.device
    paper: bool
    extra: Mapping[str, Images] = field(default_factory=dict)
    """Further images by role, which have no held-out ones beside them."""
    split: Literal["all", "training", "validation"] = "all"
    """Which of those to take."""

    def needs(self, role: str) -> tuple[str, Images]:
        images = {"low": self.low, "high": self.high, **self.extra}.get(role)
        if images is None:
            raise ValueError(f"this model needs `{role}` images, for training and for validation")
        return role, images


def one_cycle(peak: float) -> Callable[[float], float]:
    """Warm up for the first twentieth of a stage, then fall along a cosine."""
    return lambda done: peak * min(0.02 + 20 * done, 1) * (0.505 + 0.495 * math.cos(math.pi * done))


@dataclass(frozen=True)
class Stage:
    name: str
    module: nn.Module
    """The part of the model that learns in this stage."""
    loss: Loss
    steps: int
    """By default. A budget is shared among the stages in these proportions."""
    rate: Callable[[float], float]
    """The learning rate, from the share of the stage that is done."""
    orthogonal: bool = False
    """Whether filters take the orthogonalised steps of `Optimiser`."""

    def slowed(self, factor: float) -> "Stage":
        return replace(self, rate=lambda done: factor * self.rate(done))
