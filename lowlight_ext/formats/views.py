"""Arrays that are read or written a part at a time, and views of them."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowlight_ext.formats.errors import ContentError
from lowlight_ext.image.axes import Grid, Index, Sink, Source, grid_of, relative_to, shape_of

_BLOCK_SIDE = 4096
_BEST_COMPRESSION = 2**15  # That of zstd on zeros.
_HARMLESS_BYTES = 2**27  # A blank image may be stored as nothing at all.


@dataclass(frozen=True)
class OnDemand:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Index], Any]
    chunks: tuple[int, ...] | None = None

    def __getitem__(self, index: Index) -> NDArray[Any]:
        return np.asanyarray(self.read(index))  # A mask stays.


def whole(source: Source) -> NDArray[Any]:
    return np.asarray(source[tuple(slice(0, size) for size in source.shape)])


def blocks(shape: Sequence[int], axes: str, chunks: Sequence[int] | None = None) -> Grid:
    """Cut an array into parts that are easy to hold: of single planes, or of whole chunks."""
    planar = axes if "Y" in axes else "YX".rjust(len(axes), "Q")
    return grid_of(shape, chunks or [_BLOCK_SIDE if letter in "YXS" else 1 for letter in planar])


def mapped(path: Path, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> OnDemand:
    """Read raw pixels. The file is mapped anew each time, so that its pages do not add up."""
    if offset + math.prod(shape) * dtype.itemsize > path.stat().st_size:
        raise too_small(shape)
    native = dtype.newbyteorder("=")
    return OnDemand(
        shape,
        native,
        lambda index: np.array(np.memmap(path, dtype, "r", offset, shape)[index], native),
    )


def too_small(shape: Sequence[int]) -> ContentError:
    return ContentError(
        f"it is cut short, or too small for the shape {tuple(shape)} that it claims"
    )


def check_stored(shape: Sequence[int], dtype: np.dtype[Any], stored_bytes: int) -> None:
    """Refuse compressed or sparse pixels that are far more than their bytes could stand for."""
    if math.prod(shape) * dtype.itemsize > max(stored_bytes * _BEST_COMPRESSION, _HARMLESS_BYTES):
        raise too_small(shape)


def stacked(
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    outer: int,
    read: Callable[[tuple[int, ...], Index], Any],
) -> OnDemand:
    """Join frames. `read` is given a position along the first `outer` axes, and the rest."""

    def gather(index: Index) -> NDArray[Any]:
        pixels = np.empty(shape_of(index), dtype)
        positions = itertools.product(*(range(span.start, span.stop) for span in index[:outer]))
        for place, position in zip(np.ndindex(pixels.shape[:outer]), positions, strict=True):
            pixels[place] = read(position, index[outer:])
        return pixels

    return OnDemand(shape, dtype, gather)


def picked(source: Source, positions: Mapping[int, int]) -> OnDemand:
    """Take one position along each of some axes, which are then gone."""

    def read(index: Index) -> NDArray[Any]:
        spans = list(index)
        for axis in sorted(positions):
            spans.insert(axis, slice(positions[axis], positions[axis] + 1))
        return source[tuple(spans)].reshape(shape_of(index))

    shape = tuple(size for axis, size in enumerate(source.shape) if axis not in positions)
    return OnDemand(shape, source.dtype, read)


@dataclass(frozen=True)
class Reordered:
    """Writes to a sink whose axes are those numbered in `order`."""

    sink: Sink
    order: Sequence[int]

    def __setitem__(self, index: Index, pixels: NDArray[Any]) -> None:
        self.sink[tuple(index[axis] for axis in self.order)] = np.asarray(pixels).transpose(
            self.order
        )


@dataclass(frozen=True)
class Shifted:
    """Writes to a sink that holds only `region` of the array that is indexed."""

    sink: Sink
    region: Index

    def __setitem__(self, index: Index, pixels: NDArray[Any]) -> None:
        self.sink[relative_to(index, self.region)] = pixels
