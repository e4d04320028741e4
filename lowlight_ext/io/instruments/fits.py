"""Reads FITS: a series for each image extension, with its header as the description."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from astropy.io import fits

from lowlight_ext.image.axes import Index
from lowlight_ext.io.document import Document, Series
from lowlight_ext.io.quiet import quietly
from lowlight_ext.io.scenes import split
from lowlight_ext.io.views import OnDemand, too_small

_EXTENSION = b"XTENSION"


def read(path: Path, resources: ExitStack) -> Document:
    handle = resources.enter_context(path.open("rb"))
    with quietly():
        parts = resources.enter_context(fits.open(handle, memmap=False, lazy_load_hdus=False))
        places = [part.fileinfo() for part in parts]
        # astropy stops at a header that is cut, and only warns.
        handle.seek(places[-1]["datLoc"] + places[-1]["datSpan"])
        if (rest := handle.read(len(_EXTENSION))) and _EXTENSION.startswith(rest):
            raise ValueError(f"it is cut short or damaged, in extension {len(parts)}")
        series = []
        for part, place in zip(parts, places, strict=True):
            if part.is_image and len(part.shape) >= 2 and all(part.shape):
                # Some programs leave out the padding of the last block.
                size = place["datSpan"] if isinstance(part, fits.CompImageHDU) else part.size
                if place["datLoc"] + size > path.stat().st_size:
                    raise too_small(part.shape)
                series += split(_series(part))
    return Document("instrument", series)


def _series(part: Any) -> Series:
    def read_part(index: Index) -> Any:
        with quietly():
            return part.section[index].astype(dtype, copy=False)

    # The scaling in the header decides the dtype.
    dtype = part.section[(slice(0, 1),) * len(part.shape)].dtype.newbyteorder("=")
    name = part.name if part.name != "PRIMARY" else ""
    # Extensions hold different quantities, such as a variance, which must not share a range.
    channel = " ".join(filter(None, [name, str(part.header.get("FILTER", "")).strip()]))
    return Series(
        OnDemand(tuple(part.shape), dtype, read_part),
        "YX".rjust(len(part.shape), "Q"),
        name=name or None,
        channel_names=(channel,) if channel else (),
        description=part.header.tostring(sep="\n", endcard=False, padding=False),
    )
