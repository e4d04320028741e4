"""A photo's thumbnail, without what is not part of its scene."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lowlight_ext import numeric
from lowlight_ext.image.cells import Cell
from lowlight_ext.image.ranges import Range, fill_gaps
from lowlight_ext.methods.sheets import SIDE, Sheet, sample_cell
from lowlight_ext.numeric import Value, least, most

SURVEY_STRIDE = 8  # At which planes of up to 6144 pixels a side are seen whole.
# What is wider is a sky or a backdrop. Only bars of pure black or white may be very wide.
_WIDEST_FRAME, _WIDEST_BAR = SIDE // 6, SIDE * 2 // 5
_FRAME_TOLERANCE = 0.03  # Of a frame's level: what JPEG does to it.


def thumbnails_of(
    planes: NDArray[Any],
    alpha: NDArray[Any] | None,
    ranges: Sequence[Range],
    scale: float,
    side: int,
) -> Tensor:
    cells = (
        Cell(plane, (0, 1), (0, 1), None if alpha is None else alpha[number, 0])
        for number, plane in enumerate(planes)
    )
    sheets = (sample_cell(cell)[0] for cell in cells)
    return torch.from_numpy(np.stack([thumbnail(x, ranges, scale, side)[0] for x in sheets]))


def thumbnail(
    sheet: Sheet, ranges: Sequence[Range], scale: float, side: int, *, cropped: bool = False
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Return 3×side×side colours, and where they show the scene. The rest repeats the nearest.

    If `cropped`, the scene fills the thumbnail as far as it can.
    """
    values = sheet.values(ranges, scale)
    seen = sheet.seen & np.outer(*inside_frame(values))
    if cropped and seen.any() and not seen.all():
        for axis in (0, 1):
            first, last = np.flatnonzero(seen.any(axis=1 - axis))[[0, -1]]
            kept = np.linspace(first, last, SIDE).round().astype(np.intp)
            values, seen = values.take(kept, axis + 1), seen.take(kept, axis)
    if seen.all() or not seen.any():
        means, visible = pooled(values, side), np.ones((side, side), bool)
    else:
        weights = pooled(seen, side)
        visible = weights >= weights.max() / 2
        means = pooled(values * seen, side) / np.where(visible, weights, np.nan)
        means = fill_gaps(means[None])[0]
    return np.broadcast_to(means, (3, side, side)), visible


def pooled(values: Value, side: int) -> Value:
    """Multiply in torch. NumPy's own threads would go on spinning, and slow the network."""
    # Rows that always share a pixel are added first, which saves most of the multiplications.
    together, xp = 1 if SIDE % side else SIDE // side, numeric.library(values)
    rows = values.reshape(*values.shape[:-2], -1, together, SIDE).sum(-2, dtype=xp.float32)
    shares = torch.as_tensor(_shares(side))
    return numeric.like(rows, shares[:, ::together] @ (torch.as_tensor(rows) @ shares.T))


@functools.cache
def _shares(side: int) -> NDArray[np.float32]:
    """Each point of the sheet counts towards one pixel."""
    shares = (np.arange(SIDE) * side // SIDE == np.arange(side)[:, None]).astype(np.float32)
    return shares / shares.sum(axis=1, keepdims=True)


def inside_frame(values: Value) -> tuple[Value, Value]:
    """Return which rows and columns of a sheet are no bars of one colour on two opposite sides.

    On one side alone it may be a sky.
    """
    colour, places = values[:, :1, :1], numeric.like(values, np.arange(SIDE))
    tolerance = _FRAME_TOLERANCE * colour.max() + 0.5 / 255
    pure = (colour.max() < 1 / 255) | (colour.min() > 1 - tolerance)
    widest = numeric.where(pure, _WIDEST_BAR, _WIDEST_FRAME)

    def kept(lines: Value) -> Value:
        if not numeric.may_hold((abs(lines[:, :: SIDE - 1] - colour) <= tolerance).all()):
            return places >= 0
        varied = (abs(lines - colour) > tolerance).any(0).any(1)
        first, last = (numeric.where(varied, x, SIDE).min() for x in (places, SIDE - 1 - places))
        # Bars are about equally wide. One more line goes, which the edge may have blurred.
        barred = (least(first, last) > 0) & (
            most(first, last) <= least(widest, 2 * least(first, last) + 2)
        )
        return ~barred | ((places > first) & (places < SIDE - 1 - last))

    return kept(values), kept(values.swapaxes(1, 2))
