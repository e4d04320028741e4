"""Reads FITS: a series for each image extension, with its header as the description."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

from astropy.io import fits

from lowlight_ext.formats.document import Document, Series
from lowlight_ext.formats.errors import ContentError
from lowlight_ext.formats.quiet import quietly
from lowlight_ext.formats.scenes import split
from lowlight_ext.formats.views import OnDemand
from lowlight_ext.image.axes import Index

_EXTENSION = b"XTENSION"


def read(path: Path, resources: ExitStack) -> Document:
    handle = resources.enter_context(path.open("rb"))
    with quietly():
        parts = resources.enter_context(fits.open(handle, memmap=False, lazy_load_hdus=False))
        _check_end(handle, parts)
        series = []
        for part in parts:
            if part.is_image and len(part.shape) >= 2 and all(part.shape):
                series += split(_series(part))
    return Document("instrument", series)


def _check_end(handle: BinaryIO, parts: Any) -> None:
    """astropy stops where a file is cut, and only warns."""
    last, size = parts[-1], handle.seek(0, os.SEEK_END)
    start, span = (last.fileinfo()[key] for key in ("datLoc", "datSpan"))
    # Some programs leave out the padding of the last block.
    is_whole = size >= start + span or size == start + last.size
    handle.seek(start + span)
    rest = handle.read(len(_EXTENSION))
    if not is_whole or (rest and _EXTENSION.startswith(rest)):
        raise ContentError(f"it is cut short or damaged, after {len(parts) - (not is_whole)} parts")


def _series(part: Any) -> Series:
    def read_part(index: Index) -> Any:
        with quietly():
            return part.section[index].astype(dtype, copy=False)

    # The scaling in the header decides the dtype.
    dtype = part.section[(slice(0, 1),) * len(part.shape)].dtype.newbyteorder("=")
    name = part.name if part.name != "PRIMARY" else ""
    # Extensions hold different quantities, such as a variance, which must not share a range.
    channel = " ".join(filter(None, [name, str(part.header.get("FILTER", "")).strip()]))
    rows = (*[1] * (len(part.shape) - 1), part.shape[-1])  # astropy reads parts of them one by one.
    return Series(
        OnDemand(tuple(part.shape), dtype, read_part),
        "YX".rjust(len(part.shape), "Q"),
        name=name or None,
        channel_names=(channel,) if channel else (),
        chunks=tuple(map(int, getattr(part, "tile_shape", rows))),
        description=part.header.tostring(sep="\n", endcard=False, padding=False),
    )
