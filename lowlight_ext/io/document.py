"""What readers hand to writers: images with their metadata, whatever the format."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from lowlight_ext.image.axes import ChannelAxis, Grid, Layout, Sink, Source, find_layout

MOST_VALUES = 2**38
LARGEST_CHUNK = 2**30  # In bytes, of what a file makes a reader decode at once.
RECORD_KEY = "lowlight-ext"

Record = dict[str, Any]
Kind = Literal["picture", "tiff", "imagej", "ome-tiff", "ome-zarr"]


class Step(NamedTuple):
    """The distance between neighbours along an axis. Units are symbols, such as µm and s."""

    size: float
    unit: str | None = None


@dataclass(frozen=True)
class Series:
    """One image or stack."""

    pixels: Source
    axes: str
    """A letter for each: T, Z, C, Y, X, S for the samples of a pixel, and Q for unknown."""
    colour: bool = False
    alpha: bool = False
    name: str | None = None
    steps: dict[str, Step] = field(default_factory=dict)
    origin: dict[str, float] = field(default_factory=dict)
    channel_names: tuple[str, ...] = ()
    profile: bytes | None = None
    exif: bytes | None = None
    orientation: int = 1
    """TIFF's code for how to turn the pixels for display."""
    chunks: tuple[int, ...] | None = None
    """The shape of what is decoded at once, if pixels are decoded on demand."""
    record: Record | None = None

    def __post_init__(self) -> None:
        shape = self.pixels.shape
        if math.prod(shape) > MOST_VALUES:
            raise ValueError(f"its shape {shape} is past the limit of {MOST_VALUES:,} values")
        if self.chunks and math.prod(self.chunks) * self.pixels.dtype.itemsize > LARGEST_CHUNK:
            raise ValueError(f"its chunks of shape {self.chunks} are past the limit of 1 GiB each")

    def size(self, letter: str) -> int:
        return self.pixels.shape[self.axes.index(letter)] if letter in self.axes else 1

    def with_axes(self, axes: str | None, channel_axis: ChannelAxis) -> tuple["Series", Layout]:
        """Settle the axes, from the user's word or else the file's."""
        series = self if axes is None else self._renamed(axes.upper())
        letters, shape = series.axes, tuple(self.pixels.shape)
        named = next((letters.index(letter) for letter in "SC" if letter in letters), None)
        unsure = not {"Y", "X"} <= set(letters) or (named is None and "Q" in letters and not axes)
        if unsure or isinstance(channel_axis, int):
            return series._guessed(channel_axis, named)
        z, time = (letters.index(letter) if letter in letters else None for letter in "ZT")
        layout = Layout(shape, letters.index("Y"), letters.index("X"), z=z, time=time)
        if channel_axis is None:
            return series, replace(layout, positions=() if named is None else (named,))
        return series, replace(layout, channel=named, colour=series.colour, alpha=series.alpha)

    def _renamed(self, axes: str) -> "Series":
        shape = self.pixels.shape
        once = all(axes.count(letter) == 1 for letter in {*axes, "Y", "X"} - {"Q"})
        if len(axes) != len(shape) or not once or not set(axes) <= set("TZCYXSQ"):
            raise ValueError(
                f"--axes {axes} does not fit shape {shape}: pass one letter for each axis, of T, "
                "Z, C (separate channels), S (RGB), Q (any other), Y and X"
            )
        samples = shape[axes.index("S")] if "S" in axes else 1
        names = self.channel_names if "C" in axes and axes.find("C") == self.axes.find("C") else ()
        colour, alpha = samples in (3, 4), samples in (2, 4)
        return replace(self, axes=axes, colour=colour, alpha=alpha, channel_names=names)

    def _guessed(self, channel_axis: ChannelAxis, named: int | None) -> tuple["Series", Layout]:
        try:
            layout = find_layout(self.pixels, channel_axis, model_named=channel_axis != "auto")
        except ValueError as error:
            if channel_axis != "auto":
                raise
            example = "CYX".rjust(len(self.axes), "T" if len(self.axes) == 4 else "Q")
            raise ValueError(
                f"it does not say which axes of its shape {self.pixels.shape} are channels: pass "
                f"--axes (axes= in Python), such as {example} or {example.replace('C', 'Z')}"
            ) from error
        if named is not None and layout.channel == named:
            return self.with_axes(None, "auto")
        roles = {layout.y: "Y", layout.x: "X", layout.channel: "S" if layout.colour else "C"}
        kept = (letter if letter in "TZ" else "Q" for letter in self.axes)
        letters = "".join(roles.get(axis, letter) for axis, letter in enumerate(kept))
        return self.with_axes(letters, "auto")


@dataclass(frozen=True)
class Document:
    kind: Kind
    series: list[Series]
    native: Any = None
    """The rest of the metadata, which only a writer of the same kind can keep."""


@dataclass(frozen=True)
class Output:
    """The pixels that a writer is to store for a series, which are made as it asks for them."""

    series: Series
    dtype: np.dtype[Any]
    grid: Grid
    """The tiles in which `fill` writes."""
    record: Record
    fill: Callable[[Sink], Record]
    """Writes every pixel, and returns the record with the share that was clipped."""
    rescaled: bool = True
    """Whether display ranges and value calibrations of the source no longer hold."""


def with_letters(axes: str, allowed: str, format_name: str) -> str:
    """Give unknown axes the letters that are left, for a format that has to name each."""
    free = [letter for letter in "ZT" if letter not in axes]
    letters = [
        letter if letter in allowed or not free else free.pop(0) for letter in reversed(axes)
    ]
    if not set(letters) <= set(allowed):
        raise ValueError(f"{format_name} cannot hold axes {axes}: write a plain .tif instead")
    return "".join(reversed(letters))
