"""Calls the kernels of csrc/cpu/inference.h, and lays out their arguments."""

from typing import Any

import torch
from torch import Tensor

from lowlight_ext.engine import workspace
from lowlight_ext.ops.native import core, to_dlpack

# The user's own machine decides on these.
UNMEASURED = {"baseline", "neon"}
# Those on which the kernels were measured to beat torch's convolutions.
FASTER_ON = {"avx2", "avx512"}


def are_faster_on(device: torch.device) -> bool:
    if device.type != "cpu":
        return False
    if (instruction_set := core.instruction_set()) not in UNMEASURED:
        return instruction_set in FASTER_ON
    from lowlight_ext.engine import race  # It runs layers that are built on this module.

    return race.kernels_win(instruction_set)


def call(name: str, *arguments: Any) -> None:
    lent = (to_dlpack(each) if isinstance(each, Tensor) else each for each in arguments)
    getattr(core, name)(*lent)


def channels_last(images: Tensor) -> Tensor:
    """Return N×C×H×W images as the kernels take them, which copies unless channels are last."""
    if images.stride(1) == 1 or images.shape[1] == 1:
        return images
    return workspace.empty(images.shape).copy_(images)
