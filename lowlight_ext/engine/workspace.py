"""Reuses the memory of activations. Fresh pages cost as much as the convolution that fills them."""

import math
import weakref
from collections import deque

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_KEPT_BYTES = 2**28
_LINE = 64
_FLOAT = 4
# Most recently used last. A finaliser may run at any moment, so this needs to work without a lock.
_idle: deque[NDArray[np.uint8]] = deque()


def empty(shape: tuple[int, ...]) -> Tensor:
    """Return a channels-last N×C×H×W float32 tensor, whose memory comes back here when it dies."""
    _, channels, height, width = shape
    size = math.prod(shape) * _FLOAT
    memory = _take(size + _LINE)
    start = -memory.ctypes.data % _LINE
    pixel = channels * _FLOAT
    strides = (height * width * pixel, _FLOAT, width * pixel, pixel)
    lent = np.ndarray(shape, np.float32, memory, start, strides)
    weakref.finalize(lent, _give_back, memory).atexit = False
    return torch.from_numpy(lent)


def _take(size: int) -> NDArray[np.uint8]:
    unfit = []
    try:
        while not size <= len(memory := _idle.pop()) <= 5 * size:
            unfit.append(memory)
    except IndexError:
        memory = np.empty(size, np.uint8)
    _idle.extend(reversed(unfit))
    return memory


def _give_back(memory: NDArray[np.uint8]) -> None:
    _idle.append(memory)
    try:
        while len(_idle) > 32 or sum(map(len, _idle.copy())) > _KEPT_BYTES:
            _idle.popleft()
    except IndexError:  # Another thread took the rest.
        pass
