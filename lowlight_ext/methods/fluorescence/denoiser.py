"""Runs the network on a window, and keeps from it what it would smear."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext.methods.fluorescence.defects import Noise, without_defects
from lowlight_ext.methods.messages import Window
from lowlight_ext.networks.base import Region, crop, widen
from lowlight_ext.networks.fluorescence import (
    Fluorescence,
    Stack,
    compress,
    expand,
    median_of_neighbours,
)
from lowlight_ext.networks.layers import enlarge, pad_to_multiple, shrink

_OUTLIER = 4  # Times white, and times the pixel's neighbours.
_KNEE = 1.5  # Times white. The network sees only the logarithm of what is brighter.
_FULLY_DENOISED = 8  # Times the knee. Further up, the network's errors would outgrow the noise.
_DIM = 5  # White, in deviations of its own noise.
_BATCH_PIXELS = 300_000  # A larger batch falls out of the cache.


def denoise(network: Fluorescence, values: Tensor, window: Window, noise: Noise | None) -> Tensor:
    """Return the window's tile, for values whose background is near 0 and whose white is near 1.

    Without a measured `noise`, hot pixels stay, and nothing is compressed.
    """
    if noise:
        values = without_defects(values[:, 0], noise)[:, None]
    # The network runs on no more than it reaches, and in a stack its weights look further.
    near, core = widen(window.core, network.halo, values.shape, network.alignment)
    own = replace(window, core=near).tile(values)
    lowest, highest = values.aminmax()
    # The network would smear a little of a lone bright pixel, which is much, over its
    # surroundings. So those go round it.
    farthest, lone = float(max(-lowest, highest)), None
    if farthest > _OUTLIER:
        median = median_of_neighbours(values)
        lone = values.abs() > _OUTLIER * median.abs().clamp_min(1)
        values = torch.where(lone, median, values)
    if noise and farthest > _KNEE:
        denoised = expand(_in_batches(network, compress(values, _KNEE), window, near, noise), _KNEE)
        denoised = own.lerp(denoised, (_FULLY_DENOISED * _KNEE / own.abs()).clamp_max_(1).square_())
    else:
        denoised = _in_batches(network, values, window, near, noise)
    if lone is not None:
        denoised = torch.where(replace(window, core=near).tile(lone), own, denoised)
    if noise:
        denoised = _with_light_of(own, denoised, noise, network.alignment)
    return crop(denoised, core)


def _with_light_of(noisy: Tensor, denoised: Tensor, noise: Noise, cell: int) -> Tensor:
    """Give each region of some 50 pixels across the mean that it had.

    The network misjudges the rate of photons that come one by one, and takes a little of the
    neighbours' brightness in a stack that bleaches. So many pixels together misjudge neither.
    """
    # Unlimited, a slight error on something bright would spill into the dark round it.
    most = max(noise.deviation / 2, noise.quantum)
    lost = shrink(noisy - denoised, cell).clamp_(-most, most)
    for _ in range(3):
        lost = F.avg_pool2d(lost, 5, 1, 2, count_include_pad=False)
    return enlarge(lost, cell, noisy.shape) + denoised


def _in_batches(
    network: Fluorescence, values: Tensor, window: Window, part: Region, noise: Noise | None
) -> Tensor:
    if window.around is None or noise is None:
        return crop(network(replace(window, core=np.s_[:, :]).tile(values)), part)
    # With plenty of light there is little to gain from a neighbour, and a slight shift is an error.
    caution = np.clip(_DIM * (noise.deviation**2 + noise.gain) ** 0.5, 0.15, 1)
    variance = values.new_tensor([noise.deviation**2 + noise.quantum**2 / 4, caution * noise.gain])
    planes = pad_to_multiple(values, network.alignment)
    aligned, inner = widen(part, 0, planes.shape, network.alignment)
    batch, results = max(_BATCH_PIXELS // math.prod(planes.shape[2:]), 1), []
    for around in torch.from_numpy(window.around).split(batch):
        first, last = int(around.min()), int(around.max())
        stack = Stack(around - first, variance.expand(len(around), -1))
        results.append(crop(network(planes[first : last + 1], stack, aligned), inner))
    return results[0] if len(results) == 1 else torch.cat(results)
