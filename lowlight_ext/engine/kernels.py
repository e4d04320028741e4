"""Whether the native kernels are to be used on a device, and how a pass calls one."""

import functools
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

import torch

from lowlight_ext.engine import race
from lowlight_ext.engine.calls import call
from lowlight_ext.ops.native import core

__all__ = ["are_faster_on", "call", "natively"]

P = ParamSpec("P")
R = TypeVar("R")
Pass = Callable[Concatenate[torch.Tensor, P], R]

# The user's own machine decides on these.
UNMEASURED = {"baseline", "neon"}
# Those on which the kernels were measured to beat torch's convolutions.
FASTER_ON = {"avx2", "avx512"}


def natively(native: Pass[P, R]) -> Callable[[Pass[P, R]], Pass[P, R]]:
    """Let `native` stand in for a pass in torch. It has no gradient, and no trace sees it."""

    def decorate(in_torch: Pass[P, R]) -> Pass[P, R]:
        @functools.wraps(in_torch)
        def chosen(values: torch.Tensor, /, *args: P.args, **kwargs: P.kwargs) -> R:
            traced = torch.compiler.is_compiling() or values.requires_grad
            run = in_torch if traced or not are_faster_on(values.device) else native
            return run(values, *args, **kwargs)

        return chosen

    return decorate


def are_faster_on(device: torch.device) -> bool:
    if device.type != "cpu":
        return False
    if (instruction_set := core.instruction_set()) not in UNMEASURED:
        return instruction_set in FASTER_ON
    return race.kernels_win(instruction_set)
