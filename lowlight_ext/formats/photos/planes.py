"""Between a series and the Y×X×samples array of a picture."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowlight_ext.formats.document import Series

TRANSPOSING = (5, 6, 7, 8)


def is_picture(series: Series) -> bool:
    """Return whether a series is one grey or colour plane."""
    own = "YXS" if series.colour or series.alpha else "YX"
    sizes = zip(series.axes, series.pixels.shape, strict=True)
    return not series.lacks_planes and all(size == 1 or letter in own for letter, size in sizes)


def as_picture(pixels: NDArray[Any], series: Series) -> NDArray[Any]:
    """Arrange pixels that have the axes of `series` as Y×X×samples, upright."""
    present = [series.axes.index(letter) for letter in "YXS" if letter in series.axes]
    pixels = np.moveaxis(pixels, present, range(len(present)))
    return upright(pixels.reshape(series.size("Y"), series.size("X"), -1), series.orientation)


def upright(pixels: NDArray[Any], orientation: object) -> NDArray[Any]:
    """Turn Y×X×… pixels as an Exif or TIFF orientation says."""
    if orientation in TRANSPOSING:
        pixels = pixels.swapaxes(0, 1)
    return np.ascontiguousarray(mirrored(pixels, orientation))


def mirrored(pixels: NDArray[Any], orientation: object) -> NDArray[Any]:
    rows, columns = orientation in (3, 4, 7, 8), orientation in (2, 3, 6, 7)
    return pixels[:: -1 if rows else 1, :: -1 if columns else 1]
