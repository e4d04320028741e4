"""Measures a `NoiseModel`: a network reads patches, and a fit that leans low pools what it says."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lowlight_ext import catalogue
from lowlight_ext.networks.base import Network
from lowlight_ext.networks.estimator import CONTEXT, FAINTEST_BAND, SIDE
from lowlight_ext.networks.store import load_network
from lowlight_ext.noise import spectrum
from lowlight_ext.noise.model import NoiseModel

Values = NDArray[np.float64]

# How many patches one channel of an experiment gives: one for so many pixels, so that reading them
# costs a tenth of denoising, within limits beyond which the fit gets poor, or hardly better.
_PIXELS_A_PATCH, _PATCHES = 4000, (64, 224)
_FEWEST = 4  # From each image, however many there are.
_STEPS = 2**16 * 1.618  # Between the lowest level and the highest. No whole count lies on a half.
GOLDEN = (5**0.5 - 1) / 2  # Its multiples spread evenly, with no period.
_MARGIN = (CONTEXT - SIDE) // 2
_MOST_FAULTS, _FAULTY = 8, 3  # So many pixels of a patch, if they lie so many ranges out.
_MOST_SATURATED = 0.02  # Of a patch. Its noise is then less than its level would give.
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


class Patches(NamedTuple):
    pixels: Values
    """N×32×32."""
    levels: Values
    saturated: NDArray[np.bool_]
    of_frames: NDArray[np.bool_]
    """Which are differences between frames."""


def patches_of(
    plane: NDArray[Any], count: int, phase: float = 0.5, earlier: NDArray[Any] | None = None
) -> Patches:
    """Choose up to `count` patches of all levels, the more of the bright ones as those are rare.

    Another `phase`, from 0 to 1, chooses others. With an `earlier` frame, every second patch is the
    difference from that, which holds nothing but noise wherever the scene stands still.
    """
    if min(plane.shape) < SIDE:
        return Patches(np.empty((0, CONTEXT, CONTEXT)), np.empty(0), *np.empty((2, 0), bool))
    step = SIDE if plane.size > 2 * count * SIDE**2 else SIDE // 2
    windows = windows_of(plane, step)
    sparse = windows[..., _MARGIN + 1 : -_MARGIN : 4, _MARGIN + 2 : -_MARGIN : 4]
    rough = sparse.mean((2, 3), dtype=np.float64)
    finite = np.flatnonzero(np.isfinite(rough))
    heights = rough.ravel()[finite] - rough.ravel()[finite].min(initial=np.inf)
    # In whole steps, so that levels which tie still do under a gain or an offset.
    order = finite[
        np.argsort((heights / (heights.max(initial=0) or 1) * _STEPS).round(), kind="stable")
    ]
    ranks = len(order) * (1 - ((np.arange(count) + phase) / count) ** 1.6)
    chosen = (
        order
        if len(order) <= count
        else order[np.unique(ranks.astype(int).clip(max=len(order) - 1))]
    )
    at = np.unravel_index(chosen, rough.shape)
    pixels = windows[at].astype(np.float64)
    middles = middles_of(pixels)
    levels, top = _without_faults(middles).mean((1, 2)), np.fmax.reduce(plane, axis=None)
    saturated = np.mean(middles == top, axis=(1, 2)) > _MOST_SATURATED
    of_frames = np.zeros_like(saturated)
    if earlier is not None:
        half = np.s_[int(phase < 0.5) :: 2]
        own, other = pixels[half], windows_of(earlier, step)[at[0][half], at[1][half]]
        differs = _varies(own - other)[:, None, None]
        of_frames[half] = differs.ravel()
        levels[half] = _without_faults(
            middles_of(np.where(differs, own / 2 + other / 2, own))
        ).mean((1, 2))
        pixels[half] = np.where(differs, (own - other) / 2**0.5, own)
    usable = np.isfinite(pixels).all((1, 2)) & _varies(pixels)
    return Patches(pixels[usable], levels[usable], saturated[usable], of_frames[usable])


def _without_faults(patches: Values) -> Values:
    """Give hot and dead pixels their patch's median. Lone photons on nothing stay."""
    # The extremes of its columns show, without sorting it, that nearly every patch has none.
    tops, bottoms = np.sort(patches.max(axis=1)), np.sort(patches.min(axis=1))
    least_range = tops[:, -_MOST_FAULTS - 1] - bottoms[:, _MOST_FAULTS]
    suspect = np.flatnonzero(tops[:, -1] - bottoms[:, 0] > _FAULTY * least_range)
    if not len(suspect):
        return patches
    some, mended = patches[suspect], patches.copy()
    ordered = np.sort(some.reshape(len(some), -1))[..., None, None]
    low, median, high = (
        ordered[:, n] for n in (_MOST_FAULTS, some[0].size // 2, -_MOST_FAULTS - 1)
    )
    reach = np.where(high > median, _FAULTY * (high - low), np.inf)
    mended[suspect] = np.where(np.abs(some - median) > reach, median, some)
    return mended


class Gatherer:
    """Takes patches from the cells of so many `images`."""

    def __init__(self, images: int) -> None:
        self._images, self._parts = images, [patches_of(np.empty((0, 0)), 0)]
        self._earlier: dict[object, NDArray[Any]] = {}

    def add(self, plane: NDArray[Any], place: object, number: int, count: int) -> None:
        """Take one of the `count` cells of an image. Those of one `place` are its frames."""
        if not number:
            self._earlier = {}
        total = np.clip(plane.size * count * self._images / _PIXELS_A_PATCH, *_PATCHES)
        wanted = max(total / self._images, _FEWEST) / count
        # Where cells outnumber patches, some give none.
        if share := int(wanted * (number + 1) + 0.5) - int(wanted * number + 0.5):
            phase = (number * GOLDEN + 0.5) % 1
            self._parts.append(patches_of(plane, share, phase, self._earlier.get(place)))
        self._earlier[place] = plane

    def all(self) -> Patches:
        return Patches(*map(np.concatenate, zip(*self._parts, strict=True)))


def _varies(patches: Values) -> NDArray[np.bool_]:
    """Tell of each patch whether its middle holds more than one value."""
    return np.ptp(middles_of(patches), axis=(1, 2)) > 0


def estimate(patches: Patches, darkest: float) -> NoiseModel | None:
    """Return the noise of values that are counted from `darkest`, or None if no patch shows any."""
    if not len(patches.levels):
        return None
    pixels = _without_faults(patches.pixels)
    if pixels is not patches.pixels:
        even = ~_varies(pixels)
        pixels[even] = patches.pixels[even]
    logs, doubts = read(pixels)
    # A few counts always reach their highest, so what looks saturated only weighs less.
    levels, worth = patches.levels - darkest, np.where(patches.saturated, 1e-3, 1)
    model = fit(logs, doubts, levels, worth, patches.of_frames)
    return _believed(model, middles_of(pixels), levels, doubts[:, 0])


def _believed(model: NoiseModel, pixels: Values, levels: Values, doubts: Values) -> NoiseModel:
    """Return as much of the model as is safe to call noise.

    Fine texture passes for noise in a few patches, which then decide the fit. Were it noise, the
    network would be as sure of all the other patches that the model claims to explain. So it is
    with correlated noise, and with a gain, if all that is bright has texture.
    """
    with np.errstate(all="ignore"):
        variances = model.variance(levels)
        explained = np.nan_to_num(variances / pixels.var((1, 2))).clip(1e-6, 1) ** 3
        lit = np.nan_to_num(1 - model.deviation**2 / variances).clip(1e-3) ** 4

    def kept(weights: Values) -> float:
        excess = np.average(doubts, weights=weights) - np.interp(model.coarseness, *_USUAL_DOUBTS)
        return float(np.exp(-_DISBELIEF * excess.clip(0, _DOUBTFUL)))

    of_all = kept(explained) ** float(np.interp(model.coarseness, _CORRELATED, (0, 1)))
    of_gain = min(kept(explained * lit), of_all)
    return replace(model, deviation=model.deviation * of_all**0.5, gain=model.gain * of_gain)


def deviations_of(kinds: Sequence[Values]) -> Values:
    """Read several kinds of N×32×32 patches in one batch, each as if its level did not matter.

    A kind that is mostly blank has no noise.
    """
    varied = [each[_varies(each)] for each in kinds]
    varied = [
        some[: len(some) * (2 * len(some) > len(every))]
        for some, every in zip(varied, kinds, strict=True)
    ]
    found, ends = np.zeros(len(kinds)), np.cumsum([len(each) for each in varied])
    if ends[-1]:
        parts = (np.split(each, ends[:-1]) for each in read(np.concatenate(varied)))
        for number, (logs, doubts) in enumerate(zip(*parts, strict=True)):
            if len(logs):
                zeros = np.zeros(len(logs))
                found[number] = fit(logs, doubts, zeros, zeros + 1, zeros > 0).deviation
    return found


@functools.cache
def _shipped(name: str) -> Network:
    with torch.inference_mode(False):
        return load_network(name)


def run(name: str, patches: Tensor) -> tuple[Values, Values]:
    """Return the logarithms that a shipped estimator gives, and how far they may be off."""
    # On the host, as it is little work, and every device is to give the same recipe.
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        results = [_shipped(name)(batch) for batch in patches.split(_PATCHES[1])]
    logs, doubts = (torch.cat(each).double().numpy() for each in zip(*results, strict=True))
    return logs, np.hypot(np.exp(doubts), _LEAST_DOUBT)


def read(pixels: Values) -> tuple[Values, Values]:
    """`run` the estimator for one channel, on pixels of any size."""
    centred = pixels - pixels[:, CONTEXT // 2, CONTEXT // 2, None, None]
    sizes = np.abs(middles_of(centred)).max((1, 2))
    modest = (centred / sizes[:, None, None]).clip(-1e4, 1e4).astype(np.float32)
    logs, doubts = run(catalogue.NOISE_ESTIMATOR, torch.from_numpy(modest))
    logs[:, 0] += 2 * np.log(sizes)
    return logs, doubts


def fit(
    logs: Values,
    doubts: Values,
    levels: Values,
    worth: Values,
    of_frames: NDArray[np.bool_],
    habits: Habits = _OF_DETECTORS,
) -> NoiseModel:
    """Fit the variance as a straight line over the levels. The patches' order does not matter."""
    variances, weights = logs[:, 0], worth / doubts[:, 0] ** 2
    weights /= weights.sum()
    typical = np.exp(_quantile(variances, weights, 0.5) / 2)
    heights = (levels / typical).clip(0, 1e12)
    slopes, below = _SLOPES if habits.slopes is None else habits.slopes * typical, habits.below
    rests = variances - np.log1p(slopes[:, None] * heights)
    errors = rests - _quantile(rests, weights, below)[:, None]
    errors *= np.where(errors > 0, below, below - 1) * 2 / doubts[:, 0]
    costs = np.log1p(errors) @ weights * min(1 / (weights @ weights), _WITNESSES) + habits.costs
    chances = np.exp(costs.min() - costs)
    slope = np.exp(_quantile(np.log(slopes), chances / chances.sum(), _CAUTION))

    rests = variances - np.log1p(slope * heights)
    # Texture can pass for noise in most patches, but none has less than the noise.
    floor = min(_quantile(rests, weights, below), _quantile(rests, weights, _CALM) + habits.scatter)
    # That holds for patches of which the network is unsure too, if its doubt is allowed for.
    highest = rests + _SURELY * doubts[:, 0]
    floor = min(floor, _quantile(highest, worth / worth.sum(), _CALM) + habits.scatter)
    if of_frames.any():
        changing = _quantile(rests[of_frames], weights[of_frames] / weights[of_frames].sum(), 0.5)
        floor = min(floor, changing + np.log(_WITH_FIXED_PATTERN))
    on_line = 1 / (1 + ((rests - floor) / _ALIKE) ** 4)
    floor -= habits.leaning * max(
        np.average(doubts[:, 0], weights=weights * on_line) - habits.sure, 0
    )
    bands = np.average(logs[:, 1:], axis=0, weights=(worth * on_line)[:, None] / doubts[:, 1:] ** 2)
    bands = (np.exp(bands) - FAINTEST_BAND).clip(FAINTEST_BAND / 10)
    bands /= np.average(bands, weights=spectrum.SIZES.flatten().numpy())
    deviation = float(np.exp(floor / 2))
    gain = float(slope * deviation * (deviation / typical))
    return NoiseModel(deviation, gain, spectrum=tuple(bands.round(4).tolist()))


def _quantile(values: Values, weights: Values, share: float) -> Any:
    """Along the last axis. It averages over a tenth of the weight, so that it has no jumps."""
    order = np.argsort(values, axis=-1)
    ends = np.cumsum(weights[order], axis=-1).clip(share - 0.05, share + 0.05)
    parts = np.diff(ends, axis=-1, prepend=share - 0.05)
    return (np.take_along_axis(values, order, -1) * parts).sum(-1) / parts.sum(-1)


def windows_of(planes: NDArray[Any], step: int) -> NDArray[Any]:
    """Return a view of every `step`th patch with its surroundings, along two further axes."""
    if min(planes.shape[-2:]) < CONTEXT:
        margins = [(_MARGIN * (side < CONTEXT),) * 2 for side in planes.shape[-2:]]
        planes = np.pad(planes, [(0, 0)] * (planes.ndim - 2) + margins, "reflect")
    windows = np.lib.stride_tricks.sliding_window_view(planes, (CONTEXT, CONTEXT), (-2, -1))
    return windows[..., ::step, ::step, :, :]


def middles_of(patches: NDArray[Any]) -> NDArray[Any]:
    return patches[..., _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
