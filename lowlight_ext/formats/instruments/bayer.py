"""The raw frames of colour cameras, in which neighbouring pixels lie behind different filters.

A denoiser would take that pattern for noise and erase the colour, so each of its phases becomes a
channel.
"""

import math
import re
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowlight_ext.formats.document import PRIMARIES, Series
from lowlight_ext.formats.views import OnDemand
from lowlight_ext.image.axes import Index

_COLOURS = dict(zip("RGB", PRIMARIES, strict=True))


def pattern(letters: str) -> NDArray[np.str_] | None:
    """Return the square of filters that is spelt as RGGB, or with the 36 letters of X-Trans."""
    if not re.fullmatch(r"[RGBCMYW?]{4}|[RGB]{36}", letters):
        return None
    return np.array(list(letters)).reshape(math.isqrt(len(letters)), -1)


def as_channels(mosaic: Series, filters: NDArray[np.str_]) -> Series:
    """Where the pattern is cut at the edge, a phase that ends early repeats its last pixel."""
    side, source = len(filters), mosaic.pixels
    *outer, height, width = source.shape
    # By colour, so that cameras with other patterns have the same channels.
    phases = sorted(np.ndindex(side, side), key=lambda phase: "RGBCMYW?".index(str(filters[phase])))

    def places(span: slice, phase: int, size: int) -> NDArray[np.intp]:
        return (
            np.minimum(np.arange(span.start, span.stop), (size - 1 - phase) // side) * side + phase
        )

    def read(index: Index) -> NDArray[Any]:
        *planes, channels, rows, columns = index
        top, left = (max(span.start - 1, 0) * side for span in (rows, columns))
        bottom, right = min(rows.stop * side, height), min(columns.stop * side, width)
        block = source[(*planes, slice(top, bottom), slice(left, right))]
        parts = [
            block[..., places(rows, y, height)[:, None] - top, places(columns, x, width) - left]
            for y, x in phases[channels]
        ]
        return np.stack(parts, axis=-3)

    letters = [str(filters[phase]) for phase in phases]
    totals, names = Counter(letters), []
    for at, letter in enumerate(letters):
        number = letters[: at + 1].count(letter) if totals[letter] > 1 else ""
        names.append(f"{letter}{number}".replace("?", "phase "))
    shape = (*outer, len(phases), -(-height // side), -(-width // side))
    stored = mosaic.chunks
    return replace(
        mosaic,
        pixels=OnDemand(shape, source.dtype, read),
        axes=f"{mosaic.axes[:-2]}CYX",
        channel_names=tuple(names),
        channel_colours=tuple(map(_COLOURS.get, letters)),
        chunks=stored and (*stored[:-2], len(phases), *(-(-n // side) for n in stored[-2:])),
    )
