"""Reads MRC, the format of electron microscopy."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import mrcfile
import numpy as np

from lowlight_ext.formats import units
from lowlight_ext.formats.document import Document, Series
from lowlight_ext.formats.errors import ContentError
from lowlight_ext.formats.quiet import quietly
from lowlight_ext.formats.scenes import split
from lowlight_ext.formats.views import OnDemand, mapped, too_small

_MODES = (0, 1, 2, 4, 6, 12)


def read(path: Path, resources: ExitStack) -> Document:
    # Many cameras fill in the header loosely, which only the permissive mode accepts.
    with quietly(), mrcfile.mmap(path, permissive=True) as file:
        header = file.header
        if file.data is None:
            if header.mode not in _MODES:
                raise ContentError(f"its pixels of mode {header.mode} cannot be read")
            raise too_small((int(header.nz), int(header.ny), int(header.nx)))
        shape, dtype, offset = file.data.shape, file.data.dtype, file.data.offset
        cell = dict(enumerate(file.voxel_size.item(), start=1))
    if dtype == np.int8 and header.dmax > np.iinfo(np.int8).max:
        dtype = np.dtype(np.uint8)  # As IMOD and older programs meant it.
    stored = pixels = mapped(path, offset, tuple(map(int, shape)), dtype)
    if stored.dtype == np.float16:  # Which OME-TIFF cannot hold.
        pixels = OnDemand(stored.shape, np.dtype(np.float32), lambda i: stored[i].astype("f4"))
    along = {"X": header.mapc, "Y": header.mapr, "Z": header.maps}
    sizes = {axis: float(str(np.float32(cell.get(int(own), 0)))) for axis, own in along.items()}
    sizes = {axis: size for axis, size in sizes.items() if size > 0}  # Negative means unknown.
    series = Series(pixels, "VZYX"[-len(shape) :], steps=units.steps("Å", **sizes))
    # Space group 0 marks particles, tilts or frames. So does the suffix, whatever the header says.
    is_volume = (
        header.ispg != mrcfile.constants.IMAGE_STACK_SPACEGROUP and path.suffix.lower() != ".mrcs"
    )
    found = [s if is_volume else replace(s, axes=s.axes.replace("Z", "P")) for s in split(series)]
    return Document("instrument", found)
