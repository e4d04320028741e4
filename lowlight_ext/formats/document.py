"""What readers hand to writers: images with their metadata, whatever the format."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from lowlight_ext.formats.errors import ContentError
from lowlight_ext.formats.quiet import warn
from lowlight_ext.formats.xmp import is_panorama
from lowlight_ext.image.axes import (
    ChannelAxis,
    Grid,
    Layout,
    Sink,
    Source,
    axis_named,
    checked_letters,
    find_layout,
    named_layout,
)
from lowlight_ext.image.colour_space import ColourSpace

MOST_VALUES = 2**38
MOST_SERIES = 100_000
LARGEST_CHUNK = 2**30  # In bytes, of what a file makes a reader decode at once.
RECORD_KEY = "lowlight-ext"
WORK_KEY = "work"  # In a stored record: digests of the input and the settings, for resuming.

Record = dict[str, Any]
Work = dict[str, str]
Kind = Literal["picture", "tiff", "imagej", "ome-tiff", "ome-zarr", "instrument", "video"]
Colour = tuple[int, int, int]
"""Red, green and blue, from 0 to 255."""
PRIMARIES: tuple[Colour, ...] = ((255, 0, 0), (0, 255, 0), (0, 0, 255))


class Step(NamedTuple):
    """The distance between neighbours along an axis. Units are symbols, such as µm and s."""

    size: float
    unit: str | None = None


@dataclass(frozen=True)
class Series:
    """One image or stack."""

    pixels: Source
    axes: str
    """A letter for each: T, Z, C, Y, X, S for a pixel's samples, P for unrelated images, or Q."""
    colour: bool = False
    alpha: bool = False
    name: str | None = None
    steps: dict[str, Step] = field(default_factory=dict)
    origin: dict[str, float] = field(default_factory=dict)
    times: tuple[float, ...] = ()
    """The second at which each position along T was taken, from any start."""
    channel_names: tuple[str, ...] = ()
    channel_colours: tuple[Colour | None, ...] = ()
    """Like the names, these may be fewer than the channels."""
    description: str | None = None
    bits: int | None = None
    """The depth that the file states."""
    no_data: float | None = None
    """The value that stood where `pixels` has NaN or a mask."""
    coarser: tuple[tuple[int, int], ...] = ()
    """The height and width of each further level of a pyramid."""
    profile: bytes | None = None
    space: ColourSpace | None = None
    """What the profile means, if the samples are a photo's and are not sRGB."""
    exif: bytes | None = None
    xmp: bytes | None = None
    orientation: int = 1
    """TIFF's code for how to turn the pixels for display."""
    chunks: tuple[int, ...] | None = None
    """The shape of what is decoded at once, if pixels are decoded on demand."""
    record: Record | None = None

    def __post_init__(self) -> None:
        shape = self.pixels.shape
        if len(self.axes) != len(shape):
            raise ContentError(f"its axes '{self.axes}' do not fit its shape {shape}")
        if math.prod(shape) > MOST_VALUES:
            raise ContentError(f"its shape {shape} is past the limit of {MOST_VALUES:,} values")
        if self.chunks and math.prod(self.chunks) * self.pixels.dtype.itemsize > LARGEST_CHUNK:
            raise ContentError(
                f"its chunks of shape {self.chunks} are past the limit of 1 GiB each"
            )

    @property
    def lacks_planes(self) -> bool:
        """Whether the file names all its axes, and Y and X are not both among them."""
        return "Q" not in self.axes and not {"Y", "X"} <= set(self.axes)

    def size(self, letter: str) -> int:
        return self.pixels.shape[self.axes.index(letter)] if letter in self.axes else 1

    def with_axes(self, axes: str | None, channel_axis: ChannelAxis) -> tuple["Series", Layout]:
        """Settle the axes, from the user's word or else the file's."""
        series = self if axes is None else self._renamed(axes)
        if series.lacks_planes:
            raise ValueError(
                f"it has the axes {series.axes} and so no image with Y and X, as in a line scan: "
                "to treat two of them as one all the same, pass --axes"
            )
        letters, shape = series.axes, tuple(self.pixels.shape)
        channel_axis = axis_named("channel_axis", channel_axis, letters)
        named = next((letters.index(letter) for letter in "SC" if letter in letters), None)
        unsure = not {"Y", "X"} <= set(letters) or (named is None and "Q" in letters and not axes)
        if unsure or isinstance(channel_axis, int):
            return series._guessed(channel_axis, named)
        layout = named_layout(shape, letters, channel_axis)
        if channel_axis is None:
            return series, layout
        layout = replace(layout, colour=series.colour, alpha=series.alpha)
        fits = series.space and series.space.channels == layout.channels
        return series, replace(
            layout, space=series.space if fits else None, panorama=is_panorama(series.xmp)
        )

    def _renamed(self, axes: str) -> "Series":
        shape = self.pixels.shape
        axes = checked_letters("--axes", axes, shape)
        samples = shape[axes.index("S")] if "S" in axes else 1
        series = replace(self, axes=axes, colour=samples in (3, 4), alpha=samples in (2, 4))
        if axes.find("C") != self.axes.find("C"):
            series = replace(series, channel_names=(), channel_colours=())
        same_planes = all(axes.find(letter) == self.axes.find(letter) for letter in "YX")
        return series if same_planes else replace(series, coarser=())

    def _guessed(self, channel_axis: ChannelAxis, named: int | None) -> tuple["Series", Layout]:
        try:
            layout = find_layout(self.pixels, channel_axis, model_named=channel_axis != "auto")
        except ValueError as error:
            if channel_axis != "auto":
                raise
            example = "CYX".rjust(len(self.axes), "T" if len(self.axes) == 4 else "Q")
            raise ValueError(
                f"it does not say which axes of its shape {self.pixels.shape} are channels: pass "
                f"--axes (axes= in Python), such as {example} or {example.replace('C', 'Z')}, "
                "or with S for the colours of RGB"
            ) from error
        if named is not None and layout.channel == named:
            return self.with_axes(None, "auto")
        roles = {layout.y: "Y", layout.x: "X", layout.channel: "S" if layout.colour else "C"}
        kept = (letter if letter in "TZP" else "Q" for letter in self.axes)
        letters = "".join(roles.get(axis, letter) for axis, letter in enumerate(kept))
        return self.with_axes(letters, "auto")


@dataclass(frozen=True)
class Document:
    kind: Kind
    series: list[Series]
    native: Any = None
    """The rest of the metadata, which only a writer of the same kind can keep."""
    members: tuple[Path, ...] = ()
    """All the files of a set, if its planes lie in several."""
    left_out: tuple[str, ...] = ()
    """What else the file holds that a user would miss."""
    from_camera: bool = False
    """Whether its format says so, as Exif would."""

    def tint(self, output: "Output") -> Colour | None:
        """Return the colour in which a palette showed the values, if the result can have one."""
        series = output.series
        had_palette = self.kind in ("picture", "tiff") and len(series.channel_colours) == 1
        return series.channel_colours[0] if had_palette and output.dtype == np.uint8 else None


@dataclass(frozen=True)
class Output:
    """The pixels that a writer is to store for a series, which are made as it asks for them."""

    series: Series
    dtype: np.dtype[Any]
    grid: Grid
    """The tiles in which `fill` writes."""
    fill: Callable[[Sink], Record]
    """Writes every pixel, and returns the record with the share that was clipped."""
    rescaled: bool = True
    """Whether display ranges and value calibrations of the source no longer hold."""
    note: Callable[[str], None] = warn
    """Is told what the format has no room for."""
    planned: Callable[[], Record] = dict
    """Gives the record as far as it is known before `fill`, for a header that cannot wait."""


def parse_record(text: object) -> Record | None:
    """Return the record in a field of text, which other programs may have filled too."""
    text = text.encode(errors="replace") if isinstance(text, str) else text
    is_record = isinstance(text, bytes) and text.startswith(b'{"format_version"')
    return json.loads(text) if is_record and isinstance(text, bytes) else None


def with_letters(axes: str, allowed: str, format_name: str) -> str:
    """Give unknown axes the letters that are left, for a format that has to name each."""
    free = [letter for letter in "ZT" if letter not in axes]
    unnamed = set("PQ") - set(allowed)
    letters = [free.pop(0) if letter in unnamed and free else letter for letter in reversed(axes)]
    if not set(letters) <= set(allowed):
        raise ValueError(f"{format_name} cannot hold axes {axes}: write a plain .tif instead")
    return "".join(reversed(letters))
