"""A photo's thumbnail, without what is not part of its scene."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lowlight_ext.image.cells import Cell
from lowlight_ext.image.ranges import Range, fill_gaps
from lowlight_ext.methods.sheets import SIDE, Sheet, sample_cell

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
    seen = sheet.seen & _inside_frame(values)
    if cropped and seen.any() and not seen.all():
        for axis in (0, 1):
            first, last = np.flatnonzero(seen.any(axis=1 - axis))[[0, -1]]
            kept = np.linspace(first, last, SIDE).round().astype(np.intp)
            values, seen = values.take(kept, axis + 1), seen.take(kept, axis)
    if seen.all() or not seen.any():
        means, visible = _pooled(values, side), np.ones((side, side), bool)
    else:
        weights = _pooled(seen, side)
        visible = weights >= weights.max() / 2
        means = _pooled(values * seen, side) / np.where(visible, weights, np.nan)
        means = fill_gaps(means[None])[0]
    return np.broadcast_to(means, (3, side, side)), visible


def _pooled(values: NDArray[Any], side: int) -> NDArray[Any]:
    """Multiply in torch. NumPy's own threads would go on spinning, and slow the network."""
    # Rows that always share a pixel are added first, which saves most of the multiplications.
    together, shares = 1 if SIDE % side else SIDE // side, _shares(side)
    rows = values.reshape(*values.shape[:-2], -1, together, SIDE).sum(axis=-2, dtype=np.float32)
    return (shares[:, ::together] @ (torch.from_numpy(rows) @ shares.T)).numpy()


@functools.cache
def _shares(side: int) -> Tensor:
    """Each point of the sheet counts towards one pixel."""
    shares = (np.arange(SIDE) * side // SIDE == np.arange(side)[:, None]).astype(np.float32)
    return torch.from_numpy(shares / shares.sum(axis=1, keepdims=True))


def _inside_frame(values: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Leave out bars of one colour on two opposite sides. On one side alone it may be a sky."""
    inside = np.ones((SIDE, SIDE), bool)
    colour = values[:, :1, :1]
    tolerance = _FRAME_TOLERANCE * colour.max() + 0.5 / 255
    pure = colour.max() < 1 / 255 or colour.min() > 1 - tolerance
    widest = _WIDEST_BAR if pure else _WIDEST_FRAME
    for lines, kept in ((values, inside), (values.transpose(0, 2, 1), inside.T)):
        if (abs(lines[:, [0, -1]] - colour) > tolerance).any():
            continue
        plain = (abs(lines - colour) <= tolerance).all(axis=(0, 2))
        first, last = plain.argmin(), plain[::-1].argmin()
        # Bars are about equally wide. One more line goes, which the edge may have blurred.
        if 0 < max(first, last) <= min(widest, 2 * min(first, last) + 2):
            kept[: first + 1] = kept[SIDE - last - 1 :] = False
    return inside
