"""What each model gives an `Enhancer`."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lowlight_ext.methods import Method
from lowlight_ext.methods.messages import Group
from lowlight_ext.networks import Network
from lowlight_ext.options import Options

N = TypeVar("N", bound=Network)
Settings = dict[str, Tensor]
"""All that an analysis decides. Each has a first axis for the images."""


class Form(nn.Module, ABC, Generic[N]):
    """Takes a method's steps on whole images, in shapes that depend on no value."""

    shapes: ClassVar[dict[str, tuple[int, ...]]] = {}
    """Of one image's settings, but for its `range`."""

    def __init__(self, network: N, options: Options) -> None:
        super().__init__()
        self.network, self.options = network, options

    @staticmethod
    def settled(
        method: Method[Any, Any, Any], image: NDArray[Any], group: Group[Any]
    ) -> dict[str, Any]:
        """Return the settings that a recipe gives a C×H×W image."""
        return {}

    def measured(self, image: Tensor) -> dict[str, Any]:
        """Return the same, and the `range`, from an analysis that can be traced."""
        return {"range": (0, 1)}

    @abstractmethod
    def forward(self, images: Tensor, settings: Settings) -> Tensor:
        """Return the result with black at 0 and white at 1."""


def normalised(images: Tensor, settings: Settings) -> Tensor:
    black, white = settings["range"][..., None, None].split(1, dim=1)
    return (images - black) / (white - black)


def stacked(found: list[dict[str, Any]], shapes: dict[str, tuple[int, ...]]) -> Settings:
    """Join the numbers, arrays or tensors of some images."""

    def shaped(value: Any, shape: tuple[int, ...]) -> Tensor:
        if isinstance(value, tuple) and isinstance(value[0], Tensor):
            value = torch.stack(value)
        value = value if isinstance(value, Tensor) else torch.tensor(np.array(value), device="cpu")
        return value.float().reshape(shape)

    return {
        name: torch.stack([shaped(each[name], shape) for each in found])
        for name, shape in shapes.items()
    }
