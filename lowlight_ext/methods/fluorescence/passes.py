"""The passes round the denoiser. On a CPU each is one native kernel, and elsewhere it is torch."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext.engine import kernels, workspace
from lowlight_ext.engine.pixels import Pixels
from lowlight_ext.methods.base import denoised_by
from lowlight_ext.methods.fluorescence.parameters import NOISY_TOE, exponent_at
from lowlight_ext.networks.base import Region, crop
from lowlight_ext.networks.fluorescence import compress, expand, median_of_neighbours
from lowlight_ext.networks.layers import enlarge, shrink
from lowlight_ext.networks.light import power
from lowlight_ext.numeric import Value
from lowlight_ext.options import Options

OUTLIER = 4  # Times white, and times the pixel's neighbours.
_FULLY_DENOISED = 8  # Times the knee. Further up, the network's errors would outgrow the noise.
_LIGHT_CELL = 8  # Windows are aligned to it.
_TAIL = 0.6  # The power with which the shoulder nears white. A lower one keeps more contrast.

Units = tuple[Value, Value]
"""A scale, and then a shift."""


class Curve(NamedTuple):
    amount: float
    """Of the noise that goes."""
    exponent: Value
    toe: Value
    shoulder: Value
    exponent_beyond: Value
    """For what lies beyond white."""
    share_rolled: float
    """How far the shoulder replaces a plain clipping."""

    @classmethod
    def of(cls, exponent: Value, toe: Value, shoulder: Value, options: Options) -> "Curve":
        """Take a `Channel`'s fields."""
        strength, amount = options.strength, options.denoise
        return cls(
            amount,
            exponent_at(exponent, strength),
            # The toe keeps the slope at black finite, and with it what is left of the noise.
            toe * (NOISY_TOE - (NOISY_TOE - 1) * amount),
            shoulder,
            # Beyond white the curve ignores further strength, which would flatten and so darken it.
            exponent_at(exponent, min(strength, 1)),
            min(4 * strength, 1),
        )


def _tamed(values: Tensor, knee: float) -> Tensor:
    kernels.call("tame", values, out := workspace.empty(values.shape), OUTLIER, knee, 0)
    return out


@kernels.natively(_tamed)
def tamed(values: Tensor, knee: float) -> Tensor:
    """Compress what lies beyond the `knee`, and replace lone bright pixels.

    The network would smear a little of such a pixel, which is much, over its surroundings.
    """
    lone, median = _lone(values)
    return compress(torch.where(lone, median, values), knee)


def _untamed(own: Tensor, denoised: Tensor, knee: float) -> Tensor:
    kernels.call("untame", own, denoised, OUTLIER, knee, _FULLY_DENOISED * knee)
    return denoised


@kernels.natively(_untamed)
def untamed(own: Tensor, denoised: Tensor, knee: float) -> Tensor:
    """Give back what `tamed` took from `own`. This may change `denoised`."""
    share = (own.abs() / (_FULLY_DENOISED * knee)).clamp_min(1) ** -2
    return torch.where(_lone(own)[0], own, own.lerp(expand(denoised, knee), share))


def _lone(values: Tensor) -> tuple[Tensor, Tensor]:
    median = median_of_neighbours(values)
    return values.abs() > OUTLIER * median.abs().clamp_min(1), median


def _with_light_of(
    noisy: Tensor, denoised: Tensor, core: Region, most: Value, units: Units
) -> Tensor:
    out = workspace.empty(crop(noisy, core).shape)
    kernels.call("give_light", noisy, denoised, out, core[0].start, core[1].start, most, *units)
    return out


@kernels.natively(_with_light_of)
def with_light_of(
    noisy: Tensor, denoised: Tensor, core: Region, most: Value, units: Units
) -> Tensor:
    """Give each region of some 50 pixels across the mean that it had, and return the `core`.

    The network misjudges the rate of photons that come one by one, and takes a little of the
    neighbours' brightness in a stack that bleaches. So many pixels together misjudge neither.
    """
    lost = shrink(noisy - denoised, _LIGHT_CELL).clamp(-most, most)
    for _ in range(3):
        lost = F.avg_pool2d(lost, 5, 1, 2, count_include_pad=False)
    return crop(enlarge(lost, _LIGHT_CELL, noisy.shape) + denoised, core) * units[0] + units[1]


def toned(noisy: Tensor, denoised: Tensor, curve: Curve) -> Tensor:
    pixels, shoulder = denoised_by(curve.amount, noisy, denoised), curve.shoulder
    black, white = curve.toe**curve.exponent, (1 + curve.toe) ** curve.exponent
    result = (power(pixels.relu() + curve.toe, curve.exponent) - black) / (white - black)
    lifted = result.clamp_max(1) * power(pixels.clamp_min(1), curve.exponent_beyond)
    # It leaves 1 - shoulder with a slope of 1, and never quite reaches 1.
    beyond = (lifted - (1 - shoulder)).relu() / (shoulder * _TAIL + 1e-9)
    rolled = lifted.clamp_max(1).lerp(1 - shoulder * power(1 + beyond, -_TAIL), curve.share_rolled)
    return rolled.where(result > 1 - shoulder, result)


def write(noisy: Tensor, denoised: Tensor, curve: Curve, out: Pixels) -> None:
    """Write what `toned` gives, natively."""
    kernels.call("micrograph_output", noisy, denoised, out.lent, (*curve[:4], _TAIL, *curve[4:]))
