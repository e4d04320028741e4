"""Turns an instrument's array of many axes into series."""

import math
from dataclasses import replace

import numpy as np

from lowlight_ext.formats.document import MOST_SERIES, Series
from lowlight_ext.formats.errors import ContentError
from lowlight_ext.formats.views import picked

_KNOWN = "TZCYXSQ"


def split(whole: Series) -> list[Series]:
    """Drop the axes of length one, and give each position along a foreign axis its own series.

    Foreign axes are positions, tiles, phases and the like. Their planes are not neighbours, and
    no OME format has an axis for them.
    """
    shape = whole.pixels.shape
    gone = [
        axis
        for axis, letter in enumerate(whole.axes)
        if letter not in _KNOWN or (shape[axis] == 1 and letter not in "YX")
    ]
    counts = [shape[axis] for axis in gone]
    if math.prod(counts) > MOST_SERIES:
        raise ContentError(f"it has more series than the limit of {MOST_SERIES:,}")
    kept = [axis for axis in range(len(shape)) if axis not in gone]
    series = []
    for position in np.ndindex(*counts):
        place = dict(zip(gone, position, strict=True))
        labels = [f"{whole.axes[axis]}{at + 1}" for axis, at in place.items() if shape[axis] > 1]
        series.append(
            replace(
                whole,
                pixels=picked(whole.pixels, place),
                axes="".join(whole.axes[axis] for axis in kept),
                name=" ".join(filter(None, [whole.name, *labels])) or None,
                chunks=whole.chunks and tuple(whole.chunks[axis] for axis in kept),
            )
        )
    return series
