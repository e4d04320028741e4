"""Averages frames, but for where one stands out, and gives each frame its mean."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext.methods.messages import BlockMean, Means
from lowlight_ext.networks.base import Region
from lowlight_ext.networks.fluorescence import MEAN_CELL, Mean, unrest_of
from lowlight_ext.networks.layers import box_blur, shrink
from lowlight_ext.noise.model import NoiseModel

# A cell that lies so many deviations from the median of its frames counts half. So a flash, a
# dropped frame or a cosmic ray reaches no other frame.
_STANDS_OUT = 4
_REACH = 2  # Of a cell's unrest, in cells.


class Sums(NamedTuple):
    """Over frames, with a weight for each of their cells."""

    pixels: Tensor
    weights: Tensor
    cells: Tensor
    squares: Tensor
    """Of the cells' means. These two are in float64, as they nearly cancel."""
    variances: Tensor
    """That noise gives those means."""


def summed(frames: Tensor, missing: Tensor | None, noise: NoiseModel, before: Sums | None) -> Sums:
    """Add T×N×H×W frames on the host. No sum depends on the size of the planes."""
    cells, (height, width) = shrink(frames, MEAN_CELL), frames.shape[2:]
    present = torch.ones_like(cells)
    if missing is not None:
        present = (shrink(missing.float(), MEAN_CELL) < 0.5).float()
        cells = cells.where(present > 0, torch.nan)
    median = cells.nanmedian(dim=0).values
    distances = (cells - median).abs()
    variance = noise.variance(median) * max(noise.spectrum[0], 1) + noise.quantum**2
    spread = 1.5 * distances.nanmedian(dim=0).values + variance.sqrt() / MEAN_CELL + 1e-20
    squares = (distances / (_STANDS_OUT * spread)).clamp_max(1e3).square()
    weights = (present / (1 + squares.square().square())).nan_to_num()
    rims = 0, -width % MEAN_CELL, 0, -height % MEAN_CELL
    # Bleaching and flicker change a whole region alike, and leave its mean of use.
    local = cells.nan_to_num().double()
    local = local - box_blur(local * present) / box_blur(present).clamp_min(0.1)
    of_cells = weights, weights * local, weights * local**2
    areas = shrink(F.pad(torch.ones(1, height, width), rims), MEAN_CELL)
    of_noise = noise.variance(cells) * noise.spectrum[0] * (8 / 9) / (areas * MEAN_CELL**2)
    parts = [each.nan_to_num() for each in (*of_cells, weights * of_noise)]
    sums = before or Sums(*(torch.zeros_like(each[0]) for each in (frames, *parts)))
    for frame, *own in zip(frames, *parts, strict=True):
        for total, part in zip(sums, (frame * _enlarged(own[0], height, width), *own), strict=True):
            total += part
    return sums


def mean_of(sums: Sums) -> BlockMean:
    counts = sums.weights.clamp_min(1e-6)
    values = sums.pixels / _enlarged(counts, *sums.pixels.shape[1:])
    # With a little of the noise on both sides, a lone frame is at rest.
    by_chance = sums.variances * (1 - 1 / counts.clamp_min(1))
    little = sums.variances / counts / 10 + 1e-30
    variances = (sums.squares - sums.cells**2 / counts + little) / (by_chance + little)
    unrest = unrest_of(variances[:, None])[:, 0]
    return BlockMean(*(each[:, None].numpy() for each in (values, sums.weights, unrest.float())))


def for_frames(means: Means, own: Tensor) -> Mean:
    """Return a mean for each of the N×1×H×W frames. Where a block has none, the frame stands in."""
    values, shares, unrests = torch.empty_like(own), [], []
    blocks = [[torch.from_numpy(x).to(own.device) for x in mean] for mean in means.blocks]
    gaps = [bool((mean.counts < 1).any()) for mean in means.blocks]
    for n, (plane, position) in enumerate(zip(means.planes, means.positions, strict=True)):
        ends, later = [], float(position % 1)
        for block in (int(position), int(np.ceil(position))):
            mean, counts, unrest = (each[plane] for each in blocks[block])
            if gaps[block]:
                mean = own[n].lerp(mean, _enlarged(counts.clamp_max(1), *own.shape[2:]))
            ends.append((mean, counts.clamp_min(1), unrest))
        (first, first_counts, first_unrest), (second, second_counts, second_unrest) = ends
        torch.add(first * (1 - later), second * later, out=values[n])
        shares.append((1 - later) ** 2 / first_counts + later**2 / second_counts)
        unrests.append(first_unrest * (1 - later) + second_unrest * later)
    return Mean(values, torch.stack(shares), torch.stack(unrests))


def forget_rim(unrest: Tensor, core: Region, shape: Sequence[int], halo: int) -> None:
    """Zero the far ends of a whole halo, where it matters how much was averaged beside a tile."""
    for cells, span, side in zip((unrest, unrest.mT), core, shape, strict=True):
        if span.start >= halo:
            cells[:, :, :_REACH] = 0
        if side - span.stop >= halo:
            cells[:, :, -_REACH:] = 0


def _enlarged(cells: Tensor, height: int, width: int) -> Tensor:
    return F.interpolate(cells[None], scale_factor=MEAN_CELL)[0, :, :height, :width]
