"""From pixels to the denoiser's input, and from its output to pixels.

On a CPU each is one native pass, which also takes and gives integers. Elsewhere it is the ops.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext import ops
from lowlight_ext.engine import kernels, workspace
from lowlight_ext.methods.photo.parameters import Exposure
from lowlight_ext.networks import Photo
from lowlight_ext.networks.base import Region, crop
from lowlight_ext.networks.exposure import expose
from lowlight_ext.networks.photo import CENTRE, CHANGES, SPREAD, from_blocks
from lowlight_ext.ops.arguments import Place


class Source(NamedTuple):
    """A window's pixels, or its blocks and what the denoiser made of them."""

    values: Tensor
    core: Region
    outputs: Tensor | None = None


class Tones(NamedTuple):
    """All that the last pass does to a tile."""

    grid: Tensor
    place: Place
    scales: tuple[float, float]
    """Of pixels before the grid, and after it."""
    exponents: list[float]
    gain: float
    """By which blocks were exposed."""
    weights: tuple[float, float]
    """Of the denoiser's changes and log exponents."""


def to_blocks(network: Photo, pixels: Tensor, rim: int, exposure: Exposure) -> Tensor:
    """Mirror a `rim` round N×3×H×W pixels, and return the denoiser's input."""
    scale, gain = exposure.scale, network.denoiser_gain(exposure.gain, exposure.noise)
    gains, noises = (
        torch.full((len(pixels),), each, dtype=torch.float32, device=pixels.device)
        for each in (gain, exposure.noise)
    )
    if not kernels.are_faster_on(pixels.device):
        return network.to_blocks(F.pad(pixels * scale, [rim] * 4, mode="reflect"), gains, noises)
    step = network.alignment
    height, width = (-(-(side + 2 * rim) // step) * step // 2 for side in pixels.shape[2:])
    blocks = workspace.empty((len(pixels), CHANGES + 2, height, width))
    told = network.conditioning(gains, noises)[0].tolist()
    kernels.call("photo_input", _dense(pixels), blocks, rim, scale, (gain, SPREAD, CENTRE), told)
    return blocks


def finish(source: Source, tones: Tones, dtype: torch.dtype) -> Tensor:
    """Return the core's finished pixels. Only the native pass has another dtype than float32."""
    (values, (rows, columns), outputs), device = source, source.values.device
    if not kernels.are_faster_on(device):
        return _finish_with_ops(source, tones)
    shape = (len(values), 3, rows.stop - rows.start, columns.stop - columns.start)
    pixels = workspace.empty(shape, dtype)
    tensors = _dense(values) if outputs is None else values, outputs, tones.grid, pixels
    numbers = tones.place, tones.scales, tones.exponents, (tones.gain, SPREAD, CENTRE)
    kernels.call("photo_output", *tensors, rows.start, columns.start, *numbers, tones.weights)
    return pixels


def _finish_with_ops(source: Source, tones: Tones) -> Tensor:
    exponents = source.values.new_tensor(tones.exponents)[:, None, None]
    if source.outputs is None:
        pixels = crop(source.values, source.core) * tones.scales[0]
    else:
        exposed, own = from_blocks(source.values, source.outputs, *tones.weights)
        pixels = expose(crop(exposed, source.core), 1 / tones.gain)
        exponents = exponents * crop(own, source.core)
    toned = ops.tone_grid(pixels, tones.grid, tones.place) * tones.scales[1]
    return ops.power_map(toned.clamp(0, 1), exponents, eps=0)


def _dense(pixels: Tensor) -> Tensor:
    if pixels.stride(1) == 1 and pixels.stride(3) == 3:
        return pixels
    return workspace.empty(pixels.shape, pixels.dtype).copy_(pixels)
