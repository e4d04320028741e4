"""ImageJ's metadata in a TIFF."""

import json
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import tifffile

from lowlight_ext.formats import units
from lowlight_ext.formats.document import (
    PRIMARIES,
    RECORD_KEY,
    Colour,
    Document,
    Output,
    Record,
    Series,
    Step,
)
from lowlight_ext.formats.errors import ContentError
from lowlight_ext.formats.tiff.tags import COLOUR_MAP
from lowlight_ext.image.ranges import dtype_white

ORDER = "TZCYXS"
_COUNTS = ("images", "channels", "slices", "frames")
_LAYOUT = {"ImageJ", *_COUNTS, "hyperstack"}
_OF_OLD_VALUES = {"min", "max", "Ranges", "vunit", "cf", *(f"c{power}" for power in range(10))}
_RECORD_LINE = f"{RECORD_KEY} = "
# Its last release for Python 3.11 does not.
_TIFFFILE_ESCAPES = tifffile.imagej_description((1, 1), unit="µm").isascii()


class Native(NamedTuple):
    metadata: dict[str, Any]
    axes: str
    dtype: np.dtype[Any]
    colormap: Any
    inverting: bool


def is_composite(page: tifffile.TiffPage) -> bool:
    """ImageJ may store three channels as it would the samples of RGB, which has only 8 bits."""
    metadata = page.parent.imagej_metadata or {}
    are_stains = page.bitspersample != 8 or metadata.get("mode") == "composite"
    return are_stains and 1 < page.samplesperpixel == metadata.get("channels")


def check_planes(file: tifffile.TiffFile, stored: tifffile.TiffPageSeries) -> None:
    """tifffile follows the description, and would drop pages or read other bytes as pixels."""
    metadata, page, pages = file.imagej_metadata or {}, file.pages.first, len(file.pages)
    planes = stored.size // page.size
    # Past 4 GB, ImageJ lists only the first page.
    has_them = stored.kind == "imagej" and (pages == planes or stored.is_truncated)
    if not has_them or metadata.get("images", planes) not in (
        planes,
        planes * page.samplesperpixel,
    ):
        counts = (f"{key}={metadata[key]}" for key in _COUNTS if key in metadata)
        raise ContentError(
            f"it is cut short or damaged: its ImageJ description ({', '.join(counts)}) does not "
            f"fit its {pages} page{'s' * (pages > 1)}"
        )


def describe(file: tifffile.TiffFile, series: Series) -> Document:
    metadata = dict(file.imagej_metadata or {})
    unit = metadata.get("unit")
    steps = dict(series.steps)
    if unit is not None:
        sizes = {axis: step.size for axis, step in steps.items()} | {
            "Z": metadata.get("spacing", 1)
        }
        steps = {
            axis: Step(
                float(sizes.get(axis, 1)), units.symbol(metadata.get(f"{axis.lower()}unit", unit))
            )
            for axis in "XYZ"
        }
    if metadata.get("finterval"):
        steps["T"] = Step(float(metadata["finterval"]), units.symbol(metadata.get("tunit", "s")))
    origin = {
        axis: -float(metadata[key]) * steps.get(axis, Step(1)).size
        for axis in "XYZ"
        if (key := f"{axis.lower()}origin") in metadata
    }
    labels = metadata.get("Labels", ())
    labels = [labels] if isinstance(labels, str) else labels
    channels = series.size("C")
    named = "C" in series.axes and len(labels) >= channels
    lines = str(metadata.get("Info", "")).splitlines()
    records = [line.removeprefix(_RECORD_LINE) for line in lines if line.startswith(_RECORD_LINE)]
    page = file.pages.first
    colormap = page.colormap if getattr(page.colormap, "shape", None) == (3, 256) else None
    tables = metadata.get("LUTs", () if colormap is None else [colormap >> 8])
    if isinstance(tables, np.ndarray):  # tifffile unwraps a single one, and does not wrap it again.
        tables = metadata["LUTs"] = [tables]
    series = replace(
        series,
        channel_colours=tuple(map(_colour, tables)) or (PRIMARIES if is_composite(page) else ()),
        steps=steps,
        origin=origin,
        channel_names=tuple(label.partition("\n")[0] for label in labels[:channels])
        if named
        else (),
        record=json.loads(records[-1]) if records else None,
    )
    inverting = page.photometric == tifffile.PHOTOMETRIC.MINISWHITE
    native = Native(metadata, series.axes, series.pixels.dtype, colormap, inverting)
    return Document("imagej", [series], native)


def can_hold(output: Output) -> bool:
    series = output.series
    if "S" in series.axes:
        return output.dtype == "uint8" and series.colour
    return output.dtype in ("uint8", "uint16", "int16", "float32")


def page_options(
    options: dict[str, Any], native: Native, output: Output, axes: str, record: Record
) -> dict[str, Any]:
    """Add the source's metadata and lookup table to the options of a plain page."""
    options = options | {"metadata": _metadata(native, output, record) | {"axes": axes}}
    if "S" in axes:
        return options
    if native.inverting:
        options["photometric"] = "miniswhite"
    if native.colormap is not None and output.dtype == np.uint8:
        options |= {"colormap": native.colormap, "photometric": "palette"}
    elif native.colormap is not None:
        options["extratags"].append((COLOUR_MAP, "H", 768, native.colormap.ravel().tolist(), False))
    return options


def _colour(table: Any) -> Colour:
    red, green, blue = map(int, table[:, -1])
    return red, green, blue


def _shift(dtype: np.dtype[Any]) -> int:
    """ImageJ holds signed 16-bit pixels, and so their display range, as unsigned ones."""
    return 32768 if dtype == np.int16 else 0


def _escaped(value: Any) -> Any:
    """The description has to be ASCII, in which ImageJ reads Java's escapes."""
    if _TIFFFILE_ESCAPES or not isinstance(value, str):
        return value
    return "".join(c if " " <= c <= "~" else f"\\u{min(ord(c), 0xFFFD):04X}" for c in value)


def _metadata(native: Native, output: Output, record: Record) -> dict[str, Any]:
    """Return the source's metadata, with the record added and display ranges that fit."""
    dropped = _LAYOUT | (_OF_OLD_VALUES if output.rescaled else set())
    if output.series.axes != native.axes:
        dropped |= {"LUTs", "Ranges", "mode"}
    kept = {
        key: value if key in ("Info", "Labels") else _escaped(value)
        for key, value in native.metadata.items()
        if key not in dropped and key.isascii()
    }
    # tifffile parses a single label into a form that it does not write.
    if isinstance(kept.get("Labels"), str):
        kept["Labels"] = [kept["Labels"]]
    shift = _shift(output.dtype)
    if output.rescaled and "S" not in output.series.axes:
        black, white = float(shift), shift + dtype_white(output.dtype)
        kept |= {"min": black, "max": white}
        if "C" in output.series.axes:
            kept["Ranges"] = (black, white) * output.series.size("C")
    elif shift := shift - _shift(native.dtype):
        for key in kept.keys() & {"min", "max", "Ranges"}:
            kept[key] = np.add(kept[key], shift).tolist()
    line = f"{_RECORD_LINE}{json.dumps(record)}"
    return kept | {"Info": "\n".join([*str(kept.get("Info", "")).splitlines(), line])}
