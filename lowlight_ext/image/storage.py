"""Reads an array that is stored in chunks, so that each is decoded about once."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowlight_ext.image.axes import Index, Layout, Source, relative_to, shape_of

Part = tuple[Index, NDArray[Any]]
"""Pixels, after their place in the whole array."""

_BLOCK_BYTES = 2**26  # Small chunks are read together up to this, which saves calls.
_READ_AHEAD_BYTES = 2**28


def chunks_of(source: object) -> tuple[int, ...] | None:
    """Return the shape of what is decoded at once, as zarr, h5py, dask or a file states it."""
    chunks = getattr(source, "chunks", None)
    return tuple(int(np.max(sides)) for sides in chunks) if chunks else None


def read(source: Source, index: Index) -> NDArray[Any]:
    """Keep any mask, which dask drops when NumPy asks it for an array."""
    part = source[index]
    return np.asanyarray(part.compute() if hasattr(part, "compute") else part)


def block_shape(chunks: Sequence[int], wanted: Sequence[int], itemsize: int) -> tuple[int, ...]:
    """Return a shape of whole chunks that covers `wanted`, as far as that is easy to hold."""
    sides = list(chunks)
    for axis in reversed(range(len(sides))):
        room = max(_BLOCK_BYTES // (math.prod(sides) * itemsize), 1)
        sides[axis] *= min(-(-wanted[axis] // sides[axis]), room)
    return tuple(sides)


def gathered(source: Source, places: Sequence[Index]) -> Iterator[NDArray[Any]]:
    """Yield the pixels at each place. What later places need of a chunk is kept for them."""
    if box := filled_by(places, source.dtype.itemsize):
        pixels = read(source, box)
        yield from (pixels[relative_to(place, box)] for place in places)
        return
    if (chunks := chunks_of(source)) is None:
        yield from (read(source, place) for place in places)
        return
    sides = block_shape(chunks, shape_of(places[0]), source.dtype.itemsize)
    wanted: dict[tuple[int, ...], list[tuple[int, Index]]] = defaultdict(list)
    for number, place in enumerate(places):
        for block, part in _cut(place, sides):
            wanted[block].append((number, part))
    held: dict[int, list[Part]] = defaultdict(list)
    for number, place in enumerate(places):
        for block, _ in _cut(place, sides):
            if parts := wanted.pop(block, None):
                box = _hull(part for _, part in parts)
                pixels = read(source, box)
                for owner, part in parts:
                    # A view would keep the whole box alive.
                    own = pixels if part == box else pixels[relative_to(part, box)].copy()
                    held[owner].append((part, own))
        yield assembled(place, held.pop(number))


def filled_by(places: Sequence[Index], itemsize: int) -> Index | None:
    """Return a box that is easy to hold and that the places fill, if there is one."""
    if len(places) == 1:
        return places[0]
    size = math.prod(shape_of(box := _hull(places)))
    is_filled = size <= sum(math.prod(shape_of(place)) for place in places)
    return box if is_filled and size * itemsize <= _BLOCK_BYTES else None


def assembled(place: Index, parts: Sequence[Part]) -> NDArray[Any]:
    """Return the pixels at `place` from parts that cover it, and may reach beyond it."""
    if len(parts) == 1:
        ((where, pixels),) = parts
        return pixels[relative_to(place, where)]
    masked = any(np.ma.isMaskedArray(pixels) for _, pixels in parts)
    whole = (np.ma.empty if masked else np.empty)(shape_of(place), parts[0][1].dtype)
    for where, pixels in parts:
        shared = common(place, where)
        whole[relative_to(shared, place)] = pixels[relative_to(shared, where)]
    return whole


def common(first: Index, second: Index) -> Index:
    """Return where two places that meet overlap."""
    pairs = zip(first, second, strict=True)
    return tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)


def _hull(places: Iterable[Index]) -> Index:
    along_axes = zip(*places, strict=True)
    return tuple(slice(min(s.start for s in own), max(s.stop for s in own)) for own in along_axes)


def _cut(place: Index, sides: Sequence[int]) -> Iterator[tuple[tuple[int, ...], Index]]:
    """Yield the position of each block that a place meets, with the part that lies in it."""
    pairs = zip(place, sides, strict=True)
    for block in itertools.product(*(range(s.start // n, -(-s.stop // n)) for s, n in pairs)):
        box = tuple(slice(at * n, (at + 1) * n) for at, n in zip(block, sides, strict=True))
        yield block, common(place, box)


class ReadAhead:
    """Decodes more than is asked for, since the next tiles lie in the same chunks.

    They cover `region`, along the axes in `order`, of which the last changes fastest.
    """

    def __init__(
        self,
        source: Source,
        chunks: Sequence[int],
        layout: Layout,
        order: Sequence[int],
        region: Index,
    ) -> None:
        self.shape, self.dtype = source.shape, source.dtype
        self._source, self._chunks, self._region = source, chunks, region
        self._planar = layout.y, layout.x
        sharing = [axis for axis in order if axis in self._planar or chunks[axis] > 1]
        self._axes = order[order.index(sharing[0]) :]
        self._place: Index = (slice(0, 0),) * len(self.shape)
        self._pixels = np.empty(0)

    def __getitem__(self, index: Index) -> NDArray[Any]:
        if common(index, self._place) != index:
            self._pixels = np.empty(0)
            self._place = self._grown(index)
            self._pixels = read(self._source, self._place)
        return self._pixels[relative_to(index, self._place)]

    def _grown(self, index: Index) -> Index:
        place = list(index)
        for axis in reversed(self._axes):
            start, stop, chunk = place[axis].start, place[axis].stop, self._chunks[axis]
            end = self._region[axis].stop
            if axis == self._axes[0] and axis not in self._planar:
                end = min(-(-stop // chunk) * chunk, end)
            per_step = math.prod(shape_of(tuple(place))) // (stop - start) * self.dtype.itemsize
            if (affordable := start + _READ_AHEAD_BYTES // per_step) < end:
                if affordable - stop >= stop - start:  # Less would not hold another tile.
                    whole_chunks = affordable // chunk * chunk
                    place[axis] = slice(start, whole_chunks if whole_chunks > stop else affordable)
                break
            place[axis] = slice(start, max(end, stop))
            if start > self._region[axis].start:
                break  # The next row of tiles begins before this place.
        return tuple(place)
