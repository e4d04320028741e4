"""Puts back what a denoiser removed, wherever that is too large to be noise.

What went is tested in overlapping 8×8 blocks: each block alone, with its eight neighbours, and with
those in each band of frequencies. Of an energy `e` beyond its limit, the share ``1 - limit / e`` of
the amplitude comes back. So less than the limit stays removed, whatever the denoiser did.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lowlight_ext.networks.layers import cut, rounded_up
from lowlight_ext.noise import spectrum
from lowlight_ext.noise.model import NoiseModel
from lowlight_ext.noise.spectrum import SIDE, STEP
from lowlight_ext.numeric import Value, hypot, like

_CHANCE = 3.7  # In standard deviations: noise passes a limit in one test of 10,000.
_SLACK = 1.15  # For the error of the measured variance. More lets more structure go.
_INDEPENDENT = 5.4  # How many independent blocks nine overlapping ones are worth.
_FAINTEST_BAND = 0.05  # A weaker band is measured too roughly to be tested on its own terms.
_LONE_PHOTONS = 4  # So many may go from any block.
LARGEST = 1e4  # Times white. What is larger, or not a number, was not removed at all.
ACTED = 0.9  # The bound has acted on a block if less than this share of what went stays removed.
# Those of overlapping blocks add up to 1.
_WINDOW = torch.sin(torch.pi / SIDE * (torch.arange(SIDE, device="cpu") + 0.5)) ** 2
# As filters: from pixels to a block's cosines, from those to the means of their bands and back,
# and from the cosines of 2×2 blocks to the 4×4 pixels that they share.
_TO_COSINES = torch.kron(spectrum.COSINES, spectrum.COSINES).view(-1, 1, SIDE, SIDE)
_BAND_OF = (spectrum.BANDS * spectrum.BAND_OF[:, None] + spectrum.BAND_OF).flatten()
_FROM_BANDS = torch.eye(spectrum.BANDS**2, device="cpu")[_BAND_OF, :, None, None]
_TO_BANDS = (_FROM_BANDS / _FROM_BANDS.sum(0)).transpose(0, 1).contiguous()
_TO_PIXELS = (_TO_COSINES * _WINDOW * _WINDOW[:, None]).view(-1, 2, STEP, 2, STEP).flip(1, 3)
_TO_PIXELS = _TO_PIXELS.permute(2, 4, 0, 1, 3).flatten(0, 1).contiguous()
_SHARES = spectrum.SIZES.view(-1, 1, 1) / SIDE**2


class Limits(NamedTuple):
    """In the order in which the native pass takes them. Tensors hold those of each plane."""

    floor: Value
    gain: Value
    lone: Value
    """Is added to each block's variance."""
    alone: Value
    wide: Value
    bands: Value
    variances: Value

    @classmethod
    def of(cls, noise: NoiseModel) -> "Limits":
        bands = like(noise.spectrum, noise.spectrum)
        counts = like(bands, spectrum.COUNTS)
        # Correlated noise has its energy in fewer independent parts, and so varies more.
        share = 1 / ((bands**2 * counts).sum(-1) / SIDE**2).clip(1)
        return cls(
            noise.deviation**2,
            noise.gain,
            _LONE_PHOTONS * (noise.quantum / SIDE) ** 2 + 1e-20,
            _limit(share * SIDE**2),
            _limit(share * _INDEPENDENT * SIDE**2),
            _limit((share[..., None] * counts).clip(1) * _INDEPENDENT),
            hypot(bands, _FAINTEST_BAND),
        )


def _limit(count: Value) -> Value:
    """For the mean of so many squares of unit noise, by Wilson and Hilferty's cube."""
    spread = 2 / (9 * count)
    return _SLACK * (1 - spread + _CHANCE * spread**0.5) ** 3


class Bound(nn.Module):
    def forward(self, noisy: Tensor, denoised: Tensor, limits: Limits) -> tuple[Tensor, Tensor]:
        """Return the bounded N×1×H×W planes, perhaps in place of `denoised`, and a report.

        That has three channels for the block round each corner of 4×4 pixels: the mean square of
        what stays removed, the variance of the noise, and 1 if the bound acted.
        """
        to_cosines, to_bands, from_bands, to_pixels, shares = (
            spectrum.placed(each, noisy.device, noisy.dtype)
            for each in (_TO_COSINES, _TO_BANDS, _FROM_BANDS, _TO_PIXELS, _SHARES)
        )

        def mean(of_bands: Tensor) -> Tensor:
            return (of_bands * shares).sum(1, keepdim=True)

        floor, gain, lone, alone, wide = (
            x.reshape(-1, 1, 1, 1) if isinstance(x, Tensor) else float(x) for x in limits[:5]
        )
        bands, expected = (like(noisy, x).reshape(-1, len(shares), 1, 1) for x in limits[5:])
        height, width = noisy.shape[2:]
        right, bottom = (rounded_up(side, STEP) - side + STEP for side in (width, height))
        padding = STEP, right, STEP, bottom
        removed = noisy - denoised
        removed = removed.where(removed.abs() < LARGEST, 0)
        both = F.pad(torch.cat([noisy.detach(), torch.ones_like(noisy)], dim=1), padding)
        level, inside = F.avg_pool2d(both, SIDE, STEP).split(1, dim=1)
        variance = floor * inside + gain * level.relu()
        cosines = F.conv2d(F.pad(removed, padding), to_cosines, stride=STEP)
        squares = F.conv2d(cosines.detach().square(), to_bands)
        energies = squares / expected / (variance + lone)
        # Over 3×3 blocks, as far as they lie within the planes.
        around = F.avg_pool2d(energies * inside, 3, 1, 1) / F.avg_pool2d(inside, 3, 1, 1)
        by_place = (mean(energies) / alone).maximum(mean(around) / wide)
        stays = 1 / (around / bands).maximum(by_place).clamp_min(1)
        back = F.conv2d(cosines * F.conv2d(1 - stays, from_bands), to_pixels)
        before, after = mean(squares), mean(squares * stays**2)
        report = torch.cat([after, variance, (after < ACTED * before).to(after.dtype)], dim=1)
        return noisy - removed + cut(F.pixel_shuffle(back, STEP), noisy.shape), report
