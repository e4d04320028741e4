"""Describes a layer as a file would be described."""

from collections.abc import Mapping
from typing import Any

from lowlight_ext.image.axes import ChannelAxis, Layout, Source, check_image
from lowlight_ext.io import units
from lowlight_ext.io.document import Series, Step

_LETTERS = {"t": "T", "time": "T", "z": "Z", "c": "C", "channel": "C", "channels": "C"}


def as_series(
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
