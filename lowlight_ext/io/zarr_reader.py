"""Reads OME-Zarr, versions 0.1 to 0.5: single images, collections and plates."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zarr
from zarr.storage import LocalStore

from lowlight_ext.io import units
from lowlight_ext.io.document import RECORD_KEY, Document, Series, Step
from lowlight_ext.io.views import OnDemand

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


def read(path: Path, resources: ExitStack) -> Document:
    root = zarr.open(LocalStore(path, read_only=True), mode="r")
    if isinstance(root, zarr.Array):
        names = getattr(root.metadata, "dimension_names", None) or [None] * root.ndim
        return Document("ome-zarr", [_plain(root, "".join(_letter({"name": n}) for n in names))])
    top = zarr.open_group(root.store, mode="r", use_consolidated=False)
    found = [
        _image(group, index)
        for group in _image_groups(path, top)
        for index in range(len(ome(group)["multiscales"]))
    ]
    if not found:
        raise ValueError("it holds no OME-Zarr image")
    return Document(
        "ome-zarr", [series for series, _ in found], Native(path, [p for _, p in found])
    )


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


def _image(group: zarr.Group, index: int) -> tuple[Series, Place]:
    multiscale = ome(group)["multiscales"][index]
    finest = multiscale["datasets"][0]
    array = group[finest["path"]]
    if not isinstance(array, zarr.Array):
        raise ValueError(f"its dataset {finest['path']} is not an array")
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
    attributes: dict[str, Any] = group.attrs.asdict()
    series = _plain(
        array,
        letters,
        name=multiscale.get("name") or group.path or None,
        steps={letter: step for letter, step, _ in measured},
        origin={letter: start for letter, _, start in measured},
        channel_names=tuple(str(channel.get("label") or "") for channel in channels),
        record=attributes.get(RECORD_KEY),
    )
    levels = [group[dataset["path"]].path for dataset in multiscale["datasets"]]
    return series, Place(group.path, index, levels, letters)


def _plain(array: zarr.Array[Any], axes: str, **metadata: Any) -> Series:
    pixels = OnDemand(array.shape, array.dtype, array.__getitem__)
    return Series(pixels, axes, chunks=array.chunks, **metadata)


def _letter(axis: dict[str, Any]) -> str:
    name = str(axis.get("name")).upper()
    return _LETTERS_OF_TYPES.get(axis.get("type", ""), name if name in [*"TCZYX"] else "Q")
