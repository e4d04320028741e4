"""Measures one fluorescence channel: its noise, its background and the bulk of its structure.

Every figure moves with a gain or an offset of the data, so the result depends on neither.
"""

from dataclasses import dataclass

import numpy as np

from lowlight_ext.methods.fluorescence.samples import Areas, Blocks, Sample, Values

_GAIN_BINS = 8
_CROWDED = 1.4
# Structure is rare and far brighter if it is this many times as high as this share of it.
_FAR_BRIGHTER = ((3.5, 0.95), (7, 0.8))
_ABOVE_THE_REST = 4  # And this many times as high as all the rest.
_NOT_RARE = 0.15  # Of the whole image.


@dataclass(frozen=True)
class Levels:
    """In the image's own units."""

    means: Values
    """Of small blocks, sorted."""
    stretch: tuple[float, float]
    """The 0.1th and 99.9th percentiles of the pixels, at most `brightest`."""
    background: float
    noise: float
    """The standard deviation of the background."""
    gain: float
    """By how much the variance grows with the value above `background`."""
    quantum: float
    """The height of a lone photon if most pixels have none, and else 0."""
    brightest: float
    """Of the structure, but for what is rare and far brighter."""


def measure(sample: Sample) -> Levels:
    blocks, pixels = sample.blocks, np.sort(sample.pixels)
    lowest, lit = quantile(pixels, 0.001), pixels[pixels > quantile(pixels, 0.5)]
    sparse = len(lit) and lowest == quantile(pixels, 0.5)
    quantum = quantile(lit, 0.3) - lowest if sparse else 0.0
    # Whole areas are chosen, as dark blocks are those with few photons, and so with little noise.
    step = len(blocks.means) // 32768 | 1
    means, fines, coarses, area_means = (each[::step] for each in blocks)
    noise, fine, background = _darkest(0.5, area_means, fines, coarses)
    if not sparse and (varied := fines + coarses > 0).any():
        # But in a crowded image only blocks fit between the objects.
        between = _darkest(0.2, means[varied], fines[varied], coarses[varied])
        if _CROWDED * between[0] < noise:
            noise, fine, background = between
    # Texture hardly shows in the fine detail, but nor does a part of any correlated noise.
    gain = _gain(blocks, background, fine) * min(noise / (fine or np.inf), 8) ** 2
    brightest = _brightest(sample.areas, background, noise, gain)
    if brightest <= lowest and not noise:  # There is nothing but lone pixels.
        brightest = sample.largest
    stretch = lowest, min(quantile(pixels, 0.999), max(brightest, lowest))
    return Levels(np.sort(blocks.means), stretch, background, noise, gain, quantum, brightest)


def quantile(ordered: Values, share: float) -> float:
    return float(ordered[int(share * (len(ordered) - 1))])


def _middle(ordered: Values) -> float:
    return float(ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2


def _darkest(
    share: float, levels: Values, fine: Values, coarse: Values
) -> tuple[float, float, float]:
    """Return the noise, its fine part and the level, of the blocks with the lowest levels."""
    order = np.argsort(levels)
    dark = order[: int(share * len(order)) + 1]
    deviation = _deviation(fine[dark])
    return max(deviation, _deviation(coarse[dark])), deviation, float(levels[dark[len(dark) // 2]])


def _deviation(details: Values) -> float:
    """Return the root mean square, with hot pixels and edges cut down, but not lone photons."""
    moving = np.sort(details[details > 0])
    if not len(moving) or not np.isfinite(limit := 5 * quantile(moving, 0.6)):
        return 0.0
    kept = np.minimum(moving[: len(moving) - len(moving) // 200] / limit, 1)
    return 1.02 * limit * float(np.sqrt(np.sum(kept**2) / len(details)))


def _gain(blocks: Blocks, background: float, noise: float) -> float:
    """Take nearly the least that a level of brightness allows, as texture only adds to it."""
    step = len(blocks.means) // 32768 | 1
    heights = blocks.means[::step] - background
    fine, coarse = blocks.fine[::step], blocks.coarse[::step]
    # Saturated blocks have no noise, and those with a hot pixel are not as bright as their mean.
    lit = np.flatnonzero(
        (heights > noise) & (fine + coarse > 0) & (coarse < 3 * heights + 9 * noise)
    )
    if len(lit) < 16 * _GAIN_BINS or not noise:
        return 0.0
    slopes = []
    for part in np.array_split(lit[np.argsort(heights[lit])], _GAIN_BINS):
        deviation = _deviation(fine[part])
        deviation *= 1.02 + 1.5 / len(part) ** 0.5  # By chance it may have come out low.
        slopes.append((deviation - noise) / _middle(heights[part]) * (deviation + noise))
    return float(np.nan_to_num(max(sorted(slopes)[1], 0)))


def _brightest(areas: Areas, background: float, noise: float, gain: float) -> float:
    def deviation(values: Values) -> Values:
        return np.hypot(noise, np.sqrt(gain) * np.sqrt((values - background).clip(0)))

    # The brightest of many pixels owes about three deviations to its noise.
    sharp, broad = (
        areas.peak - 3 * deviation(areas.peak),
        areas.peak_mean - deviation(areas.peak_mean) / 3,
    )
    peaks = np.maximum(np.maximum(sharp, broad), areas.bright_block)
    heights, contrast = peaks - background, peaks - areas.ground
    # A slope of the background is not structure, however far it rises above the noise.
    structure = np.sort(
        heights[(contrast > 1.5 * deviation(peaks)) & (contrast > heights / 3) & (heights > 0)]
    )
    if not len(structure):
        return float(peaks.max())
    limit = min(times * quantile(structure, share) for times, share in _FAR_BRIGHTER)
    limit = max(limit, _FAR_BRIGHTER[0][0] * quantile(np.sort(heights), 1 - _NOT_RARE))

    def brightest_under(limit: float) -> float:
        # A bead's glow, in the areas beside it, must not stand in for it.
        ordinary = (heights <= limit) & (areas.nearby - background <= limit)
        return float(max(heights[ordinary].max(initial=0), quantile(structure, 0.8)))

    # Faint specks can outnumber the objects of interest, which are still not far above them.
    return background + brightest_under(max(limit, _ABOVE_THE_REST * brightest_under(limit)))
