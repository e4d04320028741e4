"""From pixels to the denoiser's input, and from its output to pixels.

On a CPU each is one native pass, from or to pixels of any dtype. Elsewhere it is the ops.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext import ops
from lowlight_ext.engine import kernels, workspace
from lowlight_ext.engine.pixels import Pixels
from lowlight_ext.methods.photo.parameters import Exposure
from lowlight_ext.networks import Photo
from lowlight_ext.networks.base import Region, crop
from lowlight_ext.networks.exposure import expose
from lowlight_ext.networks.photo import CENTRE, CHANGES, SPREAD, from_blocks
from lowlight_ext.ops.arguments import Place


class Unfinished(NamedTuple):
    """A window's pixels, or its blocks and what the denoiser made of them."""

    values: Tensor | Pixels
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


def to_blocks(network: Photo, pixels: Tensor | Pixels, rim: int, exposure: Exposure) -> Tensor:
    """Mirror a `rim` round N×3×H×W pixels, and return the denoiser's input."""
    scale, gain = exposure.scale, network.denoiser_gain(exposure.gain, exposure.noise)
    gains, noises = (
        torch.full((len(pixels),), each, dtype=torch.float32, device=pixels.device)
        for each in (gain, exposure.noise)
    )
    if isinstance(pixels, Tensor) and not kernels.are_faster_on(pixels.device):
        return network.to_blocks(F.pad(pixels * scale, [rim] * 4, mode="reflect"), gains, noises)
    step = network.alignment
    height, width = (-(-(side + 2 * rim) // step) * step // 2 for side in pixels.shape[2:])
    blocks = workspace.empty((len(pixels), CHANGES + 2, height, width))
    told = network.conditioning(gains, noises)[0].tolist()
    kernels.call("photo_input", _lent(pixels), blocks, rim, scale, (gain, SPREAD, CENTRE), told)
    return blocks


def keep_grey(blocks: Tensor, outputs: Tensor) -> None:
    """The denoiser corrects colour casts, and would give a black-and-white photo one."""
    if kernels.are_faster_on(blocks.device):
        kernels.call("keep_grey", blocks, outputs)
        return
    samples = blocks[:, :CHANGES].unflatten(1, (3, 4))
    neutral = (samples == samples[:, :1]).all(dim=(1, 2))[:, None, None]
    for part in (outputs[:, :CHANGES], outputs[:, CHANGES:]):
        colours = part.unflatten(1, (3, -1))
        colours.copy_(torch.where(neutral, colours.mean(dim=1, keepdim=True), colours))


def finish(source: Unfinished, tones: Tones) -> Tensor:
    """Return the core's finished values, in three channels."""
    values, (rows, columns) = source.values, source.core
    if isinstance(values, Tensor) and not kernels.are_faster_on(values.device):
        return _finish_with_ops(values, source, tones)
    out = Pixels.empty(
        (len(values), 3, rows.stop - rows.start, columns.stop - columns.start), np.float32
    )
    write(source, tones, out)
    return torch.from_numpy(out.array)


def write(source: Unfinished, tones: Tones, out: Pixels) -> None:
    """Finish the core natively. If `out` has one channel, that takes the mean of the colours."""
    values, (rows, columns), outputs = source
    given = _lent(values) if outputs is None else values, outputs, tones.grid, out.lent
    numbers = tones.place, tones.scales, tones.exponents, (tones.gain, SPREAD, CENTRE)
    kernels.call("photo_output", *given, rows.start, columns.start, *numbers, tones.weights)


def _finish_with_ops(values: Tensor, source: Unfinished, tones: Tones) -> Tensor:
    exponents = values.new_tensor(tones.exponents)[:, None, None]
    if source.outputs is None:
        pixels = crop(values, source.core) * tones.scales[0]
    else:
        exposed, own = from_blocks(values, source.outputs, *tones.weights)
        pixels = expose(crop(exposed, source.core), 1 / tones.gain)
        exponents = exponents * crop(own, source.core)
    toned = ops.tone_grid(pixels, tones.grid, tones.place) * tones.scales[1]
    return ops.power_map(toned.clamp(0, 1), exponents, eps=0)


def _lent(pixels: Tensor | Pixels) -> object:
    return Pixels.of_values(pixels).lent
