"""ImageJ's metadata in a TIFF."""

import json
from dataclasses import replace
from typing import Any, NamedTuple

import tifffile

from lowlight_ext.image.ranges import dtype_white
from lowlight_ext.io import units
from lowlight_ext.io.document import RECORD_KEY, Document, Output, Record, Series, Step

ORDER = "TZCYXS"
_LAYOUT = {"ImageJ", "images", "channels", "slices", "frames", "hyperstack"}
_OF_OLD_VALUES = {"min", "max", "Ranges", "vunit", "cf", *(f"c{power}" for power in range(10))}
_RECORD_LINE = f"{RECORD_KEY} = "


class Native(NamedTuple):
    metadata: dict[str, Any]
    axes: str
    colormap: Any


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
    series = replace(
        series,
        steps=steps,
        origin=origin,
        channel_names=tuple(label.partition("\n")[0] for label in labels[:channels])
        if named
        else (),
        record=json.loads(records[-1]) if records else None,
    )
    return Document("imagej", [series], Native(metadata, series.axes, file.pages.first.colormap))


def can_hold(output: Output) -> bool:
    series = output.series
    if "S" in series.axes:
        return output.dtype == "uint8" and series.colour
    return output.dtype in ("uint8", "uint16", "int16", "float32")


def metadata(native: Native, output: Output, record: Record, padding: int = 0) -> dict[str, Any]:
    """Return the source's metadata, with the record added and display ranges that fit."""
    dropped = _LAYOUT | (_OF_OLD_VALUES if output.rescaled else set())
    if output.series.axes != native.axes:
        dropped |= {"LUTs", "Ranges", "mode"}
    kept = {key: value for key, value in native.metadata.items() if key not in dropped}
    # tifffile parses a single label into a form that it does not write.
    if isinstance(kept.get("Labels"), str):
        kept["Labels"] = [kept["Labels"]]
    if output.rescaled and "S" not in output.series.axes:
        white = dtype_white(output.dtype)
        kept |= {"min": 0.0, "max": white}
        if "C" in output.series.axes:
            kept["Ranges"] = (0.0, white) * output.series.size("C")
    line = f"{_RECORD_LINE}{json.dumps(record)}{' ' * padding}"
    return kept | {"Info": "\n".join([*str(kept.get("Info", "")).splitlines(), line])}
