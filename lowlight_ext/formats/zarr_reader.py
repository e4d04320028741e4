"""Reads OME-Zarr, versions 0.1 to 0.6: single images, collections, scenes and plates."""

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
from lowlight_ext.formats.zarr_chunks import check_sparseness, checked_pixels

SAMPLE_LABELS = {
    2: ("grey", "alpha"),
    3: ("red", "green", "blue"),
    4: ("red", "green", "blue", "alpha"),
}
"""OME-Zarr has no RGB, so these labels of channels stand for it."""
_LETTERS_OF_TYPES = {"channel": "C", "time": "T"}

_NOT_IMAGES = ("labels", "coordinateTransformations")
_VECTORS = ("displacement", "coordinate")  # The types of axes that mark a field for warping.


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
        for index, multiscale in enumerate(ome(group)["multiscales"])
        if not any(axis.get("type") in _VECTORS for axis in _axes(multiscale))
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
        if ome(root).keys() & {"multiscales", "plate", "well", "scene", "bioformats2raw.layout"}:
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
        if name not in _NOT_IMAGES and isinstance(child := group.get(name), zarr.Group):
            yield from _image_groups(store, child)


def _image(store: Path, group: zarr.Group, index: int) -> tuple[Series, Place]:
    multiscale = ome(group)["multiscales"][index]
    levels = [_level(group, str(dataset["path"])) for dataset in multiscale["datasets"]]
    array = levels[0]
    # Before 0.3 there were always these five, though some programs left out the first ones.
    axes = _axes(multiscale) or [{"name": name} for name in "tczyx"[-array.ndim :]]
    if any(level.ndim != len(axes) for level in levels):
        raise ContentError(f"it names {len(axes)} axes, which do not fit its shape {array.shape}")
    letters = "".join(map(_letter, axes))
    scale, shift = np.ones(array.ndim), np.zeros(array.ndim)
    for transform in _transforms(multiscale):
        factors, offsets = transform.get("scale", 1), transform.get("translation", 0)
        if {np.size(factors), np.size(offsets)} - {1, array.ndim}:
            raise ContentError(f"its scale or translation does not fit its {array.ndim} axes")
        scale, shift = scale * factors, shift * factors + offsets
    measured = [
        (letter, Step(float(size), units.symbol(axis.get("unit"))), float(start))
        for letter, axis, size, start in zip(letters, axes, scale, shift, strict=True)
        if letter in "TZYX" and (size != 1 or start or "unit" in axis)
    ]
    channels = ome(group).get("omero", {}).get("channels", ())
    names = tuple(str(channel.get("label") or "") for channel in channels)
    colours = tuple(_colour(channel.get("color")) for channel in channels)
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


def _level(group: zarr.Group, path: str) -> zarr.Array[Any]:
    if not isinstance(array := group.get(path), zarr.Array):
        raise ContentError(f"its dataset {path} is missing, or is not an array")
    return array


def _axes(multiscale: dict[str, Any]) -> list[dict[str, Any]]:
    """From 0.6 on, they are those of the coordinate system that the datasets are mapped to."""
    axes = multiscale.get("axes", ())
    if systems := multiscale.get("coordinateSystems"):
        output = multiscale["datasets"][0]["coordinateTransformations"][0].get("output")
        name = output.get("name") if isinstance(output, dict) else output
        axes = next((each for each in systems if each["name"] == name), systems[0])["axes"]
    return [{"name": axis} if isinstance(axis, str) else axis for axis in axes]


def _transforms(multiscale: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the steps from the finest level's pixels to physical units."""
    # From 0.6 on, those of the whole image lead on into other spaces, such as an atlas.
    owners = [
        multiscale["datasets"][0],
        *([] if "coordinateSystems" in multiscale else [multiscale]),
    ]
    listed = (each for owner in owners for each in owner.get("coordinateTransformations") or ())
    return [step for each in listed for step in each.get("transformations", [each])]


def _plain(store: Path, array: zarr.Array[Any], axes: str, **metadata: Any) -> Series:
    series = Series(
        checked_pixels(store / array.path, array), axes, chunks=array.chunks, **metadata
    )
    check_sparseness(store / array.path, array)
    return series


def _colour(text: object) -> Colour | None:
    if not (found := re.fullmatch("#?([0-9A-Fa-f]{6})", str(text))):
        return None
    red, green, blue = bytes.fromhex(found[1])
    return red, green, blue


def _letter(axis: dict[str, Any]) -> str:
    name = str(axis.get("name")).upper()
    return _LETTERS_OF_TYPES.get(axis.get("type", ""), name if name in [*"TCZYXP"] else "Q")
