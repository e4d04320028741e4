"""Compares two weights on what was held back, through the whole pipeline."""

import math
import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext.methods.fluorescence.denoiser import KNEE
from lowlight_ext.noise import spectrum
from lowlight_ext.noise.model import NoiseModel
from lowlight_ext.noise.synthetic import probes_for
from lowlight_ext.training import micrographs
from lowlight_ext.training.adapting.pieces import NUDGE, Part
from lowlight_ext.training.adapting.risk import cosines_of, risk

_PIXELS, _MOST_PROBES = 2**21, 6  # How much is denoised, and how often if there is less.
_MARGIN = 32  # Rows that are denoised beside those that count.
_SQUARE = 32  # The errors of squares of this side count as independent, and all planes as one.
_LEAST_GAIN = 0.02  # In dB.
# The error is so many times the variance of the result, as a denoiser also blurs. Over specimens,
# noises and stacks that is 0.8 to 1.9. It sets the size of a gain in dB, but not its sign.
_ERROR_OVER_VARIANCE, _DOUBT_OF_ERROR = 1.3, 0.3
# Standard errors of the noise's variance, as shares. What is removed tells it well. Where the
# specimen hides it, it is the estimator's, and the bands miss much of a spectrum that is not flat.
_LEAST_DOUBT, _DOUBT_OF_ESTIMATOR, _DOUBT_OF_BANDS = 0.01, 0.1, 0.15

Weights = str | os.PathLike[str]


class Gain(NamedTuple):
    """In dB."""

    value: float
    margin: float
    """Two standard errors."""

    @property
    def is_clear(self) -> bool:
        return self.value > max(self.margin, _LEAST_GAIN)


class _Errors(NamedTuple):
    squares: Tensor
    """The squared error in each, plus what is the same for all weights."""
    total: float
    """About the error alone."""
    passed: Tensor
    """The noise that gets through in each band,"""
    probed: Tensor
    """and all of it."""


def gain(before: Weights, after: Weights, parts: Sequence[Part]) -> Gain:
    """Return by how much the second weights are better."""
    chosen = [parts[n] for n in micrographs.spread_sample([p.pixels for p in parts], _PIXELS)]
    probes = min(max(_PIXELS // sum(part.pixels for part in chosen), 1), _MOST_PROBES)
    old, new = (
        _summed([_errors(weights, part, probes) for part in chosen]) for weights in (before, after)
    )
    savings = old.squares - new.squares
    saved = float(savings.sum())
    chance = float(savings.std(correction=0)) * len(savings) ** 0.5
    of_noise = _doubt_of_noise(old, new, [part.piece.planes.noise for part in chosen])
    of_error = 0 if parts[0].piece.reference else _DOUBT_OF_ERROR * saved
    smaller = max((new if saved > 0 else old).total, 1e-30)
    larger = smaller + abs(saved)
    margin = 2 * math.hypot(chance, of_noise, of_error) / larger * 10 / math.log(10)
    return Gain(math.copysign(10 * math.log10(larger / smaller), saved), margin)


def _doubt_of_noise(old: _Errors, new: _Errors, models: Sequence[NoiseModel]) -> float:
    """SURE errs by twice the error of the variance, times the change in what gets through."""
    change, hidden = (new.passed - old.passed).abs(), old.passed.minimum(new.passed).relu()
    uneven = float(np.mean([min(float(each.bands.log().std()), 1) for each in models]))
    doubts = _DOUBT_OF_ESTIMATOR * hidden / (old.probed + 1e-30) + _DOUBT_OF_BANDS * uneven
    return 2 * float((_LEAST_DOUBT * change + doubts * change.minimum(hidden)).sum())


def _summed(parts: Sequence[_Errors]) -> _Errors:
    squares, totals, passed, probed = zip(*parts, strict=True)
    return _Errors(
        torch.cat(squares), sum(totals), *(torch.stack(x).sum(0) for x in (passed, probed))
    )


def _errors(weights: Weights, part: Part, probes: int) -> _Errors:
    piece, planes, top = part.piece, part.piece.planes, max(part.rows.start - _MARGIN, 0)
    noisy, clean = (x[:, :, top : part.rows.stop + _MARGIN] for x in (planes.noisy, planes.goal))
    goal, valid = (x[:, :, part.rows.start : part.rows.stop] for x in (planes.goal, planes.valid))
    # Beyond the knee, the noise is not that of the model.
    scale = (valid & (goal.abs() < KNEE)) / planes.noise.variance(planes.goal).mean().sqrt()

    def counted(values: Tensor) -> Tensor:
        return values.narrow(2, part.rows.start - top, len(part.rows)) * scale

    result = piece.own.denoised(noisy, weights, piece.device)
    errors, bands = torch.zeros_like(goal), torch.zeros(2, spectrum.SIDE, spectrum.SIDE)
    if piece.reference:
        errors = (counted(result) - goal * scale).square()
        total = float(errors.sum())
    else:
        rng, total = np.random.default_rng(1), 0.0
        for _ in range(probes):
            probe = probes_for(rng, planes.noise, noisy, clean)
            nudged = piece.own.denoised(noisy + NUDGE * probe, weights, piece.device)
            probe, response = counted(probe), counted(nudged - result) / NUDGE
            errors += risk(counted(noisy - result), probe, response) / probes
            total += _ERROR_OVER_VARIANCE * float(response.square().sum()) / probes
            both = torch.stack([cosines_of(response), cosines_of(probe)])
            bands += (both * both[1]).sum(1) / probes
    sums = errors.double().sum((0, 1))[None]
    squares = F.avg_pool2d(sums, _SQUARE, ceil_mode=True, divisor_override=1).flatten()
    return _Errors(squares, total, *(spectrum.band_means(bands) * spectrum.SIZES))
