"""Runs the network on a window, and keeps from it what it would smear."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lowlight_ext.methods.fluorescence import passes
from lowlight_ext.methods.fluorescence.defects import Noise, without_defects
from lowlight_ext.methods.fluorescence.passes import Units
from lowlight_ext.methods.messages import Window
from lowlight_ext.networks.base import Region, crop, widen
from lowlight_ext.networks.fluorescence import Fluorescence, Stack
from lowlight_ext.networks.layers import pad_to_multiple

KNEE = 1.5  # Times white. The network sees only the logarithm of what is brighter.
_NO_KNEE = 1e30  # Beyond any value.
_BATCH_PIXELS = 300_000  # A larger batch falls out of the cache.


def denoise(
    network: Fluorescence,
    values: Tensor,
    window: Window,
    noise: Noise | None,
    units: Units = (1, 0),
) -> Tensor:
    """Return the window's tile, for values whose background is near 0 and whose white is near 1.

    Without a measured `noise`, hot pixels stay, and nothing is compressed. With it, the result is
    scaled and shifted by `units`.
    """
    if noise:
        values = without_defects(values[:, 0], noise)[:, None]
    # The network runs on no more than it reaches, and in a stack its weights look further.
    near, core = widen(window.core, network.halo, values.shape, network.alignment)
    own = replace(window, core=near).tile(values)
    lowest, highest = values.aminmax()
    knee = KNEE if noise else _NO_KNEE
    if max(-float(lowest), float(highest)) > min(knee, passes.OUTLIER):
        denoised = _in_batches(network, passes.tamed(values, knee), window, near, noise)
        denoised = passes.untamed(own, denoised, knee)
    else:
        denoised = _in_batches(network, values, window, near, noise)
    if not noise:
        return crop(denoised, core)
    # Unlimited, a slight error on something bright would spill into the dark round it.
    most = max(noise.deviation / 2, noise.quantum)
    return passes.with_light_of(own, denoised, core, most, units)


def _in_batches(
    network: Fluorescence, values: Tensor, window: Window, part: Region, noise: Noise | None
) -> Tensor:
    if window.around is None or noise is None:
        return crop(network(replace(window, core=np.s_[:, :]).tile(values)), part)
    variance = values.new_tensor(noise.in_stacks())
    planes = pad_to_multiple(values, network.alignment)
    aligned, inner = widen(part, 0, planes.shape, network.alignment)
    batch, results = max(_BATCH_PIXELS // math.prod(planes.shape[2:]), 1), []
    for around in torch.from_numpy(window.around).split(batch):
        first, last = int(around.min()), int(around.max())
        stack = Stack(around - first, variance.expand(len(around), -1))
        results.append(crop(network(planes[first : last + 1], stack, aligned), inner))
    return results[0] if len(results) == 1 else torch.cat(results)
