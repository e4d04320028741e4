"""Reads Leica LIF: a series for each image of the project, and for each tile of a scan."""

import functools
import math
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import liffile
import numpy as np
from numpy.typing import NDArray

from lowlight_ext.formats import units
from lowlight_ext.formats.document import Colour, Document, Series, Step
from lowlight_ext.formats.scenes import split
from lowlight_ext.formats.views import OnDemand, stacked, too_small
from lowlight_ext.image.axes import Index, Source

_COLOURS: dict[str, Colour] = {
    "red": (255, 0, 0),
    "green": (0, 255, 0),
    "blue": (0, 0, 255),
    "cyan": (0, 255, 255),
    "magenta": (255, 0, 255),
    "yellow": (255, 255, 0),
    "gray": (255, 255, 255),
}
_DESCRIPTION = "Data/Image/ImageDescription"


def read(path: Path, resources: ExitStack) -> Document:
    file = resources.enter_context(liffile.LifFile(path))
    decoded = functools.lru_cache(maxsize=1)(lambda image: image.asarray())
    series, left_out = [], []
    for image in file.images:
        if image.is_flim:
            left_out.append(f"{image.path} is a stream of photon times")
            continue
        block = image.memory_block
        if image.nbytes > block.size or block.offset + block.size > path.stat().st_size:
            raise too_small(image.shape)
        series += split(_series(image, _pixels(image, decoded)), _seconds(image))
    return Document("instrument", series, left_out=tuple(left_out))


def _pixels(image: Any, decoded: Callable[[Any], NDArray[Any]]) -> Source:
    shape, dtype = image.shape, image.dtype
    if "S" not in image.dims:
        return OnDemand(shape, dtype, lambda index: image.asarray(out="memmap")[index].copy())
    # liffile reorders colour in place, and reads single frames only if their rows are not padded.
    if image.dims[-3:] != ("Y", "X", "S") or image.nbytes != image.memory_block.size:
        return OnDemand(shape, dtype, lambda index: decoded(image)[index])

    def read_frame(position: tuple[int, ...], index: Index) -> Any:
        return image.frame(**dict(zip(image.dims, position, strict=False)))[index]

    return stacked(shape, dtype, len(shape) - 3, read_frame)


def _series(image: Any, pixels: Source) -> Series:
    # A scan of emission wavelengths gives channels. Leica's Q and longer names are no axis of ours.
    letters = {"Q": "U"} | ({} if "C" in image.dims else {"λ": "C"})
    axes = "".join(letters.get(name, name) if len(name) == 1 else "U" for name in image.dims)
    steps: dict[str, Step] = {}
    for element in image.xml_element.iterfind(f"{_DESCRIPTION}/Dimensions/DimensionDescription"):
        axis = {"1": "X", "2": "Y", "3": "Z", "4": "T"}.get(element.get("DimID"))
        if axis and (gaps := int(element.get("NumberOfElements")) - 1) > 0:
            size = float(element.get("Length")) / gaps
            steps |= units.steps(units.symbol(element.get("Unit")), **{axis: size})
    channels = image.xml_element.findall(f"{_DESCRIPTION}/Channels/ChannelDescription")
    channels.sort(key=lambda channel: int(channel.get("BytesInc")))
    colour = image.sizes.get("S") == 3
    named = not colour and len(channels) == image.sizes.get("C", 1) and "λ" not in image.dims
    tables = [channel.get("LUTName", "") for channel in channels] if named else []
    return Series(
        pixels,
        axes,
        colour=colour,
        name=image.path,
        steps=steps,
        channel_names=tuple(_dye(c) or table for c, table in zip(channels, tables, strict=False)),
        channel_colours=tuple(_COLOURS.get(table.lower()) for table in tables),
        bits=int(channels[0].get("Resolution")),
    )


def _seconds(image: Any) -> NDArray[Any] | None:
    """Each plane has a stamp, unless the image was cropped or processed."""
    planes = image.shape[: -3 if image.dims[-1] == "S" else -2]
    stamps = image.timestamps if "T" in image.dims else None
    if stamps is None or stamps.size != math.prod(planes):
        return None
    return ((stamps - stamps[0]) / np.timedelta64(1, "s")).reshape(planes)


def _dye(channel: Any) -> str:
    """Only newer files name it, as "Leica/DAPI"."""
    return channel.findtext("ChannelProperty[Key='DyeName']/Value", "").rpartition("/")[2]
