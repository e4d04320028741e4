"""Reads what a method has to know of a whole plane before it can work on a tile of it."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from lowlight_ext.image.axes import Index, Layout, Source
from lowlight_ext.image.ranges import joined
from lowlight_ext.image.storage import gathered

_SPANS = 12
_CELLS_PER_SPAN = 64
_LONGEST_SPAN = 512


def spans(size: int, stride: int) -> list[slice]:
    """Return what is surveyed of one side: all of it, or spans spread over it."""
    length = min(_CELLS_PER_SPAN, _LONGEST_SPAN // stride) * stride
    if size <= _SPANS * length:
        return [slice(0, size)]
    starts = (int((step + 0.5) * size / _SPANS - length / 2) for step in range(_SPANS))
    return [slice(start, start + length) for start in starts]


def sees_all(layout: Layout, strides: Sequence[int]) -> bool:
    sides = layout.shape[layout.y], layout.shape[layout.x]
    return all(len(spans(side, stride)) == 1 for side in sides for stride in strides)


def places(layout: Layout, tile: Index, stride: int) -> list[Index]:
    """Return the surveyed parts of the planes that `tile` lies in, row by row."""
    rows, columns = (spans(layout.shape[axis], stride) for axis in (layout.y, layout.x))
    return [layout.at(tile, y, x) for y in rows for x in columns]


def mosaic(image: Source, layout: Layout, tile: Index, stride: int) -> NDArray[Any]:
    """Read those parts, joined together."""
    rows, columns = (spans(layout.shape[axis], stride) for axis in (layout.y, layout.x))
    parts = gathered(image, places(layout, tile, stride))
    return joined([joined([next(parts) for _ in columns], layout.x) for _ in rows], layout.y)
