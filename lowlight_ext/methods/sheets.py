"""Samples a photo on a lattice of one size, so that its own size changes nothing."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lowlight_ext.image.cells import Cell
from lowlight_ext.image.ranges import Range, gaps, normalise

SIDE = 288
_MOST_SHEETS = 32
_SPECKS = 0.01  # A smaller share of transparent pixels is the tail of a soft mask, not a cut-out.


class Sheet(NamedTuple):
    pixels: NDArray[Any]
    """C×SIDE×SIDE, in the image's own units."""
    seen: NDArray[np.bool_]
    """Where they are data, and not wholly transparent."""

    def values(self, ranges: Sequence[Range]) -> NDArray[np.float32]:
        """Return the pixels with black at 0 and white at 1."""
        return normalise(self.pixels[None], ranges)[0]


def sample_cell(cell: Cell) -> tuple[Sheet, tuple[slice, slice]]:
    """Return a cell's part of a sheet, and where in the sheet that lies."""
    place, indices = [], []
    for (start, stop), size in zip((cell.rows, cell.columns), cell.pixels.shape[1:], strict=True):
        place.append(slice(round(start * SIDE), round(stop * SIDE)))
        points = np.arange(place[-1].start, place[-1].stop)
        at = ((points + 0.5) / SIDE - start) * (size / (stop - start))
        indices.append(at.astype(np.intp).clip(0, size - 1))

    def picked(plane: NDArray[Any]) -> NDArray[Any]:
        return plane[indices[0]].take(indices[1], axis=1)

    pixels = np.stack([picked(plane) for plane in cell.pixels])
    seen = np.ones(pixels.shape[1:], bool) if cell.alpha is None else picked(cell.alpha) > 0
    if seen.mean() > 1 - _SPECKS:
        seen[:] = True
    if (missing := gaps(pixels)) is not None:
        seen &= ~missing.any(axis=0)
        pixels[missing] = 0
    return Sheet(pixels, seen), (place[0], place[1])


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
        step = 3 if len(self._sheets) < 4 else 6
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
