"""Reads FITS: a series for each image extension, with its header as the description."""

import math
import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from astropy.io import fits

from lowlight_ext.formats.document import Document, Series
from lowlight_ext.formats.errors import ContentError
from lowlight_ext.formats.instruments import bayer
from lowlight_ext.formats.quiet import quietly
from lowlight_ext.formats.scenes import split
from lowlight_ext.formats.views import OnDemand, too_small
from lowlight_ext.image.axes import Index

_EXTENSION = b"XTENSION"
_BLOCK_BYTES = 2880
_MOST_FIELDS = 999  # Axes or columns, by the standard.
_STANDARD = (fits.PrimaryHDU, fits.ImageHDU, fits.BinTableHDU, fits.TableHDU)


def read(path: Path, resources: ExitStack) -> Document:
    handle = resources.enter_context(path.open("rb"))
    with quietly():
        _check(handle)
        handle.seek(0)
        parts = resources.enter_context(fits.open(handle, memmap=False, lazy_load_hdus=False))
        series, left_out = [], []
        for number, part in enumerate(parts):
            if not isinstance(part, _STANDARD):
                left_out.append(f"its extension {number} is of a type that is not standard")
            elif part.is_image and len(part.shape) >= 2 and all(part.shape):
                series += split(_by_colour(_series(part), part.header))
    return Document("instrument", series, left_out=tuple(left_out))


def _check(handle: BinaryIO) -> None:
    """Walk the headers. astropy trusts their counts, and only warns where a file ends early."""
    size, number = handle.seek(0, os.SEEK_END), 1
    handle.seek(0)
    header = fits.Header.fromfile(handle, padding=False)
    if header.get("SIMPLE") is not True:
        raise ContentError("its header says that it does not follow the FITS standard")
    may_have_more = header.get("EXTEND")
    while True:
        if max(header["NAXIS"], header.get("TFIELDS", 0)) > _MOST_FIELDS:
            raise ContentError(f"it is damaged, in the header of its part {number}")
        shape = [header[f"NAXIS{axis}"] for axis in range(header["NAXIS"], 0, -1)]
        values = math.prod(shape[:-1] if header.get("GROUPS") else shape) if shape else 0
        values = (values + header.get("PCOUNT", 0)) * header.get("GCOUNT", 1)
        end = handle.tell() + values * abs(header["BITPIX"]) // 8
        if not handle.tell() <= end <= size:
            raise too_small(shape)
        # Some programs leave out the padding of the last block, and others add more.
        start = handle.seek(end + -end % _BLOCK_BYTES)
        if end < size < start:
            raise ContentError(f"it is cut short, after its part {number}")
        rest = handle.read(len(_EXTENSION))
        if rest != _EXTENSION:
            is_erased = may_have_more and not any(rest) and size - start >= 2 * _BLOCK_BYTES
            if is_erased or (any(rest) and _EXTENSION.startswith(rest.rstrip(b"\0"))):
                raise ContentError(f"it is cut short or damaged, after its part {number}")
            return
        handle.seek(start)
        header, number = fits.Header.fromfile(handle, padding=False), number + 1
        may_have_more = True


def _series(part: Any) -> Series:
    def read_part(index: Index) -> Any:
        with quietly():
            return part.section[index].astype(dtype, copy=False)

    name = part.name if part.name != "PRIMARY" else ""
    # Extensions hold different quantities, such as a variance, which must not share a range.
    channel = " ".join(filter(None, [name, str(part.header.get("FILTER", "")).strip()]))
    rows = (*[1] * (len(part.shape) - 1), part.shape[-1])  # astropy reads parts of them one by one.
    chunks = tuple(map(int, getattr(part, "tile_shape", rows)))
    if isinstance(part, fits.CompImageHDU):
        tiles = np.ceil(np.divide(part.shape, chunks)).prod()
        if tiles > len(part.compressed_data):
            raise too_small(part.shape)
    # The scaling in the header decides the dtype.
    dtype = part.section[(slice(0, 1),) * len(part.shape)].dtype.newbyteorder("=")
    return Series(
        OnDemand(tuple(part.shape), dtype, read_part),
        "YX".rjust(len(part.shape), "Q"),
        name=name or None,
        channel_names=(channel,) if channel else (),
        chunks=chunks,
        description=part.header.tostring(sep="\n", endcard=False, padding=False),
    )


def _by_colour(series: Series, header: Any) -> Series:
    """Take apart the raw frames of a colour camera."""
    stated = str(header.get("BAYERPAT") or header.get("COLORTYP", "")).strip().upper()
    # MaxIm DL says only that there is a pattern.
    filters = bayer.pattern("????" if stated == "VALID" else stated)
    is_developed = series.pixels.shape[:-2] == (3,)  # Some programs keep the keyword for RGB.
    if filters is None or is_developed or min(series.pixels.shape[-2:]) < len(filters):
        return series
    offsets = [-int(header.get(f"{axis}BAYROFF", 0)) for axis in "YX"]
    filters = np.roll(filters, offsets, (0, 1))
    if header.get("ROWORDER") == "BOTTOM-UP":  # The pattern starts at the top all the same.
        filters = np.roll(filters[::-1], series.size("Y"), 0)
    phases = bayer.as_channels(series, filters)
    names = (" ".join([*series.channel_names, name]) for name in phases.channel_names)
    return replace(phases, channel_names=tuple(names))
