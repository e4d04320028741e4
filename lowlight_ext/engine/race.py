"""Times the native convolution against torch's, on processors for which we have no measurement."""

import functools
import threading
import time
from collections.abc import Callable

import torch

from lowlight_ext.engine.modules import FrozenConv
from lowlight_ext.networks.layers import Conv

# A typical layer of the shipped networks, on enough pixels to keep several threads busy.
_CHANNELS, _SIDE = 32, 128
_ROUNDS = 4
# A whole network gains more than one layer does, as it also saves torch's passes between layers.
# A near tie thus goes to the kernels, and not one way or the other by chance.
_HANDICAP = 1.25
_lock = threading.Lock()


def kernels_win(instruction_set: str) -> bool:
    """Return the same answer to every thread, for as long as the process lives."""
    with _lock:
        return _kernels_win(instruction_set)


@functools.cache
def _kernels_win(_instruction_set: str) -> bool:
    ours, theirs = measure()
    return ours <= _HANDICAP * theirs


def measure() -> tuple[float, float]:
    """Return the best time of the kernels and that of torch, in seconds."""
    with torch.inference_mode(), torch.autocast("cpu", enabled=False):
        # Made without data, so as to draw none of the caller's random numbers.
        with torch.device("meta"):
            conv = Conv(_CHANNELS, _CHANNELS).float()
        for parameter in conv.to_empty(device="cpu").parameters():
            parameter.fill_(1 / _CHANNELS)
        x = conv.weight.new_ones(1, _SIDE, _SIDE, _CHANNELS).permute(0, 3, 1, 2)
        layers = FrozenConv(conv), conv
        # They take turns, so that other load on the machine hits both.
        rounds = [[_seconds(layer, x) for layer in layers] for _ in range(_ROUNDS)]
    ours, theirs = zip(*rounds, strict=True)
    return min(ours), min(theirs)


def _seconds(layer: Callable[[torch.Tensor], object], x: torch.Tensor) -> float:
    start = time.perf_counter()
    layer(x)
    return time.perf_counter() - start
