"""Puts a map's no-data value back where its pixels were missing."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowlight_ext.formats.document import Output
from lowlight_ext.image.axes import Index, Sink, Source
from lowlight_ext.image.ranges import cast


def fill_value(output: Output) -> float | None:
    """Return the source's value if the result can hold it apart from the data."""
    fill, dtype = output.series.no_data, output.dtype
    if fill is None:
        return None
    if dtype.kind == "f":
        among_the_data = output.rescaled and 0 <= fill <= 1
        return math.nan if among_the_data or abs(fill) > float(np.finfo(dtype).max) else fill
    limits = np.iinfo(dtype)
    return int(fill) if limits.min <= fill <= limits.max else limits.min


@dataclass(frozen=True)
class Refilled:
    sink: Sink
    source: Source
    fill: float
    colour_axis: int | None

    def __setitem__(self, index: Index, pixels: NDArray[Any]) -> None:
        before = self.source[index]
        missing = np.ma.getmaskarray(before) | np.isnan(np.ma.getdata(before))
        pixels = np.array(np.ma.getdata(pixels))
        fill = cast(np.array([self.fill]), pixels.dtype)[0]
        if pixels.dtype.kind != "f":
            # Data that has become this value would turn into holes.
            holes = pixels == fill
            if self.colour_axis is not None:
                holes &= holes.all(axis=self.colour_axis, keepdims=True)
            pixels[holes] = fill - 1 if fill == np.iinfo(pixels.dtype).max else fill + 1
        pixels[missing] = fill
        self.sink[index] = pixels
