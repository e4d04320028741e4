"""Measures one fluorescence channel: its noise, its background and the bulk of its structure.

Every figure moves with a gain or an offset of the data, so the result depends on neither.
"""

from dataclasses import dataclass, replace

import numpy as np

from lowlight_ext.methods.fluorescence.samples import BLOCK, Areas, Sample, Values
from lowlight_ext.noise.estimator import estimate
from lowlight_ext.noise.model import NoiseModel

_FEWEST_DEVIATIONS = 2.8  # Below their mean, of the darkest two in a thousand.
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
    """The deviation of the white noise that would be as strong as the background's, in blocks."""
    darkest: float
    model: NoiseModel
    """For values that are counted from `darkest`. Its deviation is 0 if none could be measured."""
    brightest: float
    """Of the structure, but for what is rare and far brighter."""
    contrast: float
    """How far the most marked of small areas rise above those beside them."""

    @property
    def dark_noise(self) -> float:
        """Like `noise`, at the darkest level."""
        return self.model.deviation * self.model.coarseness


def measure(sample: Sample, given: tuple[float, float] | None) -> Levels:
    """A deviation and a gain that are `given` replace the measured ones."""
    blocks, pixels = sample.blocks, np.sort(sample.pixels)
    lowest, lit = quantile(pixels, 0.001), pixels[pixels > quantile(pixels, 0.5)]
    sparse = len(lit) and lowest == quantile(pixels, 0.5)
    quantum = quantile(lit, 0.3) - lowest if sparse else 0.0
    means = np.sort(blocks.means)
    # Dead pixels drag means down, but not the lowest pixels.
    darkest = max(quantile(means, 0.002), lowest)
    background = quantile(np.sort(blocks.area_means[:: len(means) // 32768 | 1]), 0.25)
    model = replace(estimate(sample.patches, darkest) or NoiseModel(0), quantum=quantum)
    # The darkest means are so by their noise, of which they still hold a quarter.
    rise = max(
        min(_FEWEST_DEVIATIONS * model.deviation * model.coarseness / BLOCK, background - darkest),
        0,
    )
    darkest, model = darkest + rise, replace(model, deviation=model.deviation_at(rise))
    if given:
        model = replace(model, deviation=given[0], gain=given[1])
    noise = model.deviation_at(background - darkest) * model.coarseness
    brightest = _brightest(sample.areas, background, noise, model.gain)
    if brightest <= lowest and not noise:  # There is nothing but lone pixels.
        brightest = sample.largest
    stretch = lowest, min(quantile(pixels, 0.999), max(brightest, lowest))
    contrast = quantile(np.sort(sample.areas.bright_block - sample.areas.ground), 0.99)
    return Levels(means, stretch, background, noise, darkest, model, brightest, contrast)


def quantile(ordered: Values, share: float) -> float:
    return float(ordered[int(share * (len(ordered) - 1))])


def _brightest(areas: Areas, background: float, noise: float, gain: float) -> float:
    def deviation(values: Values) -> Values:
        return np.hypot(noise, np.sqrt(gain) * np.sqrt((values - background).clip(0)))

    # The brightest pixel of a spot owes about three deviations to its noise, and one that hardly
    # stands out may owe it all.
    noises = deviation(areas.peak)
    owed = np.interp(np.nan_to_num((areas.peak - areas.ground) / noises), (5, 7), (4.5, 3))
    sharp = areas.peak - owed * noises
    # The mean round a clear peak loses to its slopes what it gains by its noise.
    broad = areas.peak_mean - deviation(areas.peak_mean) * (owed - 3) / 4.5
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
