"""Chooses a fluorescence channel's range and curve from its levels."""

import numpy as np

from lowlight_ext import numeric
from lowlight_ext.image.ranges import widened
from lowlight_ext.methods.fluorescence.levels import Levels
from lowlight_ext.numeric import Value, least, most, where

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


Limits = tuple[Value, Value]


def choose_range(levels: Levels) -> Limits:
    means, lowest, noise = levels.means, levels.stretch[0], levels.dark_noise
    # Dead pixels drag means down, but not the stretch.
    alive = means.after(least(means.below(lowest), means.size // 50))
    darkest = alive.quantile(0.001)
    # The darkest means are the background less the noise that they still hold, a quarter of it.
    black = least(darkest + 2.5 * noise / 4, means.quantile(0.05), lowest + 3 * noise)
    contrast = numeric.ratio(levels.contrast, most(levels.noise, levels.model.quantum))
    span = numeric.interp(contrast, _CONTRASTS, _LEAST_SPANS) * levels.noise
    white = most(levels.brightest, black + span, black + levels.model.quantum / 2)
    is_dark = _has_dark_background(
        levels, (darkest, most(white, black + _LEAST_SPANS[0] * levels.noise))
    )
    # An uneven background would otherwise be grey.
    uneven = (means.quantile(0.2) - _BACKGROUND * white) / (1 - _BACKGROUND)
    unclipped = least(alive.quantile(_MOST_CLIPPED) + noise, lowest + 4 * noise)
    raised = most(black, least(uneven, unclipped + (white - uneven) / 300))
    return widened(where(is_dark, raised, least(black, lowest)), white)


def choose_curve(levels: Levels, limits: Limits) -> tuple[Value, Value]:
    """Choose the exponent and the toe.

    In order of priority, the darkest fifth stays dark, structure is about as bright as in a
    linear stretch, and dim structure is lifted while haze allows.
    """
    black, span, means = limits[0], limits[1] - limits[0], levels.means
    structure, has_any = _structure(levels)
    xp, exponents = numeric.library(structure), numeric.like(structure, _EXPONENTS)
    toe = least(most(levels.noise / span, 0.004), 0.2)
    at_black = toe**exponents
    extent = (1 + toe) ** exponents - at_black

    def reaching(goal: Value, values: Value) -> Value:
        """Return the exponent at which `values` average `goal`."""
        logarithms = xp.log(((values.reshape(-1) - black) / span).clip(0, 1) + toe)
        powers = xp.exp(exponents[:, None] * logarithms)
        return numeric.interp(goal, (powers.mean(1) - at_black) / extent, exponents)

    def matching(share: float, values: Value) -> Value:
        lowest, highest = levels.stretch
        stretched = ((values - lowest) / most(highest - lowest, span / 1e6)).clip(0, 1).mean()
        # Sparse spots are burnt in that stretch, which is nothing to match.
        return reaching(least(share * stretched, _BRIGHT), values)

    haze = means.at(means.below(structure[0]) // 2)  # The median of all that is not structure.
    lifted = most(reaching(_STRUCTURE, structure), reaching(_HAZE, haze), _FLATTEST)
    as_stretched = least(matching(1.03, structure), matching(0.92, structure[-20:]))
    exponent = most(least(lifted, as_stretched), reaching(_BACKGROUND, means.quantile(0.2)))
    is_curved = has_any & _has_dark_background(levels, limits)
    return where(is_curved, exponent, LINEAR[0]), where(is_curved, toe, LINEAR[1])


def _has_dark_background(levels: Levels, limits: Limits) -> Value:
    black, white = limits
    darkest, low, median = (levels.means.quantile(share) for share in (0.005, 0.2, 0.5))
    # In phase contrast, halos can be so bright that the ground seems dark. But cells lie below it.
    dip = least(low - darkest, low - levels.stretch[0] - 1.5 * levels.noise)
    none_below = dip <= most(4 * (median - low), levels.noise, _DEEP * (white - black))
    return (median - black < _DARK_MEDIAN * (white - black)) & none_below


def _structure(levels: Levels) -> tuple[Value, Value]:
    """Return quantiles of what stands clear of the background and is no faint glow, if any does."""
    means = levels.means.first(levels.means.below(levels.brightest, or_at=True))
    background = means.quantile(0.2)
    clear = means.after(means.below(background + 2 * levels.noise, or_at=True))
    lit = clear.after(clear.below(background + 0.1 * (clear.quantile(0.98) - background)))
    return lit.at(numeric.like(background, _QUANTILES) * lit.size), clear.size > 0
