"""Reads OME-Zarr, versions 0.1 to 0.5: single images, collections and plates."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zarr
from zarr.storage import LocalStore

from lowlight_ext.formats import units
from lowlight_ext.formats.document import PRIMARIES, RECORD_KEY, Colour, Document, Series, Step
from lowlight_ext.formats.errors import ContentError
from lowlight_ext.formats.zarr_chunks import checked_pixels

SAMPLE_LABELS = {
    2: ("grey", "alpha"),
    3: ("red", "green", "blue"),
    4: ("red", "green", "blue", "alpha"),
}
"""OME-Zarr has no RGB, so these labels of channels stand for it."""
_LETTERS_OF_TYPES = {"channel": "C", "time": "T"}


class Place(NamedTuple):
    """Where a series is in its store."""

    group: str
    multiscale: int
    levels: list[str]
    axes: str


class Native(NamedTuple):
    path: Path
    places: list[Place]

    def lacks_chunks(self) -> bool:
        """Return whether any is missing, which is damage in a store that we wrote."""
        levels = (self.path / level for place in self.places for level in place.levels)
        arrays = (zarr.open_array(LocalStore(level, read_only=True), mode="r") for level in levels)
        return any(array.nchunks_initialized < array.nchunks for array in arrays)


def read(path: Path, resources: ExitStack) -> Document:
    root = zarr.open(LocalStore(path, read_only=True), mode="r")
    if isinstance(root, zarr.Array):
        names = getattr(root.metadata, "dimension_names", None) or [None] * root.ndim
        return Document(
            "ome-zarr", [_plain(path, root, "".join(_letter({"name": n}) for n in names))]
        )
    top = zarr.open_group(root.store, mode="r", use_consolidated=False)
    found = [
        _image(path, group, index)
        for group in _image_groups(path, top)
        for index in range(len(ome(group)["multiscales"]))
    ]
    if not found:
        raise ContentError("it holds no OME-Zarr image")
    return Document(
        "ome-zarr", [series for series, _ in found], Native(path, [p for _, p in found])
    )


def is_image(path: Path) -> bool:
    """Return whether a store is an image or a set of them, and not a group that holds more."""
    try:
        root = zarr.open(LocalStore(path, read_only=True), mode="r")
        if isinstance(root, zarr.Array):
            return root.ndim >= 2
        if ome(root).keys() & {"multiscales", "plate", "well", "bioformats2raw.layout"}:
            return True
        return RECORD_KEY in root.attrs
    except (ValueError, TypeError, KeyError):
        return False


def ome(group: zarr.Group) -> dict[str, Any]:
    """Return a group's OME attributes, which stand under a key of their own from 0.5 on."""
    attributes: dict[str, Any] = group.attrs.asdict()
    return attributes.get("ome", attributes)


def _image_groups(store: Path, group: zarr.Group) -> Iterator[zarr.Group]:
    if "multiscales" in ome(group):
        yield group
        return
    names = (path.name for path in (store / group.path).iterdir())
    for name in sorted(names, key=lambda name: (len(name), name)):
        if name != "labels" and isinstance(child := group.get(name), zarr.Group):
            yield from _image_groups(store, child)


def _image(store: Path, group: zarr.Group, index: int) -> tuple[Series, Place]:
    multiscale = ome(group)["multiscales"][index]
    finest = multiscale["datasets"][0]
    array = group[finest["path"]]
    if not isinstance(array, zarr.Array):
        raise ContentError(f"its dataset {finest['path']} is not an array")
    axes = [{"name": a} if isinstance(a, str) else a for a in multiscale.get("axes", "tczyx")]
    letters = "".join(map(_letter, axes))
    scale, shift = np.ones(array.ndim), np.zeros(array.ndim)
    for owner in (finest, multiscale):
        for transform in owner.get("coordinateTransformations") or ():
            factors = transform.get("scale", 1)
            scale, shift = scale * factors, shift * factors + transform.get("translation", 0)
    measured = [
        (letter, Step(float(size), units.symbol(axis.get("unit"))), float(start))
        for letter, axis, size, start in zip(letters, axes, scale, shift, strict=True)
        if letter in "TZYX" and (size != 1 or start or "unit" in axis)
    ]
    channels = ome(group).get("omero", {}).get("channels", ())
    names = tuple(str(channel.get("label") or "") for channel in channels)
    colours = tuple(_colour(channel.get("color")) for channel in channels)
    levels = [
        zarr.open_array(group.store, path=group[d["path"]].path, mode="r")
        for d in multiscale["datasets"]
    ]
    planes = [
        tuple(n for a, n in zip(letters, level.shape, strict=True) if a in "YX") for level in levels
    ]
    attributes: dict[str, Any] = group.attrs.asdict()
    series = _plain(
        store,
        array,
        letters,
        name=multiscale.get("name") or group.path or None,
        steps={letter: step for letter, step, _ in measured},
        origin={letter: start for letter, _, start in measured},
        channel_names=names if any(names) else (),
        channel_colours=colours,
        coarser=tuple(dict.fromkeys(planes))[1:] if letters.endswith("YX") else (),
        record=attributes.get(RECORD_KEY),
    )
    count = series.size("C")
    if names == SAMPLE_LABELS.get(count) and (count == 2 or colours[:3] == PRIMARIES):
        series = replace(series, axes=letters.replace("C", "S"), colour=count > 2, alpha=count != 3)
        series = replace(series, channel_names=(), channel_colours=())
    return series, Place(group.path, index, [level.path for level in levels], series.axes)


def _plain(store: Path, array: zarr.Array[Any], axes: str, **metadata: Any) -> Series:
    return Series(checked_pixels(store / array.path, array), axes, chunks=array.chunks, **metadata)


def _colour(text: object) -> Colour | None:
    if not (found := re.fullmatch("#?([0-9A-Fa-f]{6})", str(text))):
        return None
    red, green, blue = bytes.fromhex(found[1])
    return red, green, blue


def _letter(axis: dict[str, Any]) -> str:
    name = str(axis.get("name")).upper()
    return _LETTERS_OF_TYPES.get(axis.get("type", ""), name if name in [*"TCZYX"] else "Q")
