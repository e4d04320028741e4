"""Clean micrographs to train on: each channel of each file or array, a bounded piece at a time."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowlight_ext.image.axes import Index, Layout, Source, check_image, find_layout
from lowlight_ext.io import formats
from lowlight_ext.io.folders import image_files
from lowlight_ext.pipeline.tiles import even_spans
from lowlight_ext.training.patches import POOL_SIDE
from lowlight_ext.training.sources import Images, Picture

_PIECE_PIXELS = 2**22


class Micrographs:
    """A source whose pictures have the planes of a stack in place of channels."""

    largest = POOL_SIDE

    def __init__(self, role: str, images: Images) -> None:
        items: list[Path | NDArray[Any]]
        if isinstance(images, str | os.PathLike):
            items = [*image_files(Path(images))]
        else:
            one = isinstance(images, np.ndarray) and (images.ndim < 3 or images.shape[2:] == (3,))
            items = [np.asarray(each) for each in ([images] if one else images)]
        if not items:
            raise ValueError(f"{role} holds no images")
        self._pieces = []
        for item in items:
            with _opened(item) as series:
                for number, (_, layout) in enumerate(series):
                    self._pieces += [(item, number, index) for index in _pieces(layout)]

    def __len__(self) -> int:
        return len(self._pieces)

    def __getitem__(self, index: int) -> list[Picture]:
        item, number, place = self._pieces[index]
        with _opened(item) as series:
            pixels, layout = series[number]
            planes = layout.to_batch(np.asarray(pixels[place]))[:, 0].astype(np.float64)
        if not np.isfinite(planes).all():
            name = item if isinstance(item, Path) else "a clean image"
            raise ValueError(f"{name} holds NaN or infinite pixels")
        # Hot pixels would otherwise set the scale.
        black, white = np.percentile(planes, [0.05, 99.99])
        return [Picture(np.moveaxis(planes - black, 0, -1), float(white - black) or 1.0)]


@contextlib.contextmanager
def _opened(item: Path | NDArray[Any]) -> Iterator[list[tuple[Source, Layout]]]:
    if isinstance(item, Path):
        with formats.opened(item) as document:
            yield [(each.pixels, each.with_axes(None, "auto")[1]) for each in document.series]
    else:
        check_image(item)
        yield [(item, find_layout(item, "auto", model_named=True))]


def _pieces(layout: Layout) -> Iterator[Index]:
    grid = [even_spans(size, 1) for size in layout.shape]
    for axis in (layout.y, layout.x):
        grid[axis] = even_spans(layout.shape[axis], POOL_SIDE)
    if layout.channel is not None:
        grid[layout.channel] = even_spans(layout.channels, 1)
    for axis in layout.plane_axes[-1:]:
        area = grid[layout.y][0].stop * grid[layout.x][0].stop
        grid[axis] = even_spans(layout.shape[axis], _PIECE_PIXELS // area)
    return itertools.product(*grid)
