"""Arrays that are read or written a part at a time, and views of them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from lowlight_ext.image.axes import Grid, Index, Layout, Sink, Source, relative_to, shape_of

_READ_AHEAD_BYTES = 2**28
_BLOCK_SIDE = 4096


@dataclass(frozen=True)
class OnDemand:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Index], Any]

    def __getitem__(self, index: Index) -> NDArray[Any]:
        return np.asarray(self.read(index))


def whole(source: Source) -> NDArray[Any]:
    return np.asarray(source[tuple(slice(0, size) for size in source.shape)])


def blocks(shape: Sequence[int], axes: str) -> Grid:
    """Cut an array into parts of single planes, each of a size that is easy to hold."""
    sides = [_BLOCK_SIDE if letter in "YXS" else 1 for letter in axes]
    return [
        [slice(start, min(start + side, size)) for start in range(0, size, side)]
        for size, side in zip(shape, sides, strict=True)
    ]


def mapped(path: Path, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> OnDemand:
    """Read raw pixels. The file is mapped anew each time, so that its pages do not add up."""
    native = dtype.newbyteorder("=")
    return OnDemand(
        shape,
        native,
        lambda index: np.array(np.memmap(path, dtype, "r", offset, shape)[index], native),
    )


class ReadAhead:
    """Decodes more than is asked for, since the next tiles lie in the same chunks."""

    def __init__(self, source: Source, chunks: Sequence[int], layout: Layout) -> None:
        self.shape, self.dtype = source.shape, source.dtype
        self._source, self._chunks, self._layout = source, chunks, layout
        self._place: Index = (slice(0, 0),) * len(self.shape)
        self._pixels = np.empty(0)

    def __getitem__(self, index: Index) -> NDArray[Any]:
        pairs = zip(index, self._place, strict=True)
        if not all(held.start <= span.start and span.stop <= held.stop for span, held in pairs):
            self._pixels = np.empty(0)
            self._place = self._grown(index)
            self._pixels = np.asarray(self._source[self._place])
        return self._pixels[relative_to(index, self._place)]

    def _grown(self, index: Index) -> Index:
        place, planar = list(index), (self._layout.x, self._layout.y)
        others = [axis for axis in reversed(range(len(place))) if axis not in planar]
        for axis in (*planar, *others):
            start, stop, chunk = place[axis].start, place[axis].stop, self._chunks[axis]
            end = self.shape[axis] if axis in planar else -(-stop // chunk) * chunk
            per_step = math.prod(shape_of(tuple(place))) // (stop - start) * self.dtype.itemsize
            affordable = start + _READ_AHEAD_BYTES // per_step
            place[axis] = slice(start, max(stop, min(end, self.shape[axis], affordable)))
        return tuple(place)


@dataclass(frozen=True)
class Reordered:
    """Writes to a sink whose axes are those numbered in `order`."""

    sink: Sink
    order: Sequence[int]

    def __setitem__(self, index: Index, pixels: NDArray[Any]) -> None:
        self.sink[tuple(index[axis] for axis in self.order)] = pixels.transpose(self.order)


@dataclass(frozen=True)
class Shifted:
    """Writes to a sink that holds only `region` of the array that is indexed."""

    sink: Sink
    region: Index

    def __setitem__(self, index: Index, pixels: NDArray[Any]) -> None:
        self.sink[relative_to(index, self.region)] = pixels


@dataclass(frozen=True)
class RawSink:
    """Writes into a file's raw pixels. A full disk is an error here, but a crash if mapped."""

    file: BinaryIO
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __setitem__(self, index: Index, pixels: NDArray[Any]) -> None:
        pixels = np.ascontiguousarray(pixels, self.dtype)
        cut = [axis for axis, size in enumerate(self.shape) if pixels.shape[axis] < size]
        outer = max(cut, default=0)
        strides = [math.prod(self.shape[a + 1 :]) * self.dtype.itemsize for a in range(len(index))]
        corner = self.offset + sum(
            s.start * stride for s, stride in zip(index, strides, strict=True)
        )
        for position in np.ndindex(pixels.shape[:outer]):
            self.file.seek(corner + sum(map(int.__mul__, position, strides)))
            self.file.write(pixels[position].data)
