"""Reads Imaris 5.5 and later, which is HDF5."""

from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  Importing it adds LZ4, which newer files use.
import numpy as np

from lowlight_ext.formats import pyramid, units
from lowlight_ext.formats.document import Colour, Document, Series, Step
from lowlight_ext.formats.errors import ContentError
from lowlight_ext.formats.scenes import split, timed
from lowlight_ext.formats.views import check_stored, stacked, too_small
from lowlight_ext.image.axes import Index


def read(path: Path, resources: ExitStack) -> Document:
    file = resources.enter_context(h5py.File(path, "r", locking=False))
    if "DataSet" not in file:
        raise ContentError("it is HDF5, but holds no Imaris image")
    # Further images of one file have a number after the name of their groups.
    numbers = [
        name.removeprefix("DataSet") for name in file if name.rstrip("0123456789") == "DataSet"
    ]
    images = (_image(file[f"DataSet{n}"], file[f"DataSetInfo{n}"]) for n in numbers)
    return Document("instrument", [series for image in images for series in split(image)])


def _image(levels: Any, info: Any) -> Series:
    finest = levels["ResolutionLevel 0"]
    first = finest["TimePoint 0/Channel 0"]
    times, channels, stored = len(finest), len(finest["TimePoint 0"]), first["Data"]
    # The stored arrays are padded to whole chunks.
    volume = tuple(
        int(_text(first, f"ImageSize{axis}") or _text(info["Image"], axis)) for axis in "ZYX"
    )
    if any(size > room for size, room in zip(volume, stored.shape, strict=True)):
        raise too_small(volume)
    check_stored((times, channels, *volume), stored.dtype, levels.file.id.get_filesize())

    def read_volume(position: tuple[int, ...], index: Index) -> Any:
        return finest["TimePoint {}/Channel {}/Data".format(*position)][index]

    described = [info.get(f"Channel {number}") for number in range(channels)]
    names = tuple(_text(each, "Name").replace("(name not specified)", "") for each in described)
    series = Series(
        stacked((times, channels, *volume), stored.dtype.newbyteorder("="), 2, read_volume),
        "TCZYX",
        steps=_steps(info, volume),
        channel_names=names if any(names) else (),
        channel_colours=tuple(map(_colour, described)),
        coarser=pyramid.halvings(*volume[1:]) if len(levels) > 1 else (),
        chunks=stored.chunks and (1, 1, *stored.chunks),
    )
    return timed(series, _seconds(info.get("TimeInfo"), times))


def _text(group: Any, name: str) -> str:
    """Imaris stores every attribute as an array of single characters."""
    value = "" if group is None else group.attrs.get(name, "")
    if isinstance(value, str):
        return value
    return np.asarray(value).tobytes().decode(errors="replace").strip("\0 ")


def _steps(info: Any, volume: tuple[int, ...]) -> dict[str, Step]:
    image, sizes = info.get("Image"), {}
    for number, (axis, count) in enumerate(zip("XYZ", reversed(volume), strict=True)):
        start, stop = (float(_text(image, f"Ext{end}{number}") or 0) for end in ("Min", "Max"))
        sizes[axis] = (stop - start) / count
    return units.steps(units.symbol(_text(image, "Unit") or "µm"), **sizes)


def _seconds(clock: Any, times: int) -> list[float]:
    stamps = [_text(clock, f"TimePoint{number + 1}") for number in range(times)]
    moments = [*map(datetime.fromisoformat, stamps)] if times > 1 and all(stamps) else []
    return [(moment - moments[0]).total_seconds() for moment in moments]


def _colour(channel: Any) -> Colour | None:
    shares = _text(channel, "Color").split()
    if len(shares) != 3:
        return None
    red, green, blue = (round(255 * min(max(float(share), 0), 1)) for share in shares)
    return red, green, blue
