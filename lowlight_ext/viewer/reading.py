"""Opens a file as lazy layers, one for each channel."""

import uuid
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import NDArray

from lowlight_ext.formats.colour import as_shown
from lowlight_ext.formats.dispatch import OpenFile
from lowlight_ext.formats.document import RECORD_KEY, Colour, Series, Step
from lowlight_ext.image.axes import Index, Source
from lowlight_ext.image.ranges import dtype_white
from lowlight_ext.image.storage import block_shape, chunks_of
from lowlight_ext.runs.channels import channel_of
from lowlight_ext.viewer.constants import CHANNEL_KEY
from lowlight_ext.viewer.records import record_of_channel

LayerData = tuple[Any, dict[str, Any]]
_CHUNK_SIDE = 2048
_LARGEST_TEXTURE = 8192
_COLORMAPS: dict[Colour, str] = {
    (0, 255, 0): "green",
    (255, 0, 255): "magenta",
    (0, 255, 255): "cyan",
    (255, 255, 0): "yellow",
    (255, 0, 0): "red",
    (0, 0, 255): "blue",
    (255, 255, 255): "gray",
}


def _lazy(file: OpenFile, pixels: Source, axes: str) -> da.Array:
    """The file stays open for as long as any of its layers' pixels are alive."""

    def read(block_info: Any = None, _: object = file) -> NDArray[Any]:
        index: Index = tuple(slice(*span) for span in block_info[None]["array-location"])
        return np.asarray(pixels[index], meta.dtype)

    sides = tuple(_CHUNK_SIDE if letter in "YXS" else 1 for letter in axes)
    if stored := chunks_of(pixels):
        sides = block_shape(stored, list(map(min, sides, pixels.shape)), pixels.dtype.itemsize)
    chunks = da.core.normalize_chunks(sides, pixels.shape)
    meta = np.empty((0,) * len(axes), pixels.dtype.newbyteorder("="))
    return da.map_blocks(read, chunks=chunks, meta=meta, name=f"read-{uuid.uuid4().hex}")


def read_layers(path: Path) -> list[LayerData]:
    """Return the pixels and napari's attributes of each channel of each series."""
    file, stem = OpenFile(path), path.name.partition(".ome.")[0].removesuffix(path.suffix)
    layers: list[LayerData] = []
    for number, series in enumerate(file.document.series, start=1):
        name = f"{stem} {series.name or number}" if len(file.document.series) > 1 else stem
        layers += _channels(file, path, _with_planes(as_shown(series)), name)
    return layers


def _with_planes(series: Series) -> Series:
    """Axes that a file leaves open become plain sliders, which the widget then asks about."""
    if not {"Y", "X"} <= set(series.axes):
        series = replace(series, axes="YX".rjust(len(series.axes), "Q"))
    if "S" in series.axes and not series.colour and "C" not in series.axes:
        series = replace(series, axes=series.axes.replace("S", "C"))
    return series


def _channels(file: OpenFile, path: Path, series: Series, name: str) -> Iterator[LayerData]:
    order = sorted(range(len(series.axes)), key=lambda axis: "CYXS".find(series.axes[axis]))
    letters = [series.axes[axis] for axis in order]
    pixels, count = _lazy(file, series.pixels, series.axes).transpose(order), series.size("C")
    shown = [letter for letter in letters if letter != "C" and (letter != "S" or not series.colour)]
    steps = [series.steps.get(letter, Step(1.0)) for letter in shown]
    for number in range(count):
        stated = [*series.channel_names, *[""] * count][number]
        channel = (
            channel_of(path, series, None) if count == 1 else stated or f"channel {number + 1}"
        )
        record = record_of_channel(series.record, number, count)
        attributes: dict[str, Any] = {
            "name": f"{name} {channel}" if count > 1 else name,
            "rgb": series.colour,
            "scale": [step.size for step in steps],
            "translate": [series.origin.get(letter, 0.0) for letter in shown],
            "units": [step.unit or "pixel" for step in steps],
            "axis_labels": [
                str(n - len(shown)) if a in "QS" else a.lower() for n, a in enumerate(shown)
            ],
            "metadata": {
                key: value for key, value in ((CHANNEL_KEY, channel), (RECORD_KEY, record)) if value
            },
        }
        colour = [*series.channel_colours, *[None] * count][number]
        if not series.colour and (colour or count > 1):
            colour = colour or [*_COLORMAPS][number % len(_COLORMAPS)]
            attributes["colormap"] = _COLORMAPS.get(colour, "#{:02x}{:02x}{:02x}".format(*colour))
            attributes["blending"] = "additive"
        if record and not record.get("options", {}).get("preserve_range"):
            attributes["contrast_limits"] = (0, dtype_white(pixels.dtype))
        own = pixels[(slice(None),) * letters.index("C") + (number,)] if "C" in letters else pixels
        levels = _levels(own, shown.index("Y"))
        yield (levels if len(levels) > 1 else own), attributes | {"multiscale": len(levels) > 1}


def _levels(pixels: da.Array, y: int) -> list[da.Array]:
    """A plane that no graphics card can hold is shown through every second pixel, and so on."""
    levels = [pixels]
    if max(pixels.shape[y : y + 2]) > _LARGEST_TEXTURE:
        while max(levels[-1].shape[y : y + 2]) > _CHUNK_SIDE:
            levels.append(levels[-1][(slice(None),) * y + (slice(None, None, 2),) * 2])
    return levels
