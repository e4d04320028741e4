"""Whether the native kernels are to be used on a device, and how a pass calls one."""

import torch

from lowlight_ext.engine import race
from lowlight_ext.engine.calls import call
from lowlight_ext.ops.native import core

__all__ = ["are_faster_on", "call", "suit"]

# The user's own machine decides on these.
UNMEASURED = {"baseline", "neon"}
# Those on which the kernels were measured to beat torch's convolutions.
FASTER_ON = {"avx2", "avx512"}


def suit(values: torch.Tensor) -> bool:
    """Return whether a native pass is to take them. It has no gradient, and no trace sees it."""
    if torch.compiler.is_compiling() or values.requires_grad:
        return False
    return are_faster_on(values.device)


def are_faster_on(device: torch.device) -> bool:
    if device.type != "cpu":
        return False
    if (instruction_set := core.instruction_set()) not in UNMEASURED:
        return instruction_set in FASTER_ON
    return race.kernels_win(instruction_set)
