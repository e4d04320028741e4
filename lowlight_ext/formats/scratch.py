"""Room for a result whose tiles are made in another order than its format stores them."""

import contextlib
import math
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from lowlight_ext.image.axes import Index

IN_MEMORY_BYTES = 2**26


@contextlib.contextmanager
def scratch(folder: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Iterator[Any]:
    """Yield an array, which lies in a temporary file in `folder` if it is large."""
    size = math.prod(shape) * dtype.itemsize
    if size <= IN_MEMORY_BYTES:
        yield np.empty(shape, dtype)
        return
    with tempfile.TemporaryFile(dir=folder) as file:
        file.truncate(size)
        yield _OnDisk(file, shape, dtype)


@dataclass(frozen=True)
class _OnDisk:
    file: IO[bytes]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, index: Index) -> NDArray[Any]:
        self.file.flush()
        return np.array(np.memmap(self.file, self.dtype, "r", 0, self.shape)[index])

    def __setitem__(self, index: Index, pixels: NDArray[Any]) -> None:
        """A full disk is an error here, but would be a crash if the file were mapped."""
        pixels = np.ascontiguousarray(pixels, self.dtype)
        cut = [axis for axis, size in enumerate(self.shape) if pixels.shape[axis] < size]
        outer = max(cut, default=0)
        strides = [math.prod(self.shape[a + 1 :]) * self.dtype.itemsize for a in range(len(index))]
        corner = sum(span.start * stride for span, stride in zip(index, strides, strict=True))
        for position in np.ndindex(pixels.shape[:outer]):
            self.file.seek(corner + sum(map(int.__mul__, position, strides)))
            self.file.write(pixels[position].data)
