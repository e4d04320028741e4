"""Reduces the cells of one fluorescence channel to what its analysis needs."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from lowlight_ext.image.cells import Cell
from lowlight_ext.image.ranges import fill_gaps, gaps
from lowlight_ext.methods.fluorescence import padding
from lowlight_ext.noise.patches import Gatherer, Patches
from lowlight_ext.numeric import Value
from lowlight_ext.ops.native import core

BLOCK = 4  # Means over this side stand in for the denoised image.
AREA = 16  # Each area of this side reports its brightest place.
_BATCH_PIXELS = 2**18  # Small cells are measured together.
_PIXEL_STEP = 31
_IMAGES_IN_FULL = 16  # Of more, only some blocks and pixels are kept.
_LARGEST = 1e305  # Sums over an area would overflow.
_FEWEST_PIXELS = 8192  # A 99.9th percentile of fewer would be left to chance.

Values = NDArray[np.float64]


class Blocks(NamedTuple):
    means: Value
    area_means: Value


class Areas(NamedTuple):
    peak: Value
    """The brightest pixel, as far as its neighbours bear it out."""
    peak_mean: Value
    """Of the 3×3 pixels round it."""
    bright_block: Value
    """The fourth highest mean of a block, which a few hot pixels do not decide."""
    ground: Value
    """The lowest mean of this area and its neighbours."""
    nearby: Value
    """The highest `peak_mean` of this area and its neighbours."""


class Sample(NamedTuple):
    """In the image's own units."""

    blocks: Blocks
    areas: Areas
    pixels: Value
    patches: Patches
    largest: Value
    no_data: float | None
    no_data_share: float


class Sampler:
    """Takes one channel of the cells of so many `images`."""

    def __init__(self, images: int) -> None:
        self._thinning = (
            images // _IMAGES_IN_FULL | 1
        )  # Odd, so that it shares no period with a row.
        self._largest, self._seen, self._patches = -np.inf, 0, Gatherer(images)
        self._waiting: list[NDArray[Any]] = []
        self._blocks: list[Values] = []
        self._areas: list[Values] = []
        self._pixels: list[Values] = []
        self._padding: Counter[float] = Counter()
        # Cells of one value that could be padding, which only the other cells can tell.
        self._blank: Counter[float] = Counter()

    def add(self, whole: Cell, channel: int) -> None:
        cell = whole.pixels[channel]
        self._seen += cell.size
        lowest, highest = np.fmin.reduce(cell, axis=None), np.fmax.reduce(cell, axis=None)
        if cell.itemsize > 4 and max(-float(lowest), float(highest)) > _LARGEST:
            cell = np.where(np.isinf(cell), cell, cell.clip(-_LARGEST, _LARGEST))
            lowest, highest = np.fmin.reduce(cell, axis=None), np.fmax.reduce(cell, axis=None)
        if -np.inf < lowest == highest <= 0:
            self._blank[float(lowest)] += cell.size
            return
        if lowest <= 0 and (found := padding.padding_in(cell)):
            value, where = found
            self._padding[value] += int(np.count_nonzero(where & padding.beside(where)))
            cell = np.where(where, np.nan, cell.astype(np.float64))
        self._patches.add(_mended(cell), (whole.rows, whole.columns), whole.number, whole.total)
        waiting = self._waiting
        if waiting and (waiting[0].shape, waiting[0].dtype) != (cell.shape, cell.dtype):
            self._measure()
        self._waiting.append(cell)
        if len(self._waiting) * cell.size >= _BATCH_PIXELS:
            self._measure()

    def sample(self) -> Sample | None:
        """Return None if there was no finite pixel."""
        self._measure()
        pixels = np.concatenate([np.empty(0), *self._pixels])
        # Zeros beside an offset are padding also where the sample has none.
        candidates = [value for value, _ in (self._padding + self._blank).most_common()] + [0.0]
        no_data = next((v for v in candidates if padding.floor_above(v, pixels) is not None), None)
        for value, count in self._blank.items():
            if value != no_data:
                blocks, some = (-(-count // (n * self._thinning)) for n in (BLOCK**2, _PIXEL_STEP))
                self._blocks.append(np.tile([[value], [value]], blocks))
                self._areas.append(np.full((len(Areas._fields), 1), value))
                pixels, self._largest = np.append(pixels, [value] * some), max(self._largest, value)
        if not self._blocks:
            return None
        empty = 0 if no_data is None else self._padding[no_data] + self._blank[no_data]
        return Sample(
            Blocks(*np.concatenate(self._blocks, axis=1)),
            Areas(*np.concatenate(self._areas, axis=1)),
            pixels,
            self._patches.all(),
            self._largest,
            no_data,
            empty / self._seen,
        )

    def _measure(self) -> None:
        if not self._waiting:
            return
        cells, self._waiting = np.stack(self._waiting), []
        missing = gaps(cells)
        if missing is not None:
            some = ~missing.all(axis=(1, 2))
            cells, missing = cells[some], missing[some]
        finite = cells.ravel() if missing is None else cells[~missing]
        if not finite.size:
            return
        self._pixels.append(finite[:: pixel_step(finite.size) * self._thinning].astype(np.float64))
        self._largest = max(self._largest, float(finite.max()))
        # csrc/cpu/measures.cpp gives a grid for each field.
        blocks, areas = (
            each.reshape(len(each), -1) for each in core.measures(fill_gaps(cells, mirrored=True))
        )
        if missing is not None:
            holes = core.measures(missing)[0][0].ravel()
            blocks = blocks[:, holes <= holes.min()]
            for axis in (1, 2):
                starts = np.arange(0, cells.shape[axis], AREA)
                missing = np.logical_and.reduceat(missing, starts, axis)
            areas = areas[:, ~missing.ravel()]
        self._blocks.append(np.ascontiguousarray(blocks[:, :: self._thinning]))
        self._areas.append(areas)


def pixel_step(pixels: int) -> int:
    """It is odd, so that it shares no period with most rows."""
    return torch.sym_min(pixels // (2 * _FEWEST_PIXELS) * 2 + 1, _PIXEL_STEP)


def _mended(cell: NDArray[Any]) -> NDArray[Any]:
    """Fill thin gaps, such as dead pixels and columns, which would leave no whole patch."""
    if (missing := gaps(cell)) is None:
        return cell
    wide = ~padding.beside(padding.beside(~missing)) & missing
    return np.where(wide, np.nan, fill_gaps(cell[None], mirrored=True)[0])
