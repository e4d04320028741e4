"""Lends NumPy's pixels to the native passes, whatever their dtype and order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lowlight_ext.engine import calls

Ranges = Sequence[tuple[float, float]]


def is_native(dtype: np.dtype[Any]) -> bool:
    """Return whether the passes read and write it as it is."""
    return dtype.isnative and (dtype.kind != "f" or dtype.itemsize in (4, 8))


@dataclass(frozen=True)
class Pixels:
    """N×C×H×W finite pixels of up to three channels, and what is black and white in each."""

    array: NDArray[Any]
    ranges: Ranges
    device = torch.device("cpu")

    @classmethod
    def of(cls, array: NDArray[Any], ranges: Ranges) -> Self:
        if not (is_native(array.dtype) and array.flags.aligned):
            with np.errstate(over="ignore"):
                array = array.astype(np.float64 if array.dtype.kind == "f" else array.dtype.name)
        return cls(array, ranges)

    @classmethod
    def of_values(cls, values: "Tensor | Self") -> Self:
        if isinstance(values, Tensor):
            return cls(values.numpy(), [(0, 1)] * values.shape[1])
        return values

    @classmethod
    def empty(cls, shape: tuple[int, ...], dtype: Any, ranges: Ranges | None = None) -> Self:
        """Return new ones with their channels last in memory, by default from 0 to 1."""
        count, channels, *sides = shape
        array = np.empty((count, *sides, channels), dtype).transpose(0, 3, 1, 2)
        return cls(array, ranges or [(0, 1)] * channels)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def lent(self) -> tuple[NDArray[Any], Ranges]:
        return self.array, self.ranges

    def __len__(self) -> int:
        return len(self.array)

    def write_to(self, out: "Pixels", *, clamp: bool) -> None:
        """Write the same values in the units of `out`, perhaps held between black and white."""
        calls.call("convert", self.lent, out.lent, clamp)

    def values(self) -> Tensor:
        out = Pixels.empty(self.shape, np.float32)
        self.write_to(out, clamp=False)
        return torch.from_numpy(out.array)
