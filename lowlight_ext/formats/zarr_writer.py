"""Writes OME-Zarr: a copy of the source's store with new pixels, or else a store of version 0.5."""

import math
import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
import zarr
from zarr.codecs import BloscCodec
from zarr.storage import LocalStore

from lowlight_ext.formats import pyramid, units
from lowlight_ext.formats.document import (
    PRIMARIES,
    RECORD_KEY,
    Document,
    Output,
    Record,
    Series,
    Step,
    with_letters,
)
from lowlight_ext.formats.quiet import quietly
from lowlight_ext.formats.scratch import scratch
from lowlight_ext.formats.tiff import ome_writer
from lowlight_ext.formats.views import Reordered
from lowlight_ext.formats.zarr_reader import SAMPLE_LABELS, Native, is_image, ome
from lowlight_ext.image.axes import pieces, shape_of
from lowlight_ext.image.ranges import dtype_white

_ORDER = "TCSPZYX"
_LARGEST_SHARD = 2**28  # In bytes. zarr holds a shard in memory to write it.
_XML = "OME/METADATA.ome.xml"
_WHITE = (255, 255, 255)
_TYPES = {"T": "time", "C": "channel", "S": "channel", "P": "position"} | dict.fromkeys(
    "ZYX", "space"
)


@dataclass(frozen=True)
class Pyramid:
    """The arrays of one image, which are yet to be filled."""

    output: Output
    group: zarr.Group
    levels: list[Any]
    """Finest first."""
    order: list[int]
    """Of the output's axes, in them."""
    describe: Callable[[Record], None]
    """Stores the metadata that depends on the record."""

    @property
    def tile(self) -> tuple[int, ...]:
        return _tile(self.output, self.order)


def check(target: Path, document: Document, outputs: list[Output]) -> None:
    if target.exists() and not is_image(target):
        raise FileExistsError(f"{target} exists and is not an image: choose another output")
    if _mirrors(document, outputs):
        return
    if document.kind == "ome-zarr" and document.native:
        raise ValueError("an OME-Zarr store names its own axes, so --axes cannot change them")
    for output in outputs:
        _named_axes(output.series)


def write(path: Path, target: Path, document: Document, outputs: list[Output]) -> None:
    write_with(path, document, outputs, lambda images: [_fill(path, image) for image in images])


def write_with(
    path: Path,
    document: Document,
    outputs: list[Output],
    fill: Callable[[list[Pyramid]], list[Record]],
) -> None:
    """`fill` makes the pixels of every level of every image, and returns the images' records."""
    mirrors = _mirrors(document, outputs)
    images = _copied(path, document.native, outputs) if mirrors else _created(path, outputs)
    for image, record in zip(images, fill(images), strict=True):
        image.group.attrs[RECORD_KEY] = record
        image.describe(record)
    if mirrors:
        _finish_copy(path, document.native, outputs)


def stored_order(series: Series) -> list[int]:
    """Return the axes of `series` in the order that a new store has them."""
    letters = _named_axes(series).axes
    return sorted(range(len(letters)), key=lambda axis: _ORDER.index(letters[axis]))


def stored_levels(path: Path) -> list[Any]:
    """Return the arrays of a new store's one image, finest first."""
    group = zarr.open_group(LocalStore(path, read_only=True), mode="r")
    return [group[dataset["path"]] for dataset in ome(group)["multiscales"][0]["datasets"]]


def _mirrors(document: Document, outputs: list[Output]) -> bool:
    if document.kind != "ome-zarr" or document.native is None:
        return False
    return [place.axes for place in document.native.places] == [o.series.axes for o in outputs]


def _copied(path: Path, source: Native, outputs: list[Output]) -> list[Pyramid]:
    _copy_all_but_pixels(source, path)
    store, original = LocalStore(path), LocalStore(source.path, read_only=True)
    images = []
    for place, output in zip(source.places, outputs, strict=True):
        group = zarr.open_group(store, path=place.group, mode="r+", use_consolidated=False)
        order = list(range(len(place.axes)))
        levels = [
            _level_like(group, zarr.open_array(original, path=level, mode="r"), output, order)
            for level in place.levels
        ]
        images.append(Pyramid(output, group, levels, order, partial(_set_windows, group, output)))
    return images


def _set_windows(group: zarr.Group, output: Output, record: Record) -> None:
    if output.rescaled:
        attributes = ome(group)
        for number, channel in enumerate(attributes.get("omero", {}).get("channels", ())):
            channel["window"] = _window(output, record, number)
        group.attrs.update({"ome": attributes} if "ome" in group.attrs else attributes)


def _finish_copy(path: Path, source: Native, outputs: list[Output]) -> None:
    store, original = LocalStore(path), LocalStore(source.path, read_only=True)
    if (xml := path / _XML).is_file():
        xml.write_bytes(ome_writer.with_dtypes(xml.read_bytes(), [each.dtype for each in outputs]))
    root = zarr.open_group(store, mode="r+", use_consolidated=False)
    if not is_image(path):
        root.attrs[RECORD_KEY] = {}  # So that a later run may replace a plain group of images.
    if zarr.open_group(original, mode="r").metadata.consolidated_metadata:
        # zarr warns that this is not yet in the standard, and of any file that it does not know.
        with quietly():
            zarr.consolidate_metadata(store)


def _copy_all_but_pixels(source: Native, path: Path) -> None:
    def fail(error: OSError) -> None:
        raise error

    replaced = {source.path / level for place in source.places for level in place.levels}
    for folder, children, files in os.walk(source.path, onerror=fail, followlinks=True):
        children[:] = [child for child in children if Path(folder, child) not in replaced]
        copy = path / Path(folder).relative_to(source.path)
        copy.mkdir()
        for name in files:
            shutil.copyfile(Path(folder, name), copy / name)


def _created(path: Path, outputs: list[Output]) -> list[Pyramid]:
    root = zarr.create_group(LocalStore(path), zarr_format=3)
    if len(outputs) == 1:
        return [_new_image(root, outputs[0])]
    root.attrs["ome"] = {"version": "0.5", "bioformats2raw.layout": 3}
    # Viewers find the images through this group.
    root.create_group("OME").attrs["ome"] = {
        "version": "0.5",
        "series": [*map(str, range(len(outputs)))],
    }
    (path / _XML).write_bytes(ome_writer.beside_store([_as_in_xml(each) for each in outputs]))
    return [_new_image(root.create_group(str(n)), output) for n, output in enumerate(outputs)]


def _as_in_xml(output: Output) -> Output:
    axes = _named_axes(output.series).axes.replace("S", "C").replace("P", "C")
    return replace(output, series=replace(output.series, axes=axes))


def _new_image(group: zarr.Group, output: Output) -> Pyramid:
    series = _named_axes(output.series)
    order = stored_order(series)
    letters = [series.axes[axis] for axis in order]
    steps = [units.sensible(series.steps).get(letter, Step(1.0)) for letter in letters]
    axes = [
        {"name": letter.replace("S", "C").lower(), "type": _TYPES[letter]}
        | ({"unit": units.name(step.unit)} if step.unit else {})
        for letter, step in zip(letters, steps, strict=True)
    ]
    shape = [series.size(letter) for letter in letters]
    sizes = np.array([step.size for step in steps])
    origin = [series.origin.get(letter, 0) for letter in letters]
    output, names = replace(output, series=series), [axis["name"] for axis in axes]
    levels, datasets = [], []
    for number, plane in enumerate([tuple(shape[-2:]), *pyramid.halvings(*shape[-2:])]):
        factors = np.array([1] * (len(shape) - 2) + [2**number] * 2)
        transforms = [
            {"type": "scale", "scale": (sizes * factors).tolist()},
            {"type": "translation", "translation": (origin + sizes * (factors - 1) / 2).tolist()},
        ]
        datasets.append({"path": str(number), "coordinateTransformations": transforms})
        name, chunks = f"{group.path}/{number}".lstrip("/"), _tile(output, order)
        levels.append(_level(group, name, (*shape[:-2], *plane), output.dtype, chunks, names))
    multiscale: dict[str, Any] = {"name": series.name or "", "axes": axes, "datasets": datasets}

    def describe(record: Record) -> None:
        omero = {"channels": _channels(output, record)}
        group.attrs["ome"] = {"version": "0.5", "multiscales": [multiscale], "omero": omero}

    return Pyramid(output, group, levels, order, describe)


def _channels(output: Output, record: Record) -> list[dict[str, Any]]:
    series = output.series
    count = series.size("C") * series.size("S")
    names, colours = dict(enumerate(series.channel_names)), dict(enumerate(series.channel_colours))
    if series.colour or series.alpha:
        names = dict(enumerate(SAMPLE_LABELS[count]))
        colours = dict(enumerate(PRIMARIES if series.colour else ()))
    return [
        {
            "label": names.get(number, ""),
            "color": bytes(colours.get(number) or _WHITE).hex().upper(),
            "window": _window(output, record, number),
            "active": True,
        }
        for number in range(count)
    ]


def _named_axes(series: Series) -> Series:
    # Beside time and space, there is room for one axis.
    allowed = "TZYX" + next((letter for letter in "CSP" if series.axes.count(letter) == 1), "")
    return replace(series, axes=with_letters(series.axes, allowed, "OME-Zarr"))


def _window(output: Output, record: Record, channel: int) -> dict[str, float]:
    """Return what viewers show as black and white, within the values that are possible."""
    start, end = 0.0, dtype_white(output.dtype)
    least, most = start, end
    if not output.rescaled and channel < len(record.get("ranges", ())):
        start, end = record["ranges"][channel]
    return {"min": min(least, start), "max": max(most, end), "start": start, "end": end}


def _tile(output: Output, order: list[int]) -> tuple[int, ...]:
    """Return the shape of a tile. As a chunk, it has none written twice."""
    tile = shape_of(tuple(spans[0] for spans in output.grid))
    return tuple(1 if output.series.axes[axis] in "CS" else tile[axis] for axis in order)


def _level_like(
    group: zarr.Group, source: zarr.Array[Any], output: Output, order: list[int]
) -> Any:
    chunks, options = _tile(output, order), {"attributes": source.attrs.asdict()}
    if source.shards:
        chunks, counts = source.chunks, np.array(source.shards) // source.chunks
        while (
            counts.max() > 1 and math.prod(counts * chunks) * output.dtype.itemsize > _LARGEST_SHARD
        ):
            counts[counts.argmax()] = -(-counts.max() // 2)
        options["shards"] = (counts * chunks).tolist()
    names = getattr(source.metadata, "dimension_names", None)
    return _level(group, source.path, source.shape, output.dtype, chunks, names, **options)


def _level(
    group: zarr.Group,
    name: str,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    chunks: tuple[int, ...],
    axis_names: Any,
    **options: Any,
) -> Any:
    if group.metadata.zarr_format == 2:
        encoding = {"name": "v2", "separator": "/"}
        options |= {"compressors": numcodecs.Blosc("lz4"), "chunk_key_encoding": encoding}
    else:
        options["compressors"] = BloscCodec(cname="lz4", shuffle="shuffle")
        options["dimension_names"] = axis_names
    return zarr.create_array(
        group.store,
        name=name,
        shape=shape,
        dtype=dtype,
        chunks=chunks if "shards" in options else tuple(map(min, chunks, shape)),
        fill_value=0,
        zarr_format=group.metadata.zarr_format,
        # Looking for empty chunks costs more than compressing them.
        config={"write_empty_chunks": True},
        **options,
    )


def _fill(path: Path, image: Pyramid) -> Record:
    """Make the pixels of all levels, finest first."""
    levels = image.levels
    with ExitStack() as stack:
        # Each tile that went straight into a shard would have all of it written again.
        drafts = [
            stack.enter_context(scratch(path.parent, level.shape, level.dtype))
            if level.shards
            else level
            for level in levels
        ]
        record = image.output.fill(Reordered(drafts[0], image.order))
        pyramid.rebuild(drafts, image.tile)
        for level, draft in zip(levels, drafts, strict=True):
            for shard in pieces(level.shape, level.shards) if level.shards else ():
                level[shard] = draft[shard]
    return record
