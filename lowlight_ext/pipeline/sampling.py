"""The parts of an image that the analysis reads. They depend on its shape alone."""

import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowlight_ext.image.axes import Index, Layout, Source, pieces, shape_of
from lowlight_ext.image.cells import Cell
from lowlight_ext.image.ranges import unmasked
from lowlight_ext.image.storage import block_shape, chunks_of, filled_by, gathered, read
from lowlight_ext.noise.patches import GOLDEN
from lowlight_ext.pipeline.tiles import even_spans, tile_grid

_LEAST_PER_IMAGE = 2**20
_CHANNELS_IN_FULL = 4
CELL_SIDE = 640
_IN_ONE_PIECE = 4  # A lone plane is one cell, if so many like it could be sampled.


def is_dask(image: object) -> bool:
    return "dask.array" in sys.modules and isinstance(image, sys.modules["dask.array"].Array)


def sample(
    image: Source,
    layout: Layout,
    images: int,
    most: int = 256,
    most_pixels: int = 2**24,
    *,
    whole: bool = False,
) -> Iterator[Cell]:
    """Yield at `most` so many cells, spread over one of `images` that are analysed together.

    If it is to be `whole`, an exported model can take the same sample.
    """
    pixels = max(most_pixels // images, _LEAST_PER_IMAGE)
    pixels = pixels * _CHANNELS_IN_FULL // max(layout.channels, _CHANNELS_IN_FULL)
    plane = math.prod(layout.plane_shape)
    is_whole = whole and layout.planes == 1 and _IN_ONE_PIECE * plane <= pixels
    places = list(_cells(layout, pixels, most, plane if is_whole else CELL_SIDE))
    cells: Any = gathered(image, places)
    if is_dask(image) and not filled_by(places, image.dtype.itemsize):
        # Together, so that no chunk is made twice.
        cells = sys.modules["dask"].compute(*(image[index] for index in places))
    for number, (index, cell) in enumerate(zip(places, cells, strict=True)):
        rows, columns = (
            (index[axis].start / layout.shape[axis], index[axis].stop / layout.shape[axis])
            for axis in (layout.y, layout.x)
        )
        planes = unmasked(layout.to_batch(np.asanyarray(cell)))[0]
        alpha = planes[-1] if layout.alpha else None
        yield Cell(planes[: layout.channels], rows, columns, alpha, number, len(places))


def everything(image: Source, layout: Layout) -> Iterator[NDArray[Any]]:
    """Yield the whole image as N×C×H×W batches without alpha."""
    sides = shape_of(tuple(spans[0] for spans in tile_grid(layout, 2048, 1, all_channels=True)))
    if chunks := chunks_of(image):
        blocks = block_shape(chunks, sides, image.dtype.itemsize)
        sides = tuple(sides[a] if a == layout.channel else side for a, side in enumerate(blocks))
    for index in pieces(layout.shape, sides):
        yield unmasked(layout.to_batch(read(image, index)))[:, : layout.channels]


def _cells(layout: Layout, pixels: int, most: int, side: int) -> Iterator[Index]:
    rows, columns = (even_spans(layout.shape[axis], side, 8) for axis in (layout.y, layout.x))
    per_plane = len(rows) * len(columns)
    total = layout.planes * per_plane
    fitting = pixels * per_plane // (layout.shape[layout.y] * layout.shape[layout.x])
    count = min(total, max(fitting, 1), most)
    # Z runs fastest however the axes are stored, so that their order changes no result.
    axes = sorted(layout.plane_axes, key=lambda axis: axis == layout.z)
    for step in range(count):
        # One from each stretch, at a place that shares no period with the image. The first and
        # last are always taken: a series that bleaches or grows has its extremes there.
        start, stop = step * total // count, (step + 1) * total // count
        last = 0 < step == count - 1
        cell = stop - 1 if last else start + int((stop - start) * (step * GOLDEN % 1))
        plane, place = divmod(cell, per_plane)
        index = list(
            layout.at(layout.whole, rows[place // len(columns)], columns[place % len(columns)])
        )
        for axis in reversed(axes):
            plane, position = divmod(plane, layout.shape[axis])
            index[axis] = slice(position, position + 1)
        yield tuple(index)
