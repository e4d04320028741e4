"""Before/after pictures."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lowlight_ext.atomic import replacing
from lowlight_ext.image.ranges import photo_white

_LONGEST_SIDE = 1200


def save_comparison(path: Path, before: NDArray[Any], after: NDArray[Any]) -> None:
    """Save two grey or RGB images side by side, each against the white of its own dtype."""
    halves = []
    for pixels in (before, after):
        shown = (pixels / photo_white(pixels.dtype, pixels.view)).clip(0, 1) * 255
        half = Image.fromarray(shown.round().astype(np.uint8))
        half.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        halves.append(np.asarray(half))
    with replacing(path) as partial:
        Image.fromarray(np.hstack(halves)).save(partial)
