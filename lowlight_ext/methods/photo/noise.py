"""Reads a photo's noise in its flattest patches, and sums it up for the photo's networks."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lowlight_ext.image.ranges import Range, normalise
from lowlight_ext.networks.estimator import CONTEXT, SIDE
from lowlight_ext.noise import estimator

CANDIDATES = 160  # The patches of a plane among which the flattest are sought.
_FLAT = 0.04  # The share of them that is read. More would take texture for noise, and cost time.
_FEWEST, _MOST = 6, 24
_BLANK = 0.12  # A photo with a larger share of patches of one value has no noise.
_BURNT = 0.97
_CLIPPED = 0.05  # With more black pixels, a patch is flat as it has lost noise, and comes last.
# Gravel can pass for a camera's correlated noise. Over this span of the estimator's doubt, ever
# less of the noise in brightness is believed.
_DOUBTFUL = (0.15, 0.3)
_OF_BRIGHTNESS = 0.75  # Its weight against colour. More would denoise clean photos.
_ROUNDING = 0.3 / 255


class PhotoNoise(NamedTuple):
    """Standard deviations, as shares of white."""

    total: float = 0.0
    """Of one channel's pixels."""
    brightness: float = 0.0
    """In the mean of the channels, as white noise that has as much fine detail."""
    colour: float | None = None
    """Likewise in their differences, or None for a grey photo."""
    whiteness: float = 0.0
    """1 if neighbouring pixels are independent, and 0 after demosaicing or compression."""

    def for_denoiser(self) -> float:
        return max(_OF_BRIGHTNESS * self.brightness, self.colour or 0)

    def for_meter(self) -> float:
        """Return what neither texture nor rounding explains."""
        measured = self.brightness if self.colour is None else self.colour
        return math.sqrt(max(measured**2 - _ROUNDING**2, 0))


def spread_patches(pixels: NDArray[Any], most: int = CANDIDATES) -> NDArray[Any]:
    """Return about `most` P×C×32×32 patches from all over C×H×W pixels, unless those are tiny."""
    channels, *sides = pixels.shape
    if min(sides) < SIDE:
        return np.empty((0, channels, CONTEXT, CONTEXT), pixels.dtype)
    places = math.prod(max(side - CONTEXT + 1, 1) for side in sides)
    step = max(math.ceil(math.sqrt(places / most)), math.ceil(max(sides) / most), SIDE // 2)
    windows = estimator.windows_of(pixels, step)
    return np.moveaxis(windows, 0, 2).reshape(-1, channels, CONTEXT, CONTEXT)


def measure_noise(
    patches: NDArray[Any], ranges: Sequence[Range] = ((0.0, 1.0),), scale: float = 1
) -> PhotoNoise:
    """Take `spread_patches`, whose values within `ranges` are multiplied by `scale`."""

    def values(pixels: NDArray[Any]) -> NDArray[np.float32]:
        return (normalise(pixels, ranges) * np.float32(scale)).clip(0, 1)

    chosen = _flattest(values(estimator.middles_of(patches)).mean(axis=1))
    if not len(chosen):
        return PhotoNoise()
    flat = values(patches[chosen]).astype(np.float64)
    channels, grey = flat.shape[1], bool((flat == flat[:, :1]).all())
    kinds = [flat.sum(axis=1) / math.sqrt(channels)]
    if not grey:
        # Two differences, at right angles to brightness. Little but noise is fine in them.
        red, green, blue = flat.swapaxes(0, 1)
        differences = np.concatenate([(red - 2 * green + blue) / 6**0.5, (red - blue) / 2**0.5])
        kinds.append(differences.round(6))  # Less is the rounding of floats.
    models, doubts = zip(*estimator.estimate_evenly(kinds), strict=True)

    bands = [each.deviation**2 * each.bands.numpy() for each in models]
    believed = float(np.interp(doubts[0], _DOUBTFUL, (1, 0)))
    variance = believed * models[0].deviation ** 2 + sum(2 * m.deviation**2 for m in models[1:])
    middling, finest = np.diag(sum(bands))[2:]
    # Slopes and upright edges lie in the first band of either axis.
    return PhotoNoise(
        math.sqrt(variance / channels),
        math.sqrt(believed * bands[0][1:, 1:].mean() / channels),
        None if grey else math.sqrt(bands[1][1:, 1:].mean()),
        float(np.interp(finest / max(middling, 1e-30), (0.55, 0.8), (0, 1))),
    )


def _flattest(greys: NDArray[np.float32]) -> NDArray[np.intp]:
    """Return the numbers of the P×H×W patches to read. Black and burnt ones hide their noise."""
    rows = greys[:, ::2] + greys[:, 1::2]
    binned = rows[..., ::2] + rows[..., 1::2]
    roughness = sum(np.square(np.diff(binned, axis=axis)).sum(axis=(1, 2)) for axis in (1, 2))
    levels, order = greys.mean(axis=(1, 2)), np.argsort(roughness, kind="stable")
    order = order[((levels > 0) & (levels < _BURNT))[order]]
    varied = order[np.ptp(greys, axis=(1, 2))[order] > 0]
    if len(varied) < (1 - _BLANK) * len(order):
        return order[:0]
    clipped = np.mean(greys[varied] == 0, axis=(1, 2)) > _CLIPPED
    varied = varied[np.argsort(clipped, kind="stable")]
    flattest = varied[: max(round(_FLAT * len(varied)), _FEWEST)]
    return flattest[:: len(flattest) // _MOST + 1]
