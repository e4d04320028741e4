"""Reads DeltaVision stacks."""

from contextlib import ExitStack
from pathlib import Path

import mrc
import numpy as np

from lowlight_ext.formats import units
from lowlight_ext.formats.document import Document, Series
from lowlight_ext.formats.scenes import split
from lowlight_ext.formats.views import mapped, whole

_HEADER_BYTES = 1024


def read(path: Path, resources: ExitStack) -> Document:
    with mrc.DVFile(path) as file:
        header, axes, dtype = file.hdr, file.axes, file.dtype
        shape = tuple(max(size, 1) for size in file.shape)  # Older files say 0 for one time.
    steps = units.steps("µm", X=header.dx, Y=header.dy, Z=header.dz)
    # Each plane has some integers and then some floats, of which the second is its time.
    count, seconds = header.n_ints + header.n_floats, None
    if shape[axes.index("T")] > 1 and header.n_floats > 1 and header.ext_hdr_len:
        floats = np.dtype(f"{dtype.str[0].replace('|', '<')}f4")
        notes = whole(mapped(path, _HEADER_BYTES, (*shape[:3], count), floats))
        seconds = notes[..., header.n_ints + 1]
    waves = [header.wave1, header.wave2, header.wave3, header.wave4, header.wave5][: header.nc]
    series = Series(
        mapped(path, _HEADER_BYTES + header.ext_hdr_len, shape, dtype),
        axes,
        steps=steps,
        channel_names=tuple(f"{wave} nm" for wave in waves) if all(waves) else (),
    )
    return Document("instrument", split(series, seconds))
