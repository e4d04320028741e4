"""Runs a function of small tensors on the host, in one native call instead of hundreds of torch."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from lowlight_ext.engine import kernels, workspace
from lowlight_ext.engine.tracing import Traced
from lowlight_ext.ops.native import core

_HOST = torch.device("cpu")
_MOST_TAPES = 16
Shape = tuple[int, ...]
Results = list[NDArray[np.float32]]


class _Recording(NamedTuple):
    tape: Any
    inputs: list[slice | None]
    results: list[tuple[slice, Shape]]
    """Both say where they lie in the tape's memory."""


class Recorded:
    """Takes arrays and numbers, or None, and gives the function's tensors as float32 arrays.

    It is recorded anew for other shapes, or other `settings`. Networks among those must not change.
    """

    def __init__(self, function: Callable[..., Sequence[Any]]) -> None:
        self._function = function
        self._recording = functools.lru_cache(_MOST_TAPES)(self._record)

    def __call__(self, *arrays: Any, **settings: Hashable) -> Results:
        if not kernels.are_faster_on(_HOST):
            return self.in_torch(*arrays, **settings)
        given = [None if each is None else np.asarray(each) for each in arrays]
        shapes = (None if each is None else each.shape for each in given)
        tape, inputs, results = self._recording(*shapes, **settings)
        memory = workspace.floats(tape.floats)
        for place, each in zip(inputs, given, strict=True):
            if each is not None:
                memory[place].reshape(each.shape)[...] = each
        tape.play(memory)
        return [memory[place].reshape(shape).copy() for place, shape in results]

    def in_torch(self, *arrays: Any, **settings: Hashable) -> Results:
        """For shapes that will not come again."""
        given = (None if x is None else torch.from_numpy(np.array(x, np.float32)) for x in arrays)
        return [np.array(x.numpy(), np.float32) for x in self._function(*given, **settings)]

    def _record(self, *shapes: Shape | None, **settings: Hashable) -> _Recording:
        ends = np.cumsum([0 if shape is None else math.prod(shape) for shape in shapes]).tolist()
        tape, starts = core.Tape(ends[-1]), [0, *ends[:-1]]
        given = [
            None if shape is None else Traced.at(tape, start, shape)
            for start, shape in zip(starts, shapes, strict=True)
        ]
        any_input, results = next(each for each in given if each is not None), []
        for each in self._function(*given, **settings):
            size = each.shape.numel()
            start = int(any_input.step("copy", [each], [size], [size]).addresses[0])
            results.append((slice(start, start + size), tuple(each.shape)))
        return _Recording(tape, list(map(slice, starts, ends)), results)
