"""Chooses a fluorescence channel's range and curve from its levels."""

import numpy as np
from numpy.typing import NDArray

from lowlight_ext.image.ranges import Range, widened
from lowlight_ext.methods.fluorescence.levels import Levels, quantile

# In noise deviations. From black to white it is at least the first, so that a blank field stays
# dark, and at least the second if the contrast is beyond what noise gives, so that dim cells show.
_LEAST_SPANS, _CONTRASTS = (8, 1.9), (0.62, 0.85)
_BACKGROUND = 0.13  # The most that the top of the darkest fifth may reach.
_HAZE = 0.1  # What the typical background should not exceed.
_STRUCTURE = 0.42  # What structure should reach on average.
_BRIGHT = 0.65
_FLATTEST = 0.4  # A lower exponent washes structure out.
_DARK_MEDIAN = 0.3  # With a median above this, an image has no dark background.
_DEEP = 0.08  # Of the range: how far objects lie below a background that is not dark.
_MOST_CLIPPED = 0.004
_EXPONENTS = np.linspace(1, 0.25, 151)
_QUANTILES = np.linspace(0.005, 0.995, 100)

LINEAR = 1.0, 0.01


def choose_range(levels: Levels) -> Range:
    # Dead pixels drag means down, but not the stretch.
    dragged = min(np.searchsorted(levels.means, levels.stretch[0]), len(levels.means) // 50)
    darkest = quantile(levels.means[dragged:], 0.001)
    # The darkest means are the background less the noise that they still hold, a quarter of it.
    background = darkest + 2.5 * levels.dark_noise / 4
    black = min(background, quantile(levels.means, 0.05), levels.stretch[0] + 3 * levels.dark_noise)
    contrast = levels.contrast / (max(levels.noise, levels.model.quantum) or np.inf)
    least = float(np.interp(contrast, _CONTRASTS, _LEAST_SPANS)) * levels.noise
    white = max(levels.brightest, black + least, black + levels.model.quantum / 2)
    wide = max(white, black + _LEAST_SPANS[0] * levels.noise)
    if not _has_dark_background(levels, (darkest, wide)):
        return widened(min(black, levels.stretch[0]), white)
    # An uneven background would otherwise be grey.
    uneven = (quantile(levels.means, 0.2) - _BACKGROUND * white) / (1 - _BACKGROUND)
    unclipped = quantile(levels.means[dragged:], _MOST_CLIPPED) + levels.dark_noise
    unclipped = min(unclipped, levels.stretch[0] + 4 * levels.dark_noise)
    return widened(max(black, min(uneven, unclipped + (white - uneven) / 300)), white)


def choose_curve(levels: Levels, limits: Range) -> tuple[float, float]:
    """Choose the exponent and the toe.

    In order of priority, the darkest fifth stays dark, structure is about as bright as in a
    linear stretch, and dim structure is lifted while haze allows.
    """
    black, span = limits[0], limits[1] - limits[0]
    structure = _structure(levels)
    if not len(structure) or not _has_dark_background(levels, limits):
        return LINEAR
    toe = float(np.clip(levels.noise / span, 0.004, 0.2))
    at_black = toe**_EXPONENTS
    extent = (1 + toe) ** _EXPONENTS - at_black

    def reaching(goal: float, values: NDArray[np.float64]) -> float:
        """Return the exponent at which `values` average `goal`."""
        logarithms = np.log(((values - black) / span).clip(0, 1) + toe)
        powers = np.exp(np.multiply.outer(_EXPONENTS, logarithms, dtype=np.float32))
        means = (powers.mean(axis=1) - at_black) / extent
        return float(np.interp(goal, means, _EXPONENTS))

    def matching(share: float, values: NDArray[np.float64]) -> float:
        lowest, highest = levels.stretch
        stretched = ((values - lowest) / max(highest - lowest, span / 1e6)).clip(0, 1).mean()
        # Sparse spots are burnt in that stretch, which is nothing to match.
        return reaching(min(share * stretched, _BRIGHT), values)

    haze, fifth = np.array([[_haze(levels, structure)], [quantile(levels.means, 0.2)]])
    lifted = max(reaching(_STRUCTURE, structure), reaching(_HAZE, haze), _FLATTEST)
    as_stretched = min(matching(1.03, structure), matching(0.92, structure[-20:]))
    return max(min(lifted, as_stretched), reaching(_BACKGROUND, fifth)), toe


def _haze(levels: Levels, structure: NDArray[np.float64]) -> float:
    """Return the median of all that is not structure."""
    return float(levels.means[np.searchsorted(levels.means, structure[0]) // 2])


def _has_dark_background(levels: Levels, limits: Range) -> bool:
    black, white = limits
    darkest, low, median = (quantile(levels.means, share) for share in (0.005, 0.2, 0.5))
    # In phase contrast, halos can be so bright that the ground seems dark. But cells lie below it.
    dip = min(low - darkest, low - levels.stretch[0] - 1.5 * levels.noise)
    dark_objects = dip > max(4 * (median - low), levels.noise, _DEEP * (white - black))
    return median - black < _DARK_MEDIAN * (white - black) and not dark_objects


def _structure(levels: Levels) -> NDArray[np.float64]:
    """Return quantiles of what stands clear of the background, and is not a faint glow."""
    means = levels.means[: np.searchsorted(levels.means, levels.brightest, side="right")]
    if not len(means):
        return means
    background = quantile(means, 0.2)
    clear = means[np.searchsorted(means, background + 2 * levels.noise, side="right") :]
    if not len(clear):
        return clear
    glow = background + 0.1 * (quantile(clear, 0.98) - background)
    clear = clear[np.searchsorted(clear, glow) :]
    return clear[(_QUANTILES * len(clear)).astype(int)]
