"""Samples a photo on a lattice of one size, so that its own size changes nothing."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lowlight_ext.engine.pixels import Pixels
from lowlight_ext.image.cells import Cell
from lowlight_ext.image.ranges import Range, gaps

SIDE = 288
SEEN_STEP = 3  # Between the points of a sheet that stand for its values.
_MOST_SHEETS = 32
_SPECKS = 0.01  # A smaller share of transparent pixels is the tail of a soft mask, not a cut-out.


class Sheet(NamedTuple):
    pixels: NDArray[Any]
    """C×SIDE×SIDE, in the image's own units."""
    seen: NDArray[np.bool_]
    """Where they are data, and not wholly transparent."""

    def values(self, ranges: Sequence[Range], scale: float) -> NDArray[np.float32]:
        """Return the pixels from black at 0 to white at 1, times `scale` and held within those."""
        narrowed = [(black, black + (white - black) / scale) for black, white in ranges]
        values = np.empty(self.pixels.shape, np.float32)
        out = Pixels(values[None], [(0, 1)] * len(values))
        Pixels.of(self.pixels[None], ranges if scale == 1 else narrowed).write_to(out, clamp=True)
        return values


def sample_cell(cell: Cell) -> tuple[Sheet, tuple[slice, slice]]:
    """Return a cell's part of a sheet, and where in the sheet that lies."""
    place, indices = [], []
    for (start, stop), size in zip((cell.rows, cell.columns), cell.pixels.shape[1:], strict=True):
        place.append(slice(round(start * SIDE), round(stop * SIDE)))
        points = np.arange(place[-1].start, place[-1].stop)
        at = ((points + 0.5) / SIDE - start) * (size / (stop - start))
        indices.append(at.astype(np.intp).clip(0, size - 1))

    pixels = _picked(cell.pixels, *indices)
    seen = np.ones(pixels.shape[1:], bool)
    if cell.alpha is not None and (opaque := _picked(cell.alpha[None], *indices)[0] > 0).size:
        seen = opaque if is_cut_out(opaque) else seen
    if (missing := gaps(pixels)) is not None:
        seen &= ~missing.any(axis=0)
        pixels[missing] = 0
    return Sheet(pixels, seen), (place[0], place[1])


def is_cut_out(opaque: NDArray[np.bool_]) -> bool:
    return bool(opaque.mean() <= 1 - _SPECKS)


def _picked(
    planes: NDArray[Any], rows: NDArray[np.intp], columns: NDArray[np.intp]
) -> NDArray[Any]:
    """Copy whole rows first, in the order in which they lie, as that is fastest."""
    channels = len(planes)
    if planes.strides[0] != planes.itemsize:
        return planes[:, rows].take(columns, axis=2)
    lines = planes.transpose(1, 2, 0)[rows].reshape(len(rows), planes.shape[2] * channels)
    return lines.take(columns * channels + np.arange(channels)[:, None], axis=1).swapaxes(0, 1)


class Sheets:
    """Pieces cells together by where they lay in their planes. It keeps a bounded number."""

    def __init__(self) -> None:
        self._sheets: list[tuple[Sheet, NDArray[np.bool_]]] = []
        self._step, self._unplaced = 1, 0

    def add(self, cell: Cell) -> None:
        part, place = sample_cell(cell)
        free = (each for each in self._sheets if not each[1][place].any())
        sheet, taken = next(free, None) or self._new_sheet(part)
        sheet.pixels[:, *place], sheet.seen[place], taken[place] = part.pixels, part.seen, True

    def all(self) -> list[Sheet]:
        return [sheet for sheet, _ in self._sheets if sheet.seen.any()]

    def seen_pixels(self) -> NDArray[Any]:
        """Return some of what was seen, as C×P."""
        step = SEEN_STEP * (1 if len(self._sheets) < 4 else 2)
        parts = [
            sheet.pixels[:, ::step, ::step]
            .reshape(len(sheet.pixels), -1)
            .compress(sheet.seen[::step, ::step].ravel(), axis=1)
            for sheet, _ in self._sheets
        ]
        return np.concatenate(parts, axis=1)

    def _new_sheet(self, like: Sheet) -> tuple[Sheet, NDArray[np.bool_]]:
        seen, taken = np.zeros((2, SIDE, SIDE), bool)
        dtype = np.result_type(like.pixels, np.float32)  # Later cells may have NaN for a mask.
        new = Sheet(np.zeros((len(like.pixels), SIDE, SIDE), dtype), seen), taken
        # Once there are too many, half go, and only half as many are started from then on.
        if self._unplaced % self._step == 0:
            self._sheets.append(new)
        if len(self._sheets) > _MOST_SHEETS:
            self._sheets, self._step = self._sheets[::2], 2 * self._step
        self._unplaced += 1
        return new
