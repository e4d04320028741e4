"""Reuses the memory of activations. Fresh pages cost as much as the convolution that fills them."""

import itertools
import math
import weakref

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_KEPT_BYTES, _KEPT_LOANS = 2**28, 64
_LINE = 64
_FLOAT = 4
# The latest loans, oldest first: the memory, and the array that uses it. Nothing runs when that
# array dies, as Python drops a KeyboardInterrupt that is raised in a finaliser. Whichever thread
# pops a loan owns it, so there is no lock for a fork to inherit.
_loans: dict[int, tuple[NDArray[np.uint8], weakref.ref[NDArray[np.float32]]]] = {}
_numbers = itertools.count()


def empty(shape: tuple[int, ...]) -> Tensor:
    """Return a channels-last N×C×H×W float32 tensor, whose memory is reused once it has died."""
    _, channels, height, width = shape
    pixel = channels * _FLOAT
    return torch.from_numpy(_lend(shape, (height * width * pixel, _FLOAT, width * pixel, pixel)))


def floats(count: int) -> NDArray[np.float32]:
    """The same for a vector."""
    return _lend((count,), (_FLOAT,))


def _lend(shape: tuple[int, ...], strides: tuple[int, ...]) -> NDArray[np.float32]:
    size = math.prod(shape) * _FLOAT + _LINE
    memory = used = _take(size)
    if memory is None:
        memory = np.empty(size, np.uint8)
    lent = np.ndarray(shape, np.float32, memory, -memory.ctypes.data % _LINE, strides)
    if len(memory) <= _KEPT_BYTES:
        _loans[next(_numbers)] = memory, weakref.ref(lent)
    if used is None:
        _forget_oldest()
    return lent


def _take(size: int) -> NDArray[np.uint8] | None:
    for number, (memory, user) in reversed(_loans.copy().items()):
        is_free = size <= len(memory) <= 5 * size and user() is None
        if is_free and _loans.pop(number, None) is not None:
            return memory
    return None


def _forget_oldest() -> None:
    """Memory that is still in use is then freed with its tensor."""
    kept = 0
    for count, (number, (memory, _)) in enumerate(reversed(_loans.copy().items())):
        kept += len(memory)
        if count >= _KEPT_LOANS or kept > _KEPT_BYTES:
            _loans.pop(number, None)
