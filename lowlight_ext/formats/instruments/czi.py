"""Reads Zeiss CZI: a series for each scene, with its tiles joined."""

from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree as ET
from xml.etree.ElementTree import Element

import numpy as np
from pylibCZIrw import czi

from lowlight_ext.formats import pyramid, units
from lowlight_ext.formats.document import Colour, Document, Series
from lowlight_ext.formats.errors import ContentError
from lowlight_ext.formats.instruments import czi_structure
from lowlight_ext.formats.scenes import split, timed
from lowlight_ext.formats.views import stacked, too_small
from lowlight_ext.image.axes import Index

_AXES = "BVIRHTZC"  # Blocks, views, illuminations, rotations and phases become series.
_DTYPES = {"Gray8": "u1", "Gray16": "u2", "Gray32Float": "f4", "Bgr24": "u1", "Bgr48": "u2"}
_SPARSEST = 1000  # A mosaic whose tiles cover less than one part in this has damaged positions.
_IMAGE = "Metadata/Information/Image/Dimensions"


class _Tile(NamedTuple):
    plane: dict[str, int]
    left: int
    top: int
    width: int
    height: int
    reduced: bool
    stored_pixels: int


def read(path: Path, resources: ExitStack) -> Document:
    czi_structure.check(path)
    file = resources.enter_context(czi.open_czi(str(path)))
    metadata = ET.fromstring(file.raw_metadata)
    offsets = metadata.findtext(f"{_IMAGE}/T/Positions/List/Offsets", "").split()
    stamps = [*map(float, offsets)] or czi_structure.time_stamps(path)
    scenes: dict[tuple[int, str], list[_Tile]] = defaultdict(list)

    def note(_: int, block: Any) -> bool:
        plane, box = block.coordinate.to_dict(), block.logicalRect
        tile = _Tile(
            plane,
            box.x,
            box.y,
            box.w,
            box.h,
            block.physicalSize.w < box.w,
            block.physicalSize.w * block.physicalSize.h,
        )
        scenes[plane.get("S", -1), block.pixelType.name].append(tile)
        return True

    file.enumerate_subblocks(note)
    series = []
    for (scene, pixel_type), tiles in sorted(scenes.items()):
        if pixel_type not in _DTYPES:
            raise ContentError(f"its pixels of type {pixel_type} cannot be read")
        whole, positions = _scene(file, None if scene < 0 else scene, pixel_type, tiles)
        whole = _described(whole, metadata, scene, positions["C"])
        # A part of a longer run has its own stamps, or else those of the whole run.
        own = [stamps[at] for at in positions["T"] if 0 <= at < len(stamps)]
        series += split(timed(whole, stamps if len(stamps) == len(positions["T"]) else own))
    return Document("instrument", series)


def _scene(
    file: Any, scene: int | None, pixel_type: str, every_tile: list[_Tile]
) -> tuple[Series, dict[str, list[int]]]:
    """Return the pixels, and the file's numbers for their planes along each axis."""
    tiles = [tile for tile in every_tile if not tile.reduced] or every_tile
    left, top = min(tile.left for tile in tiles), min(tile.top for tile in tiles)
    width = max(tile.left + tile.width for tile in tiles) - left
    height = max(tile.top + tile.height for tile in tiles) - top
    positions = {axis: sorted({tile.plane.get(axis, 0) for tile in tiles}) for axis in _AXES}
    colour = pixel_type.startswith("Bgr")
    shape = (*map(len, positions.values()), height, width, 3 if colour else 1)
    if np.prod(shape[:-1], dtype=float) > _SPARSEST * sum(tile.stored_pixels for tile in tiles):
        raise too_small(shape)

    def read_plane(position: tuple[int, ...], index: Index) -> Any:
        rows, columns, samples = index
        corner = left + columns.start, top + rows.start
        box = (*corner, columns.stop - columns.start, rows.stop - rows.start)
        plane = {axis: positions[axis][at] for axis, at in zip(_AXES, position, strict=True)}
        pixels = file.read(roi=box, plane=plane, scene=scene, pixel_type=pixel_type)
        return pixels[..., ::-1][..., samples]

    is_line = height == 1 and len(positions["T"]) * len(positions["Z"]) > 1
    series = Series(
        stacked(shape, np.dtype(_DTYPES[pixel_type]), len(_AXES), read_plane),
        f"{_AXES}{'L' if is_line else 'Y'}XS",
        colour=colour,
        coarser=pyramid.halvings(height, width) if len(tiles) < len(every_tile) else (),
        chunks=(*[1] * len(_AXES), tiles[0].height, tiles[0].width, shape[-1]),
    )
    return series, positions


def _described(series: Series, metadata: Element, scene: int, channels: list[int]) -> Series:
    def number(path: str) -> float:
        return float(metadata.findtext(path) or 0)

    def each_channel(path: str) -> list[Element]:
        found = dict(enumerate(metadata.iterfind(f"{path}/Channels/Channel")))
        return [found.get(channel, Element("Channel")) for channel in channels]

    sizes = {a: number(f"Metadata/Scaling/Items/Distance[@Id='{a}']/Value") for a in "XYZ"}
    interval = number(f"{_IMAGE}/T/Positions/Interval/Increment")
    described, displayed = each_channel(_IMAGE), each_channel("Metadata/DisplaySetting")
    pairs = list(zip(described, displayed, strict=True))
    names = tuple(own.get("Name") or shown.get("Name", "") for own, shown in pairs)
    place = metadata.find(f"{_IMAGE}/S/Scenes/Scene[@Index='{scene}']")
    name = None if place is None else place.get("Name")
    return replace(
        series,
        name=name or (f"Scene {scene + 1}" if scene >= 0 else None),
        steps=units.steps("m", **sizes) | units.steps("s", T=interval),
        channel_names=names if any(names) else (),
        channel_colours=tuple(_colour(shown) or _colour(own) for own, shown in pairs),
    )


def _colour(channel: Element) -> Colour | None:
    """It is #RRGGBB, or has alpha before that."""
    digits = (channel.findtext("Color") or "").strip()[-6:]
    if len(digits) < 6:
        return None
    red, green, blue = bytes.fromhex(digits)
    return red, green, blue
