"""Writes plain, ImageJ and OME-TIFF."""

import json
import math
import shutil
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tifffile

from lowlight_ext.formats import exif, pyramid, scratch, units
from lowlight_ext.formats.document import (
    PRIMARIES,
    RECORD_KEY,
    Document,
    Kind,
    Output,
    Record,
    Series,
    with_letters,
)
from lowlight_ext.formats.meaning import ramp_to
from lowlight_ext.formats.tiff import imagej, no_data, ome_writer, pages, tags
from lowlight_ext.formats.views import Reordered
from lowlight_ext.image.axes import Sink

_CLASSIC_BYTES = 2**32 - 2**26
_PAGE_BYTES = 256  # For its tags.
_PYRAMID_PIECE = 1024
# tifffile drops these when they are given by number, as it does not write what they point to.
_POINTER_NAMES = {34665: "ExifTag", 34853: "GPSTag"}


@dataclass(frozen=True)
class _Stored:
    """An output, and the order of its axes in the file."""

    output: Output
    order: list[int]
    unrelated: str = ""
    """The letters that stand in for P, which the format lacks."""

    @property
    def axes(self) -> str:
        return "".join(self.output.series.axes[axis] for axis in self.order)

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """Of each level, finest first."""
        series, y = self.output.series, self.axes.index("Y")
        shape = tuple(series.pixels.shape[axis] for axis in self.order)
        return [shape, *((*shape[:y], *plane, *shape[y + 2 :]) for plane in series.coarser)]

    @property
    def size(self) -> int:
        planes = math.prod(self.shapes[0][: self.axes.index("Y")])
        values = sum(map(math.prod, self.shapes))
        return values * self.output.dtype.itemsize + planes * len(self.shapes) * _PAGE_BYTES


def check(target: Path, document: Document, outputs: list[Output]) -> None:
    kind = _kind(target, document, outputs)
    sizes = [_arranged(kind, output).size for output in outputs]
    for output in outputs:
        if kind == "ome-tiff" and output.dtype.name not in ome_writer.DTYPES:
            raise ValueError(f"OME-TIFF cannot hold {output.dtype} pixels: pass --dtype float32")
    needed = sum(sizes) + (max(sizes) if max(sizes) > scratch.IN_MEMORY_BYTES else 0)
    folder = next(parent for parent in target.absolute().parents if parent.exists())
    if needed > (free := shutil.disk_usage(folder).free):
        raise OSError(f"writing it takes {needed / 1e9:.1f} GB, but {free / 1e9:.1f} GB are free")


def write(path: Path, target: Path, document: Document, outputs: list[Output]) -> None:
    kind = _kind(target, document, outputs)
    stored = [_arranged(kind, output) for output in outputs]
    large = sum(each.size for each in stored) > _CLASSIC_BYTES
    bigtiff, block = large and kind != "imagej", outputs[0].series.exif
    pointers = exif.pointers(block) if block and not bigtiff else {}
    order = exif.byte_order(block) if block and pointers else "<"
    records = []
    with tifffile.TiffWriter(
        path, bigtiff=bigtiff, byteorder=order, imagej=kind == "imagej", ome=False
    ) as writer:
        if block and pointers:
            # Right after the header, every offset within the block is still true.
            writer.filehandle.write(block[8:])
        for index, each in enumerate(stored):
            with ExitStack() as stack:
                levels, record = _filled(each, path.parent, stack)
                options = _page_options(kind, document, index, each, record)
                if index == 0:
                    links = [
                        (_POINTER_NAMES[tag], "I", 1, at, True) for tag, at in pointers.items()
                    ]
                    options["extratags"] += links
                if kind == "imagej":
                    _write_hyperstack(writer, each, levels[0], options, truncate=large)
                else:
                    _write_levels(writer, each, levels, options)
            records.append(record)
    if kind == "ome-tiff":
        images = [
            ome_writer.Image(each.output, each.axes, each.unrelated, record)
            for each, record in zip(stored, records, strict=True)
        ]
        tifffile.tiffcomment(path, ome_writer.compose(document, images))


def _kind(target: Path, document: Document, outputs: list[Output]) -> Kind:
    if target.stem.lower().endswith(".ome"):
        return "ome-tiff"
    if document.kind == "imagej" and imagej.can_hold(outputs[0]):
        return "imagej"
    return "tiff" if document.kind in ("picture", "tiff") else "ome-tiff"


def _arranged(kind: Kind, output: Output) -> _Stored:
    series, axes, unrelated = output.series, output.series.axes, ""
    if kind != "tiff":
        axes = with_letters(axes, "TZCYXS", "ImageJ or OME-TIFF")
        unrelated = "".join(new for new, old in zip(axes, series.axes, strict=True) if old == "P")
        steps = {axis: step for axis, step in series.steps.items() if axis not in unrelated}
        output = replace(output, series=replace(series, axes=axes, steps=steps))
    interleaved = kind == "tiff" and axes.endswith("YXC") and "S" not in axes
    last = imagej.ORDER if kind == "imagej" else "YXC" if interleaved else "YXS"
    order = sorted(range(len(axes)), key=lambda axis: last.find(axes[axis]))
    return _Stored(output, order, unrelated)


def _filled(stored: _Stored, folder: Path, stack: ExitStack) -> tuple[list[Any], Record]:
    """Make the pixels of every level."""
    output, series = stored.output, stored.output.series
    levels = [stack.enter_context(scratch.scratch(folder, s, output.dtype)) for s in stored.shapes]
    sink: Sink = Reordered(levels[0], stored.order)
    if (fill := no_data.fill_value(output)) is not None:
        colour_axis = series.axes.index("S") if series.colour else None
        sink = no_data.Refilled(sink, series.pixels, fill, colour_axis)
    record = output.fill(sink)
    y = stored.axes.index("Y")
    pyramid.rebuild(levels, [1] * y + [_PYRAMID_PIECE] * (len(stored.axes) - y))
    return levels, record


def _write_hyperstack(
    writer: tifffile.TiffWriter, stored: _Stored, pixels: Any, options: Any, *, truncate: bool
) -> None:
    """ImageJ needs its planes raw and in a row. Past 4 GB, it lists only the first page."""
    order = writer.tiff.byteorder
    data, layout = pages.segments(pixels, stored.axes, order, compressed=False, tiled=False)
    writer.write(data, **layout | options | {"shape": pixels.shape}, truncate=truncate)


def _write_levels(
    writer: tifffile.TiffWriter, stored: _Stored, levels: list[Any], options: dict[str, Any]
) -> None:
    described = options.pop("metadata")
    # OME wants coarser levels within each page. Viewers of plain slides look for them after it.
    if len(levels) > 1 and (described is None or not stored.axes.startswith("Y")):
        options["subifds"] = len(levels) - 1
    for number, pixels in enumerate(levels):
        data, layout = pages.segments(
            pixels, stored.axes, writer.tiff.byteorder, compressed=True, tiled=len(levels) > 1
        )
        if described is not None:
            own = {"shape": pixels.shape, "axes": stored.axes}
            options["description"] = json.dumps(own | ({} if number else described))
        writer.write(data, **layout | options, metadata=None)
        shared = ("photometric", "planarconfig", "extrasamples", "colormap", "software")
        options = {key: options[key] for key in shared if key in options} | {"subfiletype": 1}


def _page_options(
    kind: Kind, document: Document, index: int, stored: _Stored, record: Record
) -> dict[str, Any]:
    output, series = stored.output, stored.output.series
    options = _sample_options(stored) | _resolution(kind, series)
    options |= {"iccprofile": series.profile, "software": "lowlight-ext"}
    options["extratags"] = _own_tags(output)
    if document.kind == "tiff":
        stale = (tags.OF_OLD_VALUES,) if output.rescaled else ()
        options["extratags"] += [tag for tag in document.native[index].tags if tag[0] not in stale]
    if kind == "imagej":
        return imagej.page_options(options, document.native, output, stored.axes, record)
    if kind == "ome-tiff":
        # The XML follows when all the pixels are done.
        return options | {"metadata": None, "description": None if index else "OME"}
    if tint := document.tint(output):
        options |= {"photometric": "palette", "colormap": ramp_to(tint).T.astype("uint16") * 257}
    earlier = document.native[index].description if document.kind == "tiff" else {}
    kept = {k: v for k, v in earlier.items() if v and k not in ("shape", "axes", "truncated")}
    return options | {"metadata": kept | {RECORD_KEY: record}}


def _sample_options(stored: _Stored) -> dict[str, Any]:
    series, last = stored.output.series, stored.axes[-1]
    samples = 1 if last == "X" else series.size(last)
    if samples == 1:
        return {"photometric": "minisblack"}
    is_rgb = samples >= 3 and (series.colour or series.channel_colours == PRIMARIES)
    extras = ["unassalpha" if series.alpha else "unspecified"] * (samples - (3 if is_rgb else 1))
    photometric = "rgb" if is_rgb else "minisblack"
    return {"photometric": photometric, "planarconfig": "contig", "extrasamples": extras}


def _own_tags(output: Output) -> list[tags.Tag]:
    series = output.series
    found: list[tags.Tag] = [
        (int(tag), "s", 0, text.encode("latin-1", "replace"), True)  # As Pillow decoded it.
        for tag, text in exif.parsed(series.exif).items()
        if tag in exif.DESCRIPTIVE and isinstance(text, str)
    ]
    if series.orientation != 1:
        found.append((tags.ORIENTATION, "H", 1, series.orientation, False))
    if series.xmp:
        found.append((tags.XMP, "B", len(series.xmp), series.xmp, True))
    if (fill := no_data.fill_value(output)) is not None:
        found.append((tags.NO_DATA, "s", 0, repr(fill).removesuffix(".0"), False))
    return found


def _resolution(kind: Kind, series: Series) -> dict[str, Any]:
    steps = [series.steps[axis] for axis in "XY" if axis in series.steps]
    if len(steps) < 2 or not all(1e-9 < step.size < 1e9 for step in steps):
        return {}
    resolution, unit = [1 / step.size for step in steps], steps[0].unit
    if kind == "imagej" or unit is None:
        return {"resolution": resolution, "resolutionunit": "none"}
    if unit == "in":
        return {"resolution": resolution, "resolutionunit": "inch"}
    per_centimetre = [(units.per_inch(step) or 0) / 2.54 for step in steps]
    if not all(0 < density < 2**32 for density in per_centimetre):
        return {}
    return {"resolution": per_centimetre, "resolutionunit": "centimeter"}
