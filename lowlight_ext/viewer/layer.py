"""Describes a layer as a file would be described."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lowlight_ext.image.axes import ChannelAxis, Index, Layout, Source, check_image, shape_of
from lowlight_ext.io import arrays, units
from lowlight_ext.io.document import RECORD_KEY, Series, Step
from lowlight_ext.io.views import OnDemand

_LETTERS = {"t": "T", "time": "T", "z": "Z", "c": "C", "channel": "C", "channels": "C"}


class Layer:
    """`attributes` are napari's. `point` is where the sliders stand, on each axis but RGB's."""

    def __init__(
        self,
        levels: Sequence[Any],
        attributes: Mapping[str, Any],
        channel_axis: ChannelAxis = "auto",
        point: Sequence[int] = (),
        before_reading: Callable[[], None] = lambda: None,
    ) -> None:
        def read(index: Index) -> Any:
            before_reading()
            return levels[0][index]

        self._levels, self._point = levels, point
        self._record = attributes.get("metadata", {}).get(RECORD_KEY)
        self.pixels = OnDemand(tuple(map(int, levels[0].shape)), np.dtype(levels[0].dtype), read)
        self.series, self.layout = _as_series(self.pixels, attributes, channel_axis)

    @property
    def plane(self) -> Index:
        """The one in view, with all its channels."""
        point, planes = self._point, self.layout.plane_axes
        spans = enumerate(self.layout.whole)
        return tuple(slice(point[a], point[a] + 1) if a in planes else span for a, span in spans)

    @property
    def channel(self) -> int:
        """The one in view."""
        axis = self.layout.channel
        return self._point[axis] if axis is not None and axis < len(self._point) else 0

    def level_shapes(self, planes: Index) -> list[tuple[int, ...]]:
        layout = self.layout
        if planes == layout.whole:
            return [tuple(level.shape) for level in self._levels]
        sides = ((level.shape[layout.y], level.shape[layout.x]) for level in self._levels)
        return [shape_of(layout.at(planes, slice(0, y), slice(0, x))) for y, x in sides]

    def save(self, path: Path) -> None:
        arrays.save_ome_tiff(path, replace(self.series, record=self._record))


def _as_series(
    pixels: Source, attributes: Mapping[str, Any], channel_axis: ChannelAxis
) -> tuple[Series, Layout]:
    """A slider is a channel axis only if its label or `channel_axis` says so."""
    check_image(pixels)
    rgb = bool(attributes.get("rgb"))
    count = len(pixels.shape) - rgb
    labels = attributes.get("axis_labels") or [""] * count
    letters = [_LETTERS.get(str(label).lower(), "Q") for label in labels]
    letters = [each if letters.count(each) == 1 else "Q" for each in letters]
    if channel_axis != "auto" or count < 3:
        letters = [letter.replace("C", "Q") for letter in letters]
    if isinstance(channel_axis, int):
        if rgb or count < 3 or not 0 <= channel_axis < count:
            raise ValueError(f"this layer cannot have channels on axis {channel_axis}")
        letters[channel_axis] = "C"
    y, x = [axis for axis, letter in enumerate(letters) if letter != "C"][-2:]
    letters[y], letters[x] = "YX"

    names = attributes.get("units") or [None] * count
    symbols = [units.symbol(unit) for unit in names]
    for axis in reversed(range(count)):
        fitting = "T" if symbols[axis] in units.TIMES else "ZT" if symbols[axis] is None else "Z"
        if letters[axis] == "Q":
            letters[axis] = next((each for each in fitting if each not in letters), "Q")
    scale, shift = attributes.get("scale", [1] * count), attributes.get("translate", [0] * count)
    measured = [
        (letter, Step(float(size), unit), float(start))
        for letter, size, unit, start in zip(letters, scale, symbols, shift, strict=True)
        if letter in "TZYX" and (unit or size != 1 or start)
    ]
    series = Series(
        pixels,
        "".join(letters) + "S" * rgb,
        colour=rgb,
        alpha=rgb and pixels.shape[-1] == 4,
        name=attributes.get("name"),
        steps={letter: step for letter, step, _ in measured},
        origin={letter: start for letter, _, start in measured},
    )
    return series.with_axes(series.axes, "auto")
