"""Photos of 8 or 12 bits that are stored in 16."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowlight_ext.image.ranges import cast
from lowlight_ext.numeric import Value, may_hold, most, where

_SAMPLED_VALUES = 2**16
_BEYOND = 1.2  # So many times the top of a depth are certainly of the next.


def is_coarse(sample: Value, white: float) -> Value:
    """Return whether a photo has the steps of 8 bits, which it keeps in any dtype."""
    with np.errstate(over="ignore", invalid="ignore"):
        levels = sample / white * 255
        counted = (levels != 0) & (abs(sample) < np.inf)
        return 2 * (counted & (abs(levels - levels.round()) < 0.01)).sum() >= counted.sum()


def unused_depth(sample: Value, largest: Value, white: float) -> Value:
    """Return the factor by which a photo's values fall short of `white` for that reason, or 1.

    Just above each depth it falls smoothly to the next one's, and never so that a pixel clips.
    """
    top = largest / white * 65535
    if not may_hold(short := (top > 0) & (top < _BEYOND * 4095)):
        return 1.0
    of_eight = top < _BEYOND * 255
    depth, deeper = where(of_eight, 255.0, 4095.0), where(of_eight, 4095.0, 65535.0)
    share = most(top / depth - 1, 0) / (_BEYOND - 1)
    factor = 65535 / most(depth * (deeper / depth) ** share**2, top)
    return where(short & ~is_coarse(sample, white), factor, 1.0)


def at_full_depth(pixels: NDArray[Any]) -> NDArray[Any]:
    """Return a photo whose white is that of its dtype, as `enhance` takes it."""
    if pixels.dtype != np.uint16:
        return pixels
    sample = pixels.flat[:: pixels.size // _SAMPLED_VALUES | 1]
    factor = unused_depth(sample, float(pixels.max()), 65535)
    return pixels if factor == 1 else cast(pixels * np.float32(factor), pixels.dtype)
