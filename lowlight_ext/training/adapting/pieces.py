"""Pieces of the user's images, with what they are to become."""

import os
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext.methods.fluorescence import frames
from lowlight_ext.methods.fluorescence.defects import without_defects
from lowlight_ext.methods.fluorescence.denoiser import KNEE
from lowlight_ext.networks.fluorescence import MEAN_CELL, compress
from lowlight_ext.networks.layers import shrink
from lowlight_ext.noise.model import NoiseModel
from lowlight_ext.noise.synthetic import probes_for
from lowlight_ext.training.adapting.risk import refined
from lowlight_ext.training.measured import Measured

NUDGE = 0.1  # The size of a probe through the pipeline. A larger one would set off the bound.
_ALIKE = 0.5  # The least correlation between the two images of a pair, when shrunk.
_CLEANER = 0.7  # The most noise that a long exposure may have, against the short one's.
# The mirrored axes and the shift of each further view. None is turned, as noise has a direction.
_VIEWS = [((-1,), (1, 2)), ((-2, 1), (2, 1)), ((-1, -2), (3, 3))]


def fitted(long: Measured, short: Measured, names: str) -> Measured:
    """Check that a long exposure fits the short one, and give it the gain and offset of that."""

    def means(planes: Tensor) -> Tensor:
        return shrink(planes.float(), 4)

    valid = long.valid & short.valid
    # Noise in the long exposure would flatten the slope, and hardly any is left in means.
    whole = means(valid) == 1
    x, y = (means(compress(each.values, KNEE))[whole].double() for each in (long, short))
    (variance, covariance), (_, other) = torch.cov(torch.stack([x, y])).tolist()
    if not covariance > _ALIKE * (variance * other) ** 0.5:
        raise ValueError(f"{names} do not show the same: a pair must be aligned")
    whole &= means(long.values.abs() < KNEE) == 1
    x, y = (means(each.values)[whole].double() for each in (long, short))
    gain, offset = map(float, np.polyfit(x.numpy(), y.numpy(), 1))
    if gain * long.typical_noise > _CLEANER * short.typical_noise:
        raise ValueError(
            f"of {names}, the second is not much cleaner than the first: pass noisy images as "
            "`low` alone"
        )
    return long._replace(values=long.values * gain + offset, valid=valid)


class Planes(NamedTuple):
    """T×Z×H×W, as the network sees them."""

    noisy: Tensor
    goal: Tensor
    """What `noisy` is to become, and what gets synthetic noise."""
    valid: Tensor
    noise: NoiseModel
    """As it is. The network is told that of the analysis, as it will be in use."""


@dataclass(frozen=True)
class Piece:
    own: Measured
    reference: Measured | None
    teacher: str | os.PathLike[str]
    """The weights that give the goal, if there is no reference."""
    device: torch.device

    @property
    def shape(self) -> torch.Size:
        return self.own.values.shape

    @cached_property
    def planes(self) -> Planes:
        """They take a while, so each piece waits until it is first drawn."""
        values, valid, told, _ = self.own
        noisy = without_defects(values.flatten(0, 1), told).view_as(values)
        rng = np.random.default_rng(0)
        if self.reference is None:
            denoise = partial(self.own.denoised, device=self.device)
            first = denoise(noisy, "fluorescence")
            probes = probes_for(rng, told, noisy, first)
            passed = (denoise(noisy + NUDGE * probes, "fluorescence") - first) / NUDGE
            # The mean of mirrored and shifted views is a better estimate, as their errors differ.
            goal = denoise(noisy, self.teacher)
            for axes, (top, left) in _VIEWS:
                seen = F.pad(noisy.flip(axes), (left, 0, top, 0), mode="reflect")
                goal += denoise(seen, self.teacher)[..., top:, left:].flip(axes)
            goal /= len(_VIEWS) + 1
        else:
            goal, valid = self.reference[:2]
            first, probes, passed = goal, probes_for(rng, told, noisy, goal), 0 * goal
        noise = refined(told, goal, valid & (goal.abs() < KNEE), noisy - first, probes, passed)
        return Planes(compress(noisy, KNEE), compress(goal, KNEE), valid, noise)

    @cached_property
    def means(self) -> tuple[Tensor, Tensor]:
        """Of the noisy frames, and of their goals."""
        return self.planes.noisy.mean(0), self.planes.goal.mean(0)

    @cached_property
    def unrest(self) -> Tensor:
        """Z×H×W, as the pipeline finds it."""
        cells = frames.mean_of(frames.summed(self.planes.noisy, None, self.own.noise, None)).unrest
        return F.interpolate(torch.from_numpy(cells), scale_factor=MEAN_CELL)[:, 0]


@dataclass(frozen=True)
class Part:
    """Some rows of all planes of a piece."""

    piece: Piece
    rows: range

    @property
    def pixels(self) -> int:
        count, depth, _, width = self.piece.shape
        return count * depth * len(self.rows) * width

    @property
    def side(self) -> int:
        return min(len(self.rows), self.piece.shape[3])
