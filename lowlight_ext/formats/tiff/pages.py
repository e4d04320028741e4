"""Hands the pixels of a series to tifffile a strip or a tile at a time."""

import itertools
import math
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any, Literal

import imagecodecs
import numpy as np

from lowlight_ext.image.axes import Source
from lowlight_ext.workers import IN_TURN, threads

_STRIP_BYTES = 2**18
_TILE_SIDE = 512
_EFFORT = 1  # Noise hardly compresses, so more only takes longer.
_PAGE_BYTES_FOR_THREADS = 2**19


def segments(
    pixels: Source, axes: str, order: Literal["<", ">"], *, compressed: bool, tiled: bool
) -> tuple[Iterator[bytes], dict[str, Any]]:
    """Return the stored bytes of pixels whose axes end in YX or YXS, and how tifffile tags them.

    tifffile compresses only whole pages, and a page may be larger than memory.
    """
    dtype, y = pixels.dtype, axes.index("Y")
    height, width, samples = (*pixels.shape[y:], 1)[:3]
    rows, columns = max(_STRIP_BYTES // (width * samples * dtype.itemsize), 1), width
    options: dict[str, Any] = {"rowsperstrip": rows} if compressed else {}
    if tiled:
        rows = columns = _TILE_SIDE
        options = {"tile": (rows, columns)}
    if compressed:
        # Every reader knows deflate. With a predictor as well, ImageJ shows noise.
        options["compression"] = "adobe_deflate"

    def raw() -> Iterator[bytes]:
        corners = itertools.product(
            np.ndindex(pixels.shape[:y]), range(0, height, rows), range(0, width, columns)
        )
        for position, top, left in corners:
            plane = tuple(slice(at, at + 1) for at in position)
            part = pixels[(*plane, slice(top, top + rows), slice(left, left + columns))]
            part = part.reshape(*part.shape[y : y + 2], samples)
            if tiled:
                part = np.pad(part, [(0, rows - len(part)), (0, columns - part.shape[1]), (0, 0)])
            yield part.astype(dtype.newbyteorder(order), copy=False).tobytes()

    def deflated() -> Iterator[bytes]:
        is_large = height * width * samples * dtype.itemsize >= _PAGE_BYTES_FOR_THREADS
        with threads() if is_large else nullcontext(IN_TURN) as workers:
            tasks = (partial(imagecodecs.deflate_encode, content, _EFFORT) for content in raw())
            yield from (bytes(encoded()) for encoded in workers.run(tasks))

    shape = (math.prod(pixels.shape[:y]), height, width, samples)[: 4 if samples > 1 else 3]
    return deflated() if compressed else raw(), options | {"shape": shape, "dtype": dtype}
