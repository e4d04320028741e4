"""Averages frames, but for where one stands out, and gives each frame its mean."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext.methods.messages import BlockMean, Means
from lowlight_ext.networks.fluorescence import MEAN_CELL, Mean
from lowlight_ext.networks.layers import shrink
from lowlight_ext.noise.model import NoiseModel

# A cell that lies so many deviations from the median of its frames counts half. So a flash, a
# dropped frame or a cosmic ray reaches no other frame.
_STANDS_OUT = 4

Sums = tuple[Tensor, Tensor]
"""Of N×1×H×W weighted values, and of each cell's weights."""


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
    total, counts = before or (torch.zeros_like(frames[0]), torch.zeros_like(cells[0]))
    for frame, weight in zip(frames, weights, strict=True):
        total += frame * _enlarged(weight, height, width)
        counts += weight
    return total, counts


def mean_of(sums: Sums) -> BlockMean:
    total, counts = (each[:, None] for each in sums)
    values = total / _enlarged(counts[:, 0].clamp_min(1e-6), *total.shape[2:])[:, None]
    return BlockMean(values.numpy(), counts.numpy())


def for_frames(means: Means, own: Tensor) -> Mean:
    """Return a mean for each of the N×1×H×W frames. Where a block has none, the frame stands in."""
    values, shares = torch.empty_like(own), []
    blocks = [[torch.from_numpy(x).to(own.device) for x in mean] for mean in means.blocks]
    gaps = [bool((mean.counts < 1).any()) for mean in means.blocks]
    for n, (plane, position) in enumerate(zip(means.planes, means.positions, strict=True)):
        ends, later = [], float(position % 1)
        for block in (int(position), int(np.ceil(position))):
            mean, counts = (each[plane] for each in blocks[block])
            if gaps[block]:
                mean = own[n].lerp(mean, _enlarged(counts.clamp_max(1), *own.shape[2:]))
            ends.append((mean, counts.clamp_min(1)))
        (first, first_counts), (second, second_counts) = ends
        torch.add(first * (1 - later), second * later, out=values[n])
        shares.append((1 - later) ** 2 / first_counts + later**2 / second_counts)
    return Mean(values, torch.stack(shares))


def _enlarged(cells: Tensor, height: int, width: int) -> Tensor:
    return F.interpolate(cells[None], scale_factor=MEAN_CELL)[0, :, :height, :width]
