"""Photos of 8 or 12 bits that are stored in 16."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowlight_ext.image.ranges import cast

_SAMPLED_VALUES = 2**16


def unused_depth(sample: NDArray[Any], largest: float, white: float) -> float:
    """Return the factor by which a photo's values fall short of `white` for that reason, or 1."""
    top = largest / white * 65535
    if not 0 < top <= 4095:
        return 1.0
    levels = sample[np.isfinite(sample)] / white * 255
    # A very dark 8-bit photo is as low, but keeps its coarse steps in any dtype.
    if (abs(levels - levels.round()) < 0.01).all():
        return 1.0
    return 65535 / (255 if top <= 255 else 4095)


def at_full_depth(pixels: NDArray[Any]) -> NDArray[Any]:
    """Return a photo whose white is that of its dtype, as `enhance` takes it."""
    if pixels.dtype != np.uint16:
        return pixels
    sample = pixels.flat[:: pixels.size // _SAMPLED_VALUES | 1]
    factor = unused_depth(sample, float(pixels.max()), 65535)
    return pixels if factor == 1 else cast(pixels * np.float32(factor), pixels.dtype)
