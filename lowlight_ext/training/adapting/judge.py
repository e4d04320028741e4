"""Compares two weights on what was held back, through the whole pipeline."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext.methods.fluorescence.denoiser import KNEE
from lowlight_ext.training import micrographs
from lowlight_ext.training.adapting.pieces import Part
from lowlight_ext.training.adapting.risk import risk
from lowlight_ext.training.adapting.teacher import Teacher

_PIXELS, _MOST_PROBES = 2**21, 4  # How much is denoised, and how often if there is less.
_BLOCK = 32  # The errors of blocks of this side count as independent.
_LEAST_GAIN = 0.02  # In dB.
# A denoiser errs by about so much more than the noise that it lets through, as it also blurs.
_ERROR_OVER_NOISE = 1.35


def gain(before: Teacher, after: Teacher, parts: Sequence[Part]) -> float:
    """Return by how many dB the second is better, or 0 if that could be chance."""
    sizes = [math.prod(part.piece.shape) for part in parts]
    chosen = micrographs.spread_sample(sizes, _PIXELS)
    probes = min(max(_PIXELS // sum(sizes[index] for index in chosen), 1), _MOST_PROBES)
    old, new = (
        torch.cat([_errors(each, parts[index], probes) for index in chosen], dim=1)
        for each in (before, after)
    )
    savings, left = old[0] - new[0], float(new[1].sum())
    saved, chance = float(savings.sum()), float(savings.std(correction=0)) * len(savings) ** 0.5
    decibels = 10 * math.log10(1 + saved / left) if saved > chance and left > 0 else 0
    return decibels if decibels >= _LEAST_GAIN else 0


def _errors(denoiser: Teacher, part: Part, probes: int) -> Tensor:
    """Return two rows of blocks: the squared error plus a constant, and about the error alone."""
    noisy, planes = part.piece.own.values, part.piece.planes
    if part.piece.reference:
        errors = (denoiser.one_pass(noisy) - planes.goal).square().expand(2, -1, -1, -1)
    else:
        rng, errors = np.random.default_rng(0), torch.zeros(2, *noisy.shape)
        for _ in range(probes):
            probe = planes.model.probes(rng, planes.noisy)
            errors += risk(partial(denoiser.each, grain=1), noisy[None], probe[None])[:, 0] / probes
        errors[1] *= _ERROR_OVER_NOISE
    # Beyond the knee, neither the goal nor the noise is on the scale of the results.
    counted = planes.valid & (planes.goal.abs() < KNEE)
    weighted = errors * counted / planes.model.variance(planes.goal).mean()
    held_back = weighted[:, part.planes, part.rows.start : part.rows.stop].double()
    return F.avg_pool2d(held_back, _BLOCK, ceil_mode=True, divisor_override=1).flatten(1)
