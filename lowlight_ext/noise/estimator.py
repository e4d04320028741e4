"""Measures a `NoiseModel`: a network reads patches, and a fit that leans low pools what it says."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lowlight_ext import numeric
from lowlight_ext.networks.estimator import CONTEXT, FAINTEST_BAND
from lowlight_ext.noise import spectrum
from lowlight_ext.noise.model import NoiseModel
from lowlight_ext.noise.patches import Patches, middles_of, varies
from lowlight_ext.numeric import Value, average, interp, least, library, like, most, where

Values = NDArray[np.float64]
Reader = Callable[[Value], Sequence[Value]]
"""An `Estimator`, or what stands in for one."""

# The gains that are tried, times the typical deviation, over the variance at the darkest level.
_SLOPES = np.geomspace(2e-4, 300, 40)
_LEAST_DOUBT = 0.06  # In log variance, for what the model's straight line cannot follow.
_CALM = 0.1  # The share of the weight that caps the line.
_SURELY = 2  # So many doubts above its reading, a patch has no noise.
_WITNESSES = 24  # Patches err alike, so all of them together are worth no more than so many.
_CAUTION = 0.35  # The chance that the true gain is lower than the one that is taken.
_ALIKE = 0.5  # In log variance. A patch further from the line says little of the spectrum.
_WITH_FIXED_PATTERN = 1.4  # The most variance, against that which changes from frame to frame.
# Over so much doubt of the log variance beyond the usual, ever less noise is believed. Coarse noise
# has fewer independent samples in a patch, so more is usual: these are coarsenesses, and doubts.
_DOUBTFUL, _USUAL_DOUBTS = 0.22, ((1.7, 2.0), (0.18, 0.25))
_DISBELIEF = 14  # Like `Habits.leaning`, for a whole image whose noise is correlated.
_CORRELATED = (1.1, 1.35)  # A coarseness that is not, and one that is.
# This share of all blocks of 8×8 pixels may have so many times less variance than their noise.
_CALMEST, _CALMER = 0.02, 4
_ABSENT = 1e-30  # The worth of a patch that has none, so that no sum of weights is 0.
_ANY_PATCH = np.indices((CONTEXT, CONTEXT)).sum(0) % 2 / 1


class Habits(NamedTuple):
    """What a fit expects of a kind of image."""

    below: float = 0.42
    """The weight of patches that lie below the line. Less forgives more above it."""
    scatter: float = 0.2
    """How far below the line the calmest lie by chance, in log variance."""
    sure: float = 0.2
    leaning: float = 0.5
    """That falls by so much of the doubt beyond `sure`."""
    slopes: Values | None = None
    """The gains over the floor that are tried, if the values have a known scale."""
    costs: Values | float = 0.0
    """How unlikely each of those is."""


_OF_DETECTORS = Habits()


def estimate(network: Reader, patches: Patches, darkest: Value) -> NoiseModel:
    """Return the noise of values that are counted from `darkest`. It is 0 if no patch shows any."""
    if not len(patches.levels):
        return NoiseModel(np.float64(0))
    logs, doubts = read(network, patches.mended)
    levels, present = patches.levels - darkest, patches.worth > 0
    model = fit(logs, doubts, levels, patches.worth, patches.of_frames)
    of_all, of_gain = _believed(model, patches, levels, doubts[:, 0])
    share = _borne_out(model, patches, darkest) * present.any()
    return replace(
        model,
        deviation=model.deviation * least(of_all, share) ** 0.5,
        gain=model.gain * least(of_gain, share),
    )


def _believed(
    model: NoiseModel, patches: Patches, levels: Value, doubts: Value
) -> tuple[Value, Value]:
    """Return the shares of the variance, and of the gain, that it is safe to call noise.

    Fine texture passes for noise in a few patches, which then decide the fit. Were it noise, the
    network would be as sure of all the other patches that the model claims to explain. So it is
    with correlated noise, and with a gain, if all that is bright has texture.
    """
    variances, middles = model.variance(levels), middles_of(patches.mended)
    own = ((middles - middles.mean((1, 2))[:, None, None]) ** 2).mean((1, 2))
    explained = numeric.ratio(variances, own).clip(1e-6, 1) ** 3 * (patches.worth > 0) + _ABSENT
    lit = numeric.ratio(variances - model.deviation**2, variances).clip(1e-3) ** 4

    def kept(weights: Value) -> Value:
        excess = average(doubts, weights) - interp(model.coarseness, *_USUAL_DOUBTS)
        return library(excess).exp(-_DISBELIEF * excess.clip(0, _DOUBTFUL))

    of_all = kept(explained) ** interp(model.coarseness, _CORRELATED, (0, 1))
    return of_all, least(kept(explained * lit), of_all)


def _borne_out(model: NoiseModel, patches: Patches, darkest: Value) -> Value:
    """Return the share of the variance that the calmest small places allow.

    No place varies far less than its noise, whatever the network reads. Between crowded cells, or
    along the rim, such places may be too small for a patch.
    """
    side, count = spectrum.SIDE, CONTEXT // spectrum.SIDE
    blocks = patches.mended.reshape(-1, count, side, count, side).swapaxes(2, 3)
    blocks = numeric.ordered(blocks.reshape(-1, count**2, side**2))
    # What is clipped, flattened or made of a few counts has ties at its ends.
    lowest, low, high, highest = (blocks[..., rank] for rank in (0, 12, -13, -1))
    own = (patches.worth > 0) & ~patches.of_frames
    telling = (lowest < low) & (low < high) & (high < highest) & own[:, None]
    # Up to one photon a pixel, the noise lies in a few pixels, which ranks do not see.
    dense = (model.variance(blocks[..., side**2 // 2] - darkest) - model.gain**2).clip(0)
    # Those ranks of normal noise lie 1.7 deviations apart.
    found = _CALMER * ((high - low) / 1.7 * model.coarseness) ** 2
    shares = where(telling & (dense > 0), numeric.ratio(found, dense), 1.0)
    calm = numeric.Ranked.of(shares.clip(1e-12, 1).flatten())
    return calm.at(_CALMEST * count**2 * like(shares, own.sum()))


def deviations_of(network: Reader, kinds: Sequence[Values]) -> Values:
    """Read several kinds of N×32×32 patches in one batch, each as if its level did not matter.

    A kind that is mostly blank has no noise.
    """
    varied = [each[varies(each)] for each in kinds]
    varied = [
        some[: len(some) * (2 * len(some) > len(every))]
        for some, every in zip(varied, kinds, strict=True)
    ]
    found, ends = np.zeros(len(kinds)), np.cumsum([len(each) for each in varied])
    if ends[-1]:
        parts = (np.split(each, ends[:-1]) for each in read(network, np.concatenate(varied)))
        for number, (logs, doubts) in enumerate(zip(*parts, strict=True)):
            if len(logs):
                zeros = np.zeros(len(logs))
                found[number] = fit(logs, doubts, zeros, zeros + 1).deviation
    return found


def run(network: Reader, patches: Value) -> tuple[Value, Value]:
    """Return the logarithms that an estimator gives, and how far they may be off."""
    found = network(patches.float() if numeric.is_tensor(patches) else patches)
    logs, doubts = (like(patches, each) for each in found)
    return logs, numeric.hypot(library(doubts).exp(doubts), _LEAST_DOUBT)


def read(network: Reader, pixels: Value) -> tuple[Value, Value]:
    """`run` the estimator for one channel, on pixels of any size."""
    centred = pixels - pixels[:, CONTEXT // 2, CONTEXT // 2, None, None]
    sizes = library(pixels).amax(abs(middles_of(centred)), (1, 2))[:, None, None]
    if numeric.may_hold((flat := sizes == 0).any()):
        centred, sizes = where(flat, like(pixels, _ANY_PATCH), centred), sizes + flat
    logs, doubts = run(network, (centred / sizes).clip(-1e4, 1e4))
    logs[:, 0] += 2 * library(sizes).log(sizes[:, 0, 0])
    return logs, doubts


def fit(
    logs: Value,
    doubts: Value,
    levels: Value,
    worth: Value,
    of_frames: Value = None,
    habits: Habits = _OF_DETECTORS,
) -> NoiseModel:
    """Fit the variance as a straight line over the levels. The patches' order does not matter."""
    xp, worth, below = library(logs), worth + _ABSENT, habits.below
    variances, weights = logs[:, 0], worth / doubts[:, 0] ** 2
    weights = weights / weights.sum()
    typical = xp.exp(_quantile(variances, weights, 0.5) / 2)
    heights = (levels / typical).clip(0, 1e12)
    slopes = like(logs, _SLOPES) if habits.slopes is None else like(logs, habits.slopes) * typical
    rests = variances - xp.log1p(slopes[:, None] * heights)
    errors = rests - _quantile(rests, weights, below)[:, None]
    errors = (errors * below + (-errors).clip(0)) * 2 / doubts[:, 0]
    witnesses = least(1 / (weights**2).sum(), _WITNESSES)
    costs = (xp.log1p(errors) * weights).sum(1) * witnesses + like(logs, habits.costs)
    slope = xp.exp(_quantile(xp.log(slopes), xp.exp(costs.min() - costs), _CAUTION))

    rests = variances - xp.log1p(slope * heights)
    # Texture can pass for noise in most patches, but none has less than the noise. That holds for
    # patches of which the network is unsure too, if its doubt is allowed for.
    calm = _quantile(rests, weights, _CALM), _quantile(rests + _SURELY * doubts[:, 0], worth, _CALM)
    floor = least(_quantile(rests, weights, below), least(*calm) + habits.scatter)
    if of_frames is not None and numeric.may_hold(in_time := of_frames.any()):
        changing = _quantile(rests, weights * of_frames, 0.5) + np.log(_WITH_FIXED_PATTERN)
        floor = where(in_time, least(floor, changing), floor)
    on_line = 1 / (1 + ((rests - floor) / _ALIKE) ** 4)
    floor = floor - habits.leaning * most(average(doubts[:, 0], weights * on_line) - habits.sure, 0)
    bands = average(logs[:, 1:], (worth * on_line)[:, None] / doubts[:, 1:] ** 2)
    bands = (xp.exp(bands) - FAINTEST_BAND).clip(FAINTEST_BAND / 10)
    bands = bands / average(bands, like(bands, spectrum.COUNTS))
    deviation = xp.exp(floor / 2)
    gain = slope * deviation * (deviation / typical)
    return NoiseModel(deviation, gain, spectrum=(bands * 1e4).round() / 1e4)


def _quantile(values: Value, weights: Value, share: float) -> Value:
    """Along the last axis. It averages over a tenth of the weight, so that it has no jumps."""
    order = values.argsort(-1)
    weights = (weights / weights.sum())[order]
    ends = weights.cumsum(-1)
    parts = ends.clip(None, share + 0.05) - (ends - weights).clip(share - 0.05)
    return (numeric.ordered(values) * parts.clip(0)).sum(-1) * 10
