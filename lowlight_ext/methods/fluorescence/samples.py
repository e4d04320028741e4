"""Reduces the cells of one fluorescence channel to what its analysis needs."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext.image.ranges import fill_gaps, gaps
from lowlight_ext.methods.fluorescence import defects, padding

BLOCK = 4  # Means over this side stand in for the denoised image.
_AREA = 16  # Each area of this side reports its brightest place.
_BATCH_PIXELS = 2**18  # Small cells are measured together.
_PIXEL_STEP = 31
_FEWEST_PIXELS = 8192  # A 99.9th percentile of fewer would be left to chance.

Values = NDArray[np.float64]


class Blocks(NamedTuple):
    means: Values
    fine: Values
    """The size of the finest diagonal detail, scaled so that white noise gives its deviation."""
    coarse: Values
    """That between the 2×2 quarters, where correlated noise shows."""
    area_means: Values


class Areas(NamedTuple):
    peak: Values
    """The brightest pixel, as far as its neighbours bear it out."""
    peak_mean: Values
    """Of the 3×3 pixels round it."""
    bright_block: Values
    """The fourth highest mean of a block, which a few hot pixels do not decide."""
    ground: Values
    """The lowest mean of this area and its neighbours."""
    nearby: Values
    """The highest `peak_mean` of this area and its neighbours."""


class Sample(NamedTuple):
    """In the image's own units."""

    blocks: Blocks
    areas: Areas
    pixels: Values
    largest: float
    no_data: float | None
    no_data_share: float


class Sampler:
    """Takes H×W cells, and keeps one of every `thinning` of their blocks."""

    def __init__(self, thinning: int) -> None:
        self._thinning, self._largest, self._seen = thinning, -np.inf, 0
        self._waiting: list[NDArray[Any]] = []
        self._blocks: list[Values] = []
        self._areas: list[Values] = []
        self._pixels: list[Values] = []
        self._padding: Counter[float] = Counter()
        # Cells of one value that could be padding, which only the other cells can tell.
        self._blank: Counter[float] = Counter()

    def add(self, cell: NDArray[Any]) -> None:
        self._seen += cell.size
        lowest, highest = np.fmin.reduce(cell, axis=None), np.fmax.reduce(cell, axis=None)
        if -np.inf < lowest == highest <= 0:
            self._blank[float(lowest)] += cell.size
            return
        if lowest <= 0 and (found := padding.padding_in(cell)):
            value, where = found
            self._padding[value] += int(np.count_nonzero(where & padding.beside(where)))
            cell = np.where(where, np.nan, cell.astype(np.float64))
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
                self._blocks.append(np.tile([[value], [0], [0], [value]], blocks))
                self._areas.append(np.full((len(Areas._fields), 1), value))
                pixels, self._largest = np.append(pixels, [value] * some), max(self._largest, value)
        if not self._blocks:
            return None
        empty = 0 if no_data is None else self._padding[no_data] + self._blank[no_data]
        return Sample(
            Blocks(*np.concatenate(self._blocks, axis=1)),
            Areas(*np.concatenate(self._areas, axis=1)),
            pixels,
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
        step = min(finite.size // _FEWEST_PIXELS | 1, _PIXEL_STEP) * self._thinning
        self._pixels.append(finite[::step].astype(np.float64))
        self._largest = max(self._largest, float(finite.max()))
        exact = np.float32 if cells.dtype.itemsize <= 2 else np.float64
        planes = torch.from_numpy(fill_gaps(cells, mirrored=True).astype(exact, order="C"))
        blocks, areas = _measure_planes(planes)
        if missing is not None:
            holes = _block_measures(torch.from_numpy(missing.astype(np.float32, order="C")))[0]
            blocks = blocks[:, (holes <= holes.min()).flatten()]
            present = torch.from_numpy((~missing).astype(np.float32, order="C"))
            areas = areas[:, F.max_pool2d(present, _AREA, ceil_mode=True).flatten() > 0]
        self._blocks.append(blocks[:, :: self._thinning].double().contiguous().numpy())
        self._areas.append(areas.double().numpy())


def _measure_planes(planes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the fields of `Blocks` and of `Areas` as rows."""
    means, fine, coarse = _block_measures(planes)
    peaks, places = F.max_pool2d(planes, _AREA, ceil_mode=True, return_indices=True)
    numbers = torch.arange(len(planes)).repeat_interleave(places[0].numel())
    rows, columns = places.flatten() // planes.shape[2], places.flatten() % planes.shape[2]
    squares = defects.squares_around(planes, (numbers, rows, columns))
    inner = squares.view(-1, 5, 5)[:, 1:4, 1:4].flatten(1)
    peak = defects.plausible_peaks(squares)
    peak, peak_mean = peak.view_as(peaks), inner.minimum(peak[:, None]).mean(dim=1).view_as(peaks)

    per_area = _AREA if means.shape == planes.shape else _AREA // BLOCK
    spare = [
        per_area * areas - blocks for areas, blocks in zip(peaks.shape, means.shape, strict=True)
    ]
    grouped = F.pixel_unshuffle(
        F.pad(means[:, None], (0, spare[2], 0, spare[1]), "replicate"), per_area
    )
    area_means = grouped.mean(dim=1)
    fourth = grouped.topk(4, dim=1).values[:, -1]
    ground, nearby = -F.max_pool2d(-area_means, 3, 1, 1), F.max_pool2d(peak_mean, 3, 1, 1)
    around = F.interpolate(area_means[:, None], scale_factor=per_area)[:, 0]
    blocks = torch.stack([means, fine, coarse, around[:, : means.shape[1], : means.shape[2]]])
    return blocks.flatten(1), torch.stack([peak, peak_mean, fourth, ground, nearby]).flatten(1)


def _block_measures(planes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    height, width = (side // BLOCK * BLOCK for side in planes.shape[1:])
    if min(height, width) < 2 * BLOCK:
        return planes, torch.zeros_like(planes), torch.zeros_like(planes)
    planes = planes[:, :height, :width]
    rows = planes[:, ::2] + planes[:, 1::2]
    halved = rows[..., ::2] + rows[..., 1::2]
    falling = halved[:, ::2, ::2] + halved[:, 1::2, 1::2]
    rising = halved[:, ::2, 1::2] + halved[:, 1::2, ::2]
    fine = _third_difference(_third_difference(planes).mT).mT
    return (falling + rising) / 16, fine.abs() / 20, (falling - rising).abs() / 4


def _third_difference(planes: Tensor) -> Tensor:
    """Of each four rows. Even sharp spots leave little in it."""
    return (planes[:, ::4] - planes[:, 3::4]).add_(planes[:, 2::4] - planes[:, 1::4], alpha=3)
