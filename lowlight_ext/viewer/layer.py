"""Describes a viewer's layer as a file would be described."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lowlight_ext.formats import dispatch, units
from lowlight_ext.formats.document import Colour, Series, Step
from lowlight_ext.formats.views import OnDemand
from lowlight_ext.image.axes import ChannelAxis, Index, check_image, shape_of
from lowlight_ext.image.storage import chunks_of
from lowlight_ext.pipeline.choice import evidence_in
from lowlight_ext.runs.channels import channel_of, open_stem
from lowlight_ext.runs.groups import Kind, Traits
from lowlight_ext.viewer.constants import AXIS_LETTERS, CHANNEL_KEY, RECORD_KEY


class Layer:
    """`attributes` are napari's, with the "path" that the layer came from, if it has one.

    `point` is where the sliders stand, on each axis but that of RGB.
    """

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

        self._levels, self._attributes, self._point = levels, attributes, point
        shape, dtype = tuple(map(int, levels[0].shape)), np.dtype(levels[0].dtype)
        self.pixels = OnDemand(shape, dtype, read, chunks_of(levels[0]))
        check_image(self.pixels)
        self.name, metadata = str(attributes.get("name")), attributes.get("metadata", {})
        self.record, self.stated_channel = metadata.get(RECORD_KEY), metadata.get(CHANNEL_KEY, "")
        self.multiscale = bool(attributes.get("multiscale"))
        self._rgb = bool(attributes.get("rgb"))
        self._sizes = self.pixels.shape[: -1 if self._rgb else None]
        self._units = [
            units.symbol(unit) for unit in attributes.get("units") or [None] * len(self._sizes)
        ]
        stated = self._stated_letters(channel_axis)
        self.series, layout = self._as_series(stated).with_axes(None, "auto")
        # Files need a letter for each axis, but a guess must not go into a methods section.
        z, time = (stated.index(letter) if letter in stated else None for letter in "ZT")
        self.layout = replace(layout, z=z, time=time)
        short = (a for a, size in enumerate(self._sizes) if 2 <= size <= 4 and stated[a] == "Q")
        decided = channel_axis != "auto" or self.layout.channel is not None
        self.doubtful_axis = None if decided else next(short, None)
        """One that could be channels, and of which nothing says whether it is."""

    def traits(self, *, judged: bool) -> Traits:
        """Its channel is what the reader said, else what its name says, else its colormap.

        If it is to be `judged`, an RGB layer is read for whether it shows stains.
        """
        path, layout = Path(self._attributes.get("path") or f"{self.name}.tif"), self.layout
        name = self.stated_channel or channel_of(path, self.series, None)
        if layout.channels == 1:
            name = name or self._attributes.get("colormap", {}).get("name", "")
        # Layers that the user has selected together belong together whatever their sizes.
        kind = Kind(self.pixels.dtype.name, None, layout.colour, (name,) * layout.channels)
        stem = "" if self.stated_channel else open_stem(path, self.series)
        evidence = evidence_in(self.pixels, layout) if judged and layout.colour else None
        return Traits(kind, stem, evidence)

    @property
    def colour(self) -> Colour | None:
        colours = np.asarray(self._attributes.get("colormap", {}).get("colors", np.ones((1, 4))))
        red, green, blue = (round(255 * float(value)) for value in colours[-1, :3])
        return None if colours[0, :3].any() or red == green == blue else (red, green, blue)

    @property
    def contrast_limits(self) -> tuple[float, float]:
        black, white = self._attributes["contrast_limits"]
        return float(black), float(white)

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

    def _stated_letters(self, channel_axis: ChannelAxis) -> list[str]:
        """Return what the user, the labels, the units or the file say of each axis."""
        count = len(self._sizes)
        labels = self._attributes.get("axis_labels") or [""] * count
        letters = [AXIS_LETTERS.get(str(label).lower(), "Q") for label in labels]
        if count > 2 and set(letters) == {"Q"}:
            letters = self._letters_in_file() or letters
        for axis, unit in enumerate(self._units[:-2]):
            if letters[axis] == "Q" and unit:
                letters[axis] = "T" if unit in units.TIMES else "Z"
        letters = [each if letters.count(each) == 1 else "Q" for each in letters]
        if channel_axis != "auto" or count < 3 or self._rgb:
            letters = [letter.replace("C", "Q") for letter in letters]
        if isinstance(channel_axis, int):
            if self._rgb or count < 3 or not 0 <= channel_axis < count:
                raise ValueError(f"“{self.name}” cannot have channels on axis {channel_axis}")
            letters[channel_axis] = "C"
        y, x = [axis for axis, letter in enumerate(letters) if letter != "C"][-2:]
        letters[y], letters[x] = "YX"
        return letters

    def _letters_in_file(self) -> list[str] | None:
        if not (path := self._attributes.get("path")):
            return None
        # Without the file, the layer is like any other.
        with contextlib.suppress(OSError, ValueError), dispatch.opened(Path(path)) as document:
            series = document.series[0]
            if series.pixels.shape == self.pixels.shape:
                letters = series.axes[: len(self._sizes)].replace("S", "C")
                return [letter if letter in "TZCP" else "Q" for letter in letters]
        return None

    def _as_series(self, stated: list[str]) -> Series:
        letters, attributes, count = list(stated), self._attributes, len(stated)
        for axis in reversed(range(count)):
            if letters[axis] == "Q":
                letters[axis] = next((each for each in "ZT" if each not in letters), "Q")
        scale, shift = (
            attributes.get("scale", [1] * count),
            attributes.get("translate", [0] * count),
        )
        measured = [
            (letter, Step(float(size), unit), float(start))
            for letter, size, unit, start in zip(letters, scale, self._units, shift, strict=True)
            if letter in "TZYX" and (unit or size != 1 or start)
        ]
        return Series(
            self.pixels,
            "".join(letters) + "S" * self._rgb,
            colour=self._rgb,
            alpha=self._rgb and self.pixels.shape[-1] == 4,
            name=attributes.get("name"),
            steps={letter: step for letter, step, _ in measured},
            origin={letter: start for letter, _, start in measured},
        )
