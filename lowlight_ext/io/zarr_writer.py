"""Writes OME-Zarr: a copy of the source's store with new pixels, or else a store of version 0.5."""

import os
import shutil
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
import zarr
from zarr.codecs import BloscCodec
from zarr.storage import LocalStore

from lowlight_ext.image.axes import shape_of
from lowlight_ext.image.ranges import dtype_white
from lowlight_ext.io import units
from lowlight_ext.io.document import RECORD_KEY, Document, Output, Series, Step, with_letters
from lowlight_ext.io.pyramid import rebuild
from lowlight_ext.io.views import Reordered
from lowlight_ext.io.zarr_reader import Native, ome

_ORDER = "TCSZYX"
_COARSEST_SIDE = 1024
_TYPES = {"T": "time", "C": "channel", "S": "channel", "Z": "space", "Y": "space", "X": "space"}


def check(target: Path, document: Document, outputs: list[Output]) -> None:
    if not _mirrors(document, outputs):
        for output in outputs:
            _named_axes(output.series)


def write(path: Path, target: Path, document: Document, outputs: list[Output]) -> None:
    if _mirrors(document, outputs):
        _write_copy(path, document.native, outputs)
        return
    if document.kind == "ome-zarr" and document.native:
        raise ValueError("an OME-Zarr store names its own axes, so --axes cannot change them")
    root = zarr.create_group(LocalStore(path), zarr_format=3)
    if len(outputs) > 1:
        root.attrs["ome"] = {"version": "0.5", "bioformats2raw.layout": 3}
    for index, output in enumerate(outputs):
        _write_new(root.create_group(str(index)) if len(outputs) > 1 else root, output)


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


def _write_copy(path: Path, source: Native, outputs: list[Output]) -> None:
    replaced = {source.path / level for place in source.places for level in place.levels}
    for folder, children, files in os.walk(source.path, followlinks=True):
        children[:] = [child for child in children if Path(folder, child) not in replaced]
        copy = path / Path(folder).relative_to(source.path)
        copy.mkdir()
        for name in files:
            shutil.copyfile(Path(folder, name), copy / name)

    store, original = LocalStore(path), LocalStore(source.path, read_only=True)
    for place, output in zip(source.places, outputs, strict=True):
        group = zarr.open_group(store, path=place.group, mode="r+", use_consolidated=False)
        levels = [zarr.open_array(original, path=level, mode="r") for level in place.levels]
        shapes = {level.path: level.shape for level in levels}
        names = getattr(levels[0].metadata, "dimension_names", None)
        _fill(group, output, list(range(levels[0].ndim)), shapes, names)
        attributes = ome(group)
        if output.rescaled:
            for channel in attributes.get("omero", {}).get("channels", ()):
                channel["window"] = _window(output)
            group.attrs.update({"ome": attributes} if "ome" in group.attrs else attributes)
    if zarr.open_group(original, mode="r").metadata.consolidated_metadata:
        # zarr warns that this is not yet in the standard, and of any file that it does not know.
        with warnings.catch_warnings(action="ignore"):
            zarr.consolidate_metadata(store)


def _write_new(group: zarr.Group, output: Output) -> None:
    series = _named_axes(output.series)
    order = stored_order(series)
    letters = [series.axes[axis] for axis in order]
    steps = [series.steps.get(letter, Step(1.0)) for letter in letters]
    axes = [
        {"name": letter.replace("S", "C").lower(), "type": _TYPES[letter]}
        | ({"unit": units.name(step.unit)} if step.unit else {})
        for letter, step in zip(letters, steps, strict=True)
    ]
    shape, factors = np.array([series.size(letter) for letter in letters]), np.ones(len(order), int)
    sizes, origin = (
        np.array([step.size for step in steps]),
        [series.origin.get(a, 0) for a in letters],
    )
    shapes: dict[str, tuple[int, ...]] = {}
    datasets = []
    while True:
        level, reduced = str(len(shapes)), -(-shape // factors)
        shapes[f"{group.path}/{level}".lstrip("/")] = tuple(reduced.tolist())
        transforms = [
            {"type": "scale", "scale": (sizes * factors).tolist()},
            {"type": "translation", "translation": (origin + sizes * (factors - 1) / 2).tolist()},
        ]
        datasets.append({"path": level, "coordinateTransformations": transforms})
        if reduced[-2:].max() <= _COARSEST_SIDE:
            break
        factors[-2:] *= 2

    multiscale = {"name": series.name or "", "axes": axes, "datasets": datasets}
    attributes: dict[str, Any] = {"version": "0.5", "multiscales": [multiscale]}
    colours = ["FF0000", "00FF00", "0000FF"] if series.colour else []
    if (
        names := series.channel_names
        or ("red", "green", "blue", "alpha")[: series.size("S") * series.colour]
    ):
        channels = zip(names, colours + ["FFFFFF"] * len(names), strict=False)
        attributes["omero"] = {
            "channels": [{"label": n, "color": c, "window": _window(output)} for n, c in channels]
        }
    group.attrs["ome"] = attributes
    _fill(group, replace(output, series=series), order, shapes, [axis["name"] for axis in axes])


def _named_axes(series: Series) -> Series:
    allowed = "TZYX" + ("C" if "C" in series.axes else "S")
    return replace(series, axes=with_letters(series.axes, allowed, "OME-Zarr"))


def _window(output: Output) -> dict[str, float]:
    white = dtype_white(output.dtype)
    return {"min": 0, "max": white, "start": 0, "end": white}


def _fill(
    group: zarr.Group,
    output: Output,
    order: list[int],
    shapes: dict[str, tuple[int, ...]],
    names: Any,
) -> None:
    """Make the levels at the paths in `shapes`, finest first."""
    # A chunk is a tile, so that none is written twice.
    tile = shape_of(tuple(spans[0] for spans in output.grid))
    chunks = [1 if output.series.axes[axis] in "CS" else tile[axis] for axis in order]
    options: dict[str, Any] = {
        "compressors": BloscCodec(cname="lz4", shuffle="shuffle"),
        "dimension_names": names,
    }
    if group.metadata.zarr_format == 2:
        encoding = {"name": "v2", "separator": "/"}
        options = {"compressors": numcodecs.Blosc("lz4"), "chunk_key_encoding": encoding}
    levels = [
        zarr.create_array(
            group.store,
            name=path,
            shape=shape,
            dtype=output.dtype,
            chunks=tuple(map(min, chunks, shape)),
            fill_value=0,
            zarr_format=group.metadata.zarr_format,
            # Looking for empty chunks costs more than compressing them.
            config={"write_empty_chunks": True},
            **options,
        )
        for path, shape in shapes.items()
    ]
    group.attrs[RECORD_KEY] = output.fill(Reordered(levels[0], order))
    rebuild(levels, chunks)
