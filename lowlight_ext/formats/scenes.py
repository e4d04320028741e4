"""Turns an instrument's array of many axes into series."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lowlight_ext.formats import units
from lowlight_ext.formats.document import MOST_SERIES, Series
from lowlight_ext.formats.errors import ContentError
from lowlight_ext.formats.views import picked

_KNOWN = "TZCYXSQ"


def split(whole: Series, seconds: ArrayLike | None = None) -> list[Series]:
    """Drop the axes of length one, and give each position along a foreign axis its own series.

    Foreign axes are positions, tiles, phases and the like. Their planes are not neighbours, and
    no OME format has an axis for them. `seconds` has a time stamp for each position along the
    first few axes.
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
                whole if seconds is None else timed(whole, _along_time(seconds, whole.axes, place)),
                pixels=picked(whole.pixels, place),
                axes="".join(whole.axes[axis] for axis in kept),
                name=" ".join(filter(None, [whole.name, *labels])) or None,
                chunks=whole.chunks and tuple(whole.chunks[axis] for axis in kept),
            )
        )
    return series


def timed(series: Series, seconds: ArrayLike) -> Series:
    """Add time stamps, if there is one for each time point and they rise.

    Their usual distance replaces the interval that was asked for, which a slow run does not keep.
    """
    stamps = np.asarray(seconds, float).ravel()
    gaps = np.diff(stamps)
    if not 1 < len(stamps) == series.size("T") or not (np.isfinite(gaps) & (gaps > 0)).all():
        return series
    steps = series.steps | units.steps("s", T=float(np.median(gaps)))
    return replace(series, steps=steps, times=tuple(stamps.tolist()))


def _along_time(seconds: ArrayLike, axes: str, place: dict[int, int]) -> NDArray[Any]:
    """Return the stamps of the first plane of each time point."""
    stamps = np.asarray(seconds)
    index = [slice(None) if axes[a] == "T" else place.get(a, 0) for a in range(stamps.ndim)]
    return stamps[tuple(index)]
