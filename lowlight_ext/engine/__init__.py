"""Runs plain networks: with the native kernels on a CPU where they win, and else with torch."""

import contextlib
import copy
from collections.abc import Iterator
from typing import TypeVar, cast

import torch
from torch import nn

from lowlight_ext.engine import kernels
from lowlight_ext.engine.devices import choose_device, exclusive, running
from lowlight_ext.engine.modules import FROZEN, LEARNING
from lowlight_ext.engine.recorded import Recorded

__all__ = ["Recorded", "choose_device", "exclusive", "learning", "prepare", "running"]

Module = TypeVar("Module", bound=nn.Module)


def prepare(network: Module, device: torch.device) -> Module:
    """Return a copy of `network` that runs as fast as it can on `device`, and cannot learn."""
    prepared = copy.deepcopy(network).to(device).requires_grad_(False)
    if kernels.are_faster_on(device):
        if type(network) in FROZEN:
            return cast(Module, FROZEN[type(network)](prepared))
        for module in list(prepared.modules()):
            for name, layer in module.named_children():
                if type(layer) in FROZEN:
                    setattr(module, name, FROZEN[type(layer)](layer))
    return prepared


@contextlib.contextmanager
def learning(network: nn.Module, device: torch.device) -> Iterator[None]:
    """Meanwhile, `network` convolves natively, with gradients, if that is faster on `device`."""
    swapped = [
        (module, name, layer)
        for module in network.modules()
        for name, layer in module.named_children()
        if type(layer) in LEARNING and kernels.are_faster_on(device)
    ]
    for module, name, layer in swapped:
        setattr(module, name, LEARNING[type(layer)](layer))
    try:
        yield
    finally:
        for module, name, layer in swapped:
            setattr(module, name, layer)
