"""Pieces of the user's images, with what they are to become."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lowlight_ext.methods.fluorescence.denoiser import KNEE
from lowlight_ext.networks.fluorescence import compress
from lowlight_ext.networks.layers import shrink
from lowlight_ext.training.adapting.noise_model import NoiseModel
from lowlight_ext.training.adapting.teacher import Teacher
from lowlight_ext.training.measured import Measured

_DEFECT = 10  # In deviations. The network never sees hot pixels that stand out so far.
_ALIKE = 0.5  # The least correlation between the two images of a pair, when shrunk.
_CLEANER = 0.7  # The most noise that a long exposure may have, against the short one's.


def fitted(long: Measured, short: Measured, names: str) -> Measured:
    """Give a long exposure the gain and offset of the short one, and check that it fits it."""
    valid = long.valid & short.valid
    # Noise in the long exposure would flatten the slope, and hardly any is left in means.
    whole = shrink(valid.float(), 4) == 1
    x, y = (shrink(compress(each.values, KNEE), 4)[whole].double() for each in (long, short))
    (variance, covariance), (_, other) = torch.cov(torch.stack([x, y])).tolist()
    if not covariance > _ALIKE * (variance * other) ** 0.5:
        raise ValueError(f"{names} do not show the same: a pair must be aligned")
    inside = (long.values.abs() < KNEE).float()
    whole &= shrink(inside, 4) == 1
    x, y = (shrink(each.values, 4)[whole].double() for each in (long, short))
    gain, offset = map(float, np.polyfit(x.numpy(), y.numpy(), 1))
    if gain * long.typical_noise > _CLEANER * short.typical_noise:
        raise ValueError(
            f"of {names}, the second is not much cleaner than the first: pass noisy images as "
            "`low` alone"
        )
    return Measured(long.values * gain + offset, valid, long.noise)


class Planes(NamedTuple):
    noisy: Tensor
    goal: Tensor
    """What `noisy` is to become."""
    clean: Tensor
    """The same without any noise of its own, to add made noise to."""
    valid: Tensor
    model: NoiseModel


@dataclass(frozen=True)
class Piece:
    own: Measured
    reference: Measured | None
    teacher: Teacher
    grain: int

    @property
    def shape(self) -> torch.Size:
        return self.own.values.shape

    @cached_property
    def planes(self) -> Planes:
        """They take a while, so each piece waits until it is first drawn."""
        noisy, valid, _ = self.own
        if self.reference is None:
            goal = clean = self.teacher.estimate(noisy, self.grain)
        else:
            goal, valid, _ = self.reference
            clean = self.teacher.one_pass(goal)
        noisy, goal, clean = (compress(each, KNEE) for each in (noisy, goal, clean))
        errors = noisy - goal
        most = _DEFECT * NoiseModel.measured(noisy, goal, valid).variance(goal).sqrt()
        noisy = noisy.where(errors.abs() < most, goal)
        model = NoiseModel.measured(noisy, goal, valid)
        if self.reference is None:
            made = goal + model.drawn(np.random.default_rng(0), goal)
            estimate = self.teacher.one_pass(made, self.grain)
            model = model.corrected(NoiseModel.measured(made, estimate, valid))
        return Planes(noisy, goal, clean, valid, model)


@dataclass(frozen=True)
class Part:
    """Some planes and rows of a piece."""

    piece: Piece
    planes: list[int]
    rows: range

    @property
    def pixels(self) -> int:
        return len(self.planes) * len(self.rows) * self.piece.shape[2]

    @property
    def side(self) -> int:
        return min(len(self.rows), self.piece.shape[2])
