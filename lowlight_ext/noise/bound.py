"""Puts back what a denoiser removed, wherever that is too large to be noise.

What went is tested in overlapping 8×8 blocks: each block alone, with its eight neighbours, and with
those in each band of frequencies. Of an energy `e` beyond its limit, the share ``1 - limit / e`` of
the amplitude comes back. So less than the limit stays removed, whatever the denoiser did.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lowlight_ext.noise import spectrum
from lowlight_ext.noise.model import NoiseModel
from lowlight_ext.noise.spectrum import SIDE, STEP

_CHANCE = 3.7  # In standard deviations: noise passes a limit in one test of 10,000.
_SLACK = 1.15  # For the error of the measured variance. More lets more structure go.
_INDEPENDENT = 5.4  # How many independent blocks nine overlapping ones are worth.
_FAINTEST_BAND = 0.05  # A weaker band is measured too roughly to be tested on its own terms.
_LONE_PHOTONS = 4  # So many may go from any block.
LARGEST = 1e4  # Times white. What is larger, or not a number, was not removed at all.
ACTED = 0.9  # The bound has acted on a block if less than this share of what went stays removed.
# Those of overlapping blocks add up to 1.
_WINDOW = torch.sin(torch.pi / SIDE * (torch.arange(SIDE, device="cpu") + 0.5)) ** 2


class Limits(NamedTuple):
    """As the native pass takes them."""

    floor: float
    gain: float
    lone: float
    """Is added to each block's variance."""
    alone: float
    wide: float
    bands: list[float]
    variances: list[float]

    @classmethod
    def of(cls, noise: NoiseModel) -> "Limits":
        # Correlated noise has its energy in fewer independent parts, and so varies more.
        share = 1 / max(float(spectrum.mean_of(noise.bands**2)), 1)
        return cls(
            noise.deviation**2,
            noise.gain,
            _LONE_PHOTONS * (noise.quantum / SIDE) ** 2 + 1e-20,
            _limit(share * SIDE**2),
            _limit(share * _INDEPENDENT * SIDE**2),
            [
                _limit(max(share * size, 1) * _INDEPENDENT)
                for size in spectrum.SIZES.flatten().tolist()
            ],
            [math.hypot(each, _FAINTEST_BAND) for each in noise.spectrum],
        )


def _limit(count: float) -> float:
    """For the mean of so many squares of unit noise, by Wilson and Hilferty's cube."""
    spread = 2 / (9 * count)
    return _SLACK * (1 - spread + _CHANCE * spread**0.5) ** 3


class Bound(nn.Module):
    def forward(self, noisy: Tensor, denoised: Tensor, limits: Limits) -> tuple[Tensor, Tensor]:
        """Return the bounded N×1×H×W planes, perhaps in place of `denoised`, and a report.

        That has three channels for the block round each corner of 4×4 pixels: the mean square of
        what stays removed, the variance of the noise, and 1 if the bound acted.
        """
        height, width = noisy.shape[2:]
        padding = STEP, STEP + -width % STEP, STEP, STEP + -height % STEP
        removed = noisy - denoised
        removed = removed.where(removed.abs() < LARGEST, 0)
        both = F.pad(torch.cat([noisy, torch.ones_like(noisy)], dim=1), padding)
        level, inside = F.avg_pool2d(both, SIDE, STEP).unbind(1)
        variance = limits.floor * inside + limits.gain * level.relu()
        cosines = spectrum.transformed(spectrum.blocks_of(F.pad(removed, padding)[:, 0]))
        squares = spectrum.band_means(cosines.square())
        expected, bands = (noisy.new_tensor(x).view(4, 4) for x in (limits.variances, limits.bands))
        energies = squares / expected / (variance + limits.lone)[..., None, None]
        around = _among_neighbours(energies, inside)
        by_place = (spectrum.mean_of(energies) / limits.alone).maximum(
            spectrum.mean_of(around) / limits.wide
        )
        stays = 1 / (around / bands).maximum(by_place[..., None, None]).clamp_min(1)
        band_of = spectrum.placed(spectrum.BAND_OF, noisy.device, torch.int64)
        back = spectrum.restored(cosines * (1 - stays[..., band_of, :][..., band_of]))
        window = spectrum.placed(_WINDOW, back.device, back.dtype)
        columns = (back * window * window[:, None]).flatten(3).flatten(1, 2).mT
        sides = tuple(STEP * (count + 1) for count in inside.shape[1:])
        returned = F.fold(columns, sides, SIDE, stride=STEP)[..., STEP:, STEP:]
        before, after = spectrum.mean_of(squares), spectrum.mean_of(squares * stays**2)
        report = torch.stack([after, variance, (after < ACTED * before).to(after.dtype)], dim=1)
        return noisy - removed + returned[..., :height, :width], report


def _among_neighbours(energies: Tensor, inside: Tensor) -> Tensor:
    """Average over 3×3 blocks, as far as they lie within the planes."""
    weighted = (energies * inside[..., None, None]).flatten(3).permute(0, 3, 1, 2)
    means = F.avg_pool2d(weighted, 3, 1, 1) / F.avg_pool2d(inside[:, None], 3, 1, 1)
    return means.permute(0, 2, 3, 1).reshape(energies.shape)
