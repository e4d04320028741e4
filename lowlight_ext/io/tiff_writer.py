"""Writes plain, ImageJ and OME-TIFF. Pages are not compressed, so tiles go straight into place."""

import json
import math
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tifffile

from lowlight_ext.io import imagej, ome_xml, units
from lowlight_ext.io.document import RECORD_KEY, Document, Kind, Output, Record, with_letters
from lowlight_ext.io.views import RawSink, Reordered

_CLASSIC_BYTES = 2**32 - 2**26
_ROOM = 32  # For the final record, whose clipped share may have more digits.
_ORIENTATION = 274


@dataclass(frozen=True)
class _Stored:
    """An output, and the order of its axes in the file."""

    output: Output
    order: list[int]

    @property
    def axes(self) -> str:
        return "".join(self.output.series.axes[axis] for axis in self.order)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.output.series.pixels.shape[axis] for axis in self.order)


def check(target: Path, document: Document, outputs: list[Output]) -> None:
    kind = _kind(target, document, outputs)
    for output in outputs:
        _arranged(kind, output)
        if kind == "ome-tiff" and output.dtype.name not in ome_xml.DTYPES:
            raise ValueError(f"OME-TIFF cannot hold {output.dtype} pixels: pass --dtype float32")
    folder = next(parent for parent in target.absolute().parents if parent.exists())
    if (needed := _bytes(outputs)) > (free := shutil.disk_usage(folder).free):
        raise OSError(f"the result takes {needed / 1e9:.1f} GB, but {free / 1e9:.1f} GB are free")


def write(path: Path, target: Path, document: Document, outputs: list[Output]) -> None:
    kind = _kind(path, document, outputs)
    stored = [_arranged(kind, output) for output in outputs]
    offsets = _write_empty(path, kind, document, stored)
    records = []
    with path.open("r+b") as file:
        for each, offset in zip(stored, offsets, strict=True):
            sink = RawSink(file, offset, each.shape, each.output.dtype.newbyteorder("<"))
            records.append(each.output.fill(Reordered(sink, each.order)))

    with tifffile.TiffFile(path, mode="r+") as written:
        tags = written.pages.first.tags
        if kind == "ome-tiff":
            tags["ImageDescription"].overwrite(_ome_xml(document, stored, records))
        elif kind == "imagej":
            metadata = imagej.metadata(document.native, stored[0].output, records[0])
            for code, _, _, value, _ in tifffile.imagej_metadata_tag(metadata, "<"):
                tags[code].overwrite(value)
        else:
            for series, record in zip(written.series, records, strict=True):
                tag = series.keyframe.tags["ImageDescription"]
                tag.overwrite(json.dumps(json.loads(tag.value) | {RECORD_KEY: record}))


def _kind(target: Path, document: Document, outputs: list[Output]) -> Kind:
    if target.stem.lower().endswith(".ome") or document.kind in ("ome-tiff", "ome-zarr"):
        return "ome-tiff"
    if document.kind == "imagej":
        return "imagej" if imagej.can_hold(outputs[0]) else "ome-tiff"
    return "tiff"


def _arranged(kind: Kind, output: Output) -> _Stored:
    axes = output.series.axes
    if kind != "tiff":
        axes = with_letters(axes, "TZCYXS", "ImageJ or OME-TIFF")
        output = replace(output, series=replace(output.series, axes=axes))
    interleaved = kind == "tiff" and axes.endswith("YXC") and "S" not in axes
    last = imagej.ORDER if kind == "imagej" else "YXC" if interleaved else "YXS"
    return _Stored(output, sorted(range(len(axes)), key=lambda axis: last.find(axes[axis])))


def _bytes(outputs: list[Output]) -> int:
    return sum(math.prod(each.series.pixels.shape) * each.dtype.itemsize for each in outputs)


def _ome_xml(document: Document, stored: list[_Stored], records: list[Record]) -> bytes:
    outputs, axes = [each.output for each in stored], [each.axes for each in stored]
    return ome_xml.compose(document, outputs, axes, records)


def _write_empty(path: Path, kind: Kind, document: Document, stored: list[_Stored]) -> list[int]:
    """Write all but the pixels, and return where those of each series go."""
    pages = sum(math.prod(each.shape[: each.axes.index("Y")]) for each in stored)
    large = _bytes([each.output for each in stored]) + 256 * pages > _CLASSIC_BYTES
    is_imagej, offsets = kind == "imagej", []
    with tifffile.TiffWriter(
        path, bigtiff=large and not is_imagej, byteorder="<", imagej=is_imagej, ome=False
    ) as writer:
        for index, each in enumerate(stored):
            options, output = _page_options(kind, each), each.output
            if is_imagej:
                metadata = imagej.metadata(document.native, output, output.record, _ROOM)
                # Past 4 GB, ImageJ itself lists only the first page.
                options |= {"metadata": metadata | {"axes": each.axes}, "truncate": large}
                if document.native.colormap is not None and output.dtype.kind == "u":
                    options |= {"colormap": document.native.colormap, "photometric": None}
            elif kind == "tiff":
                earlier = (document.native or [])[index : index + 1] or [{}]
                kept = {
                    k: v for k, v in earlier[0].items() if v and k not in ("shape", "truncated")
                }
                options["metadata"] = kept | {"axes": each.axes}
            else:
                # The XML follows when the pixels are done.
                options |= {"metadata": None, "description": None if index else "OME"}
            dtype = output.dtype.newbyteorder("<")
            place = writer.write(shape=each.shape, dtype=dtype, returnoffset=True, **options)
            assert place is not None
            offsets.append(place[0])
    return offsets


def _page_options(kind: Kind, stored: _Stored) -> dict[str, Any]:
    series = stored.output.series
    options: dict[str, Any] = {
        "photometric": "rgb" if series.colour and "S" in series.axes else "minisblack",
        "iccprofile": series.profile,
        "software": "lowlight-ext",
    }
    if not stored.axes.endswith("X"):
        options["planarconfig"] = "contig"
    if series.alpha:
        options["extrasamples"] = ["unassalpha"]
    if series.orientation != 1:
        options["extratags"] = [(_ORIENTATION, "H", 1, series.orientation, False)]
    steps = [series.steps[axis] for axis in "XY" if axis in series.steps]
    if len(steps) == 2 and all(1e-9 < step.size < 1e9 for step in steps):
        resolution, unit = [1 / step.size for step in steps], steps[0].unit
        if kind == "imagej" or unit is None:
            options |= {"resolution": resolution, "resolutionunit": "none"}
        elif unit == "in":
            options |= {"resolution": resolution, "resolutionunit": "inch"}
        elif all(0 < (units.per_inch(step) or 0) < 2**32 for step in steps):
            per_centimetre = [(units.per_inch(step) or 0) / 2.54 for step in steps]
            options |= {"resolution": per_centimetre, "resolutionunit": "centimeter"}
    return options
