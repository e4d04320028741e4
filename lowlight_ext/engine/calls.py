"""Calls the kernels of csrc/cpu/inference.h, and lays out their arguments."""

from typing import Any

from torch import Tensor

from lowlight_ext.engine import workspace
from lowlight_ext.ops.native import core, to_dlpack


def call(name: str, *arguments: Any) -> None:
    lent = (to_dlpack(each) if isinstance(each, Tensor) else each for each in arguments)
    getattr(core, name)(*lent)


def channels_last(images: Tensor) -> Tensor:
    """Return N×C×H×W images as the kernels take them, which copies unless channels are last."""
    if images.stride(1) == 1 or images.shape[1] == 1:
        return images
    return workspace.empty(images.shape).copy_(images)
