"""Photos of 8 or 12 bits that are stored in 16."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowlight_ext.image.ranges import cast

_SAMPLED_VALUES = 2**16
_BEYOND = 1.2  # So many times the top of a depth are certainly of the next.


def is_coarse(sample: NDArray[Any], white: float) -> bool:
    """Return whether a photo has the steps of 8 bits, which it keeps in any dtype."""
    with np.errstate(over="ignore", invalid="ignore"):
        levels = sample[np.isfinite(sample) & (sample != 0)] / white * 255
        return 2 * np.count_nonzero(abs(levels - levels.round()) < 0.01) >= levels.size


def unused_depth(sample: NDArray[Any], largest: float, white: float) -> float:
    """Return the factor by which a photo's values fall short of `white` for that reason, or 1.

    Just above each depth it falls smoothly to the next one's, and never so that a pixel clips.
    """
    top = largest / white * 65535
    if not 0 < top < _BEYOND * 4095 or is_coarse(sample, white):
        return 1.0
    depth, deeper = (255, 4095) if top < _BEYOND * 255 else (4095, 65535)
    share = max(top / depth - 1, 0) / (_BEYOND - 1)
    return 65535 / max(depth * (deeper / depth) ** share**2, top)


def at_full_depth(pixels: NDArray[Any]) -> NDArray[Any]:
    """Return a photo whose white is that of its dtype, as `enhance` takes it."""
    if pixels.dtype != np.uint16:
        return pixels
    sample = pixels.flat[:: pixels.size // _SAMPLED_VALUES | 1]
    factor = unused_depth(sample, float(pixels.max()), 65535)
    return pixels if factor == 1 else cast(pixels * np.float32(factor), pixels.dtype)
