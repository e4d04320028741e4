"""The passes round the denoiser. On a CPU each is one native kernel, and elsewhere it is torch."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext import ops
from lowlight_ext.engine import kernels, workspace
from lowlight_ext.engine.pixels import Pixels
from lowlight_ext.methods.base import denoised_by
from lowlight_ext.networks.base import Region, crop
from lowlight_ext.networks.fluorescence import compress, expand, median_of_neighbours
from lowlight_ext.networks.layers import enlarge, shrink

OUTLIER = 4  # Times white, and times the pixel's neighbours.
_FULLY_DENOISED = 8  # Times the knee. Further up, the network's errors would outgrow the noise.
_LIGHT_CELL = 8  # Windows are aligned to it.
_TAIL = 0.6  # The power with which the shoulder nears white. A lower one keeps more contrast.

Units = tuple[float, float]
"""A scale, and then a shift."""


class Curve(NamedTuple):
    amount: float
    """Of the noise that goes."""
    exponent: float
    toe: float
    shoulder: float
    exponent_beyond: float
    """For what lies beyond white."""
    share_rolled: float
    """How far the shoulder replaces a plain clipping."""


def tamed(values: Tensor, knee: float) -> Tensor:
    """Compress what lies beyond the `knee`, and replace lone bright pixels.

    The network would smear a little of such a pixel, which is much, over its surroundings.
    """
    if kernels.are_faster_on(values.device):
        out = workspace.empty(values.shape)
        kernels.call("tame", values, out, OUTLIER, knee, 0)
        return out
    lone, median = _lone(values)
    return compress(torch.where(lone, median, values), knee)


def untamed(own: Tensor, denoised: Tensor, knee: float) -> Tensor:
    """Give back what `tamed` took from `own`. This may change `denoised`."""
    if kernels.are_faster_on(own.device):
        kernels.call("untame", own, denoised, OUTLIER, knee, _FULLY_DENOISED * knee)
        return denoised
    share = (_FULLY_DENOISED * knee / own.abs()).clamp_max_(1).square_()
    return torch.where(_lone(own)[0], own, own.lerp(expand(denoised, knee), share))


def _lone(values: Tensor) -> tuple[Tensor, Tensor]:
    median = median_of_neighbours(values)
    return values.abs() > OUTLIER * median.abs().clamp_min(1), median


def with_light_of(
    noisy: Tensor, denoised: Tensor, core: Region, most: float, units: Units
) -> Tensor:
    """Give each region of some 50 pixels across the mean that it had, and return the `core`.

    The network misjudges the rate of photons that come one by one, and takes a little of the
    neighbours' brightness in a stack that bleaches. So many pixels together misjudge neither.
    """
    if kernels.are_faster_on(noisy.device):
        out = workspace.empty(crop(noisy, core).shape)
        kernels.call("give_light", noisy, denoised, out, core[0].start, core[1].start, most, *units)
        return out
    lost = shrink(noisy - denoised, _LIGHT_CELL).clamp_(-most, most)
    for _ in range(3):
        lost = F.avg_pool2d(lost, 5, 1, 2, count_include_pad=False)
    return (
        crop(enlarge(lost, _LIGHT_CELL, noisy.shape) + denoised, core).mul(units[0]).add_(units[1])
    )


def toned(noisy: Tensor, denoised: Tensor, curve: Curve) -> Tensor:
    pixels, shoulder = denoised_by(curve.amount, noisy, denoised), curve.shoulder
    ends = pixels.new_tensor([[[[0, 1]]]])
    black, white = ops.power_map(ends, curve.exponent, eps=curve.toe).flatten()
    result = ops.power_map(pixels, curve.exponent, eps=curve.toe).sub_(black).div_(white - black)
    if shoulder:
        high = torch.nonzero(result > 1 - shoulder, as_tuple=True)
        lifted = result[high].clamp_max(1) * pixels[high].clamp_min(1) ** curve.exponent_beyond
        # It leaves 1 - shoulder with a slope of 1, and never quite reaches 1.
        rolled = 1 - shoulder * (1 + (lifted - (1 - shoulder)) / (shoulder * _TAIL)) ** -_TAIL
        result[high] = lifted.clamp_max(1).lerp(rolled, curve.share_rolled)
    return result


def write(noisy: Tensor, denoised: Tensor, curve: Curve, out: Pixels) -> None:
    """Write what `toned` gives, natively."""
    kernels.call("micrograph_output", noisy, denoised, out.lent, (*curve[:4], _TAIL, *curve[4:]))
