"""Measures one fluorescence channel: its noise, its background and the bulk of its structure.

Every figure moves with a gain or an offset of the data, so the result depends on neither.
"""

from dataclasses import dataclass, replace

from lowlight_ext import numeric
from lowlight_ext.methods.fluorescence.samples import BLOCK, Areas, Sample
from lowlight_ext.noise.estimator import Reader, estimate
from lowlight_ext.noise.model import NoiseModel
from lowlight_ext.numeric import Ranked, Value, least, most, where

_FEWEST_DEVIATIONS = 2.8  # Below their mean, of the darkest two in a thousand.
# Structure is rare and far brighter if it is this many times as high as this share of it.
_FAR_BRIGHTER = ((3.5, 0.95), (7, 0.8))
_ABOVE_THE_REST = 4  # And this many times as high as all the rest.
_NOT_RARE = 0.15  # Of the whole image.


@dataclass(frozen=True)
class Levels:
    """In the image's own units."""

    means: Ranked
    """Of small blocks."""
    stretch: tuple[Value, Value]
    """The 0.1th and 99.9th percentiles of the pixels, at most `brightest`."""
    background: Value
    noise: Value
    """The deviation of the white noise that would be as strong as the background's, in blocks."""
    darkest: Value
    model: NoiseModel
    """For values that are counted from `darkest`. Its deviation is 0 if none could be measured."""
    brightest: Value
    """Of the structure, but for what is rare and far brighter."""
    contrast: Value
    """How far the most marked of small areas rise above those beside them."""

    @property
    def dark_noise(self) -> Value:
        """Like `noise`, at the darkest level."""
        return self.model.deviation * self.model.coarseness


def measure(sample: Sample, given: tuple[float, float] | None, network: Reader) -> Levels:
    """A deviation and a gain that are `given` replace the measured ones."""
    blocks, pixels, means = sample.blocks, Ranked.of(sample.pixels), Ranked.of(sample.blocks.means)
    lowest, median = pixels.quantile(0.001), pixels.quantile(0.5)
    lit = pixels.after(pixels.below(median, or_at=True))
    quantum = where((lit.size > 0) & (lowest == median), lit.quantile(0.3) - lowest, 0.0)
    # Dead pixels drag means down, but not the lowest pixels.
    darkest = most(means.quantile(0.002), lowest)
    background = Ranked.of(blocks.area_means[:: blocks.means.shape[0] // 2**16 * 2 + 1]).quantile(
        0.25
    )
    model = replace(estimate(network, sample.patches, darkest), quantum=quantum)
    # The darkest means are so by their noise, of which they still hold a quarter.
    by_chance = _FEWEST_DEVIATIONS * model.deviation * model.coarseness / BLOCK
    rise = most(least(by_chance, background - darkest), 0)
    darkest, model = darkest + rise, replace(model, deviation=model.deviation_at(rise))
    if given:
        model = replace(model, deviation=given[0], gain=given[1])
    noise = model.deviation_at(background - darkest) * model.coarseness
    brightest = _brightest(sample.areas, background, noise, model.gain)
    only_lone_pixels = (brightest <= lowest) & (noise == 0)
    brightest = where(only_lone_pixels, sample.largest, brightest)
    stretch = lowest, least(pixels.quantile(0.999), most(brightest, lowest))
    contrast = Ranked.of(sample.areas.bright_block - sample.areas.ground).quantile(0.99)
    return Levels(means, stretch, background, noise, darkest, model, brightest, contrast)


def _brightest(areas: Areas, background: Value, noise: Value, gain: Value) -> Value:
    def deviation(values: Value) -> Value:
        return numeric.hypot(noise, gain**0.5 * (values - background).clip(0) ** 0.5)

    # The brightest pixel of a spot owes about three deviations to its noise, and one that hardly
    # stands out may owe it all.
    noises = deviation(areas.peak)
    owed = numeric.interp(numeric.ratio(areas.peak - areas.ground, noises), (5, 7), (4.5, 3))
    sharp = areas.peak - owed * noises
    # The mean round a clear peak loses to its slopes what it gains by its noise.
    broad = areas.peak_mean - deviation(areas.peak_mean) * (owed - 3) / 4.5
    peaks = most(sharp, broad, areas.bright_block)
    heights, contrast = peaks - background, peaks - areas.ground
    # A slope of the background is not structure, however far it rises above the noise.
    marked = (contrast > 1.5 * deviation(peaks)) & (contrast > heights / 3) & (heights > 0)
    structure = Ranked.of(heights, marked)
    limit = least(*(times * structure.quantile(share) for times, share in _FAR_BRIGHTER))
    limit = most(limit, _FAR_BRIGHTER[0][0] * Ranked.of(heights).quantile(1 - _NOT_RARE))

    def brightest_under(limit: Value) -> Value:
        # A bead's glow, in the areas beside it, must not stand in for it.
        ordinary = (heights <= limit) & (areas.nearby - background <= limit)
        return most((heights * ordinary).max(), structure.quantile(0.8))

    # Faint specks can outnumber the objects of interest, which are still not far above them.
    height = brightest_under(most(limit, _ABOVE_THE_REST * brightest_under(limit)))
    return where(structure.size > 0, background + height, peaks.max())
