"""Micrographs to train on: each channel of each file or array, a bounded piece at a time."""

import contextlib
import itertools
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from lowlight_ext.formats import dispatch
from lowlight_ext.formats.document import Series
from lowlight_ext.image.axes import (
    ChannelAxis,
    Index,
    Layout,
    Source,
    StackAxis,
    check_image,
    find_layout,
    shape_of,
)
from lowlight_ext.image.ranges import unmasked
from lowlight_ext.methods import load_method
from lowlight_ext.pipeline.layouts import settled
from lowlight_ext.pipeline.tiles import even_spans
from lowlight_ext.runs.folders import pair_by_stem
from lowlight_ext.training.patches import POOL_SIDE
from lowlight_ext.training.sources import Images, Picture, files_in

_PIECE_PIXELS = 2**22
SAMPLE_PIXELS = 2**23  # More than a run of a few minutes can look at closely.

Item = Path | NDArray[Any]


class Place(NamedTuple):
    """Of a piece."""

    name: str
    item: Item
    series: int
    span: Index

    @property
    def pixels(self) -> int:
        return math.prod(shape_of(self.span))

    def read(self) -> NDArray[Any]:
        with _opened(self.item) as series:
            return read_piece(*series[self.series], self.span)


class Micrographs:
    """A source of clean pictures, which have the planes of a stack in place of channels."""

    largest = POOL_SIDE

    def __init__(self, role: str, images: Images) -> None:
        self.places = places_in(listed(role, images))

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: int) -> list[Picture]:
        planes = self.places[index].read().astype(np.float64)
        if not np.isfinite(planes).all():
            raise ValueError(f"{self.places[index].name} holds NaN or infinite pixels")
        # Hot pixels would otherwise set the scale.
        black, white = np.percentile(planes, [0.05, 99.99])
        return [Picture(np.moveaxis(planes - black, 0, -1), float(white - black) or 1.0)]


def listed(role: str, images: Images) -> list[tuple[str, Item]]:
    """Name each image. One array is one image, as it is for `enhance`."""
    if isinstance(images, str | os.PathLike):
        return [(str(path), path) for path in files_in(Path(images))]
    arrays = [images] if isinstance(images, np.ndarray) else images
    if not len(arrays):
        raise ValueError(f"{role} holds no images")
    return [(f"{role}[{number}]", np.asanyarray(each)) for number, each in enumerate(arrays)]


def places_in(items: Sequence[tuple[str, Item]]) -> list[Place]:
    places = []
    for name, item in items:
        with _opened(item) as series:
            for number, (_, layout) in enumerate(series):
                places += [Place(name, item, number, span) for span in pieces_of(layout)]
    return places


def paired_places(low: Images, high: Images) -> list[tuple[Place, Place]]:
    """Match folders' files by their stems, and all else by position."""
    lows, highs = listed("low", low), listed("high", high)
    if len(lows) > 1 and all(isinstance(side[0][1], Path) for side in (lows, highs)):
        files = pair_by_stem(*([Path(name) for name, _ in side] for side in (lows, highs)))
        lows, highs = ([(str(path), path) for path in side] for side in zip(*files, strict=True))
    if len(lows) != len(highs):
        raise ValueError(f"pairs need as many low as high images, not {len(lows)} and {len(highs)}")
    pairs: list[tuple[Place, Place]] = []
    for one, other in zip(lows, highs, strict=True):
        first, second = places_in([one]), places_in([other])
        if [place[2:] for place in first] != [place[2:] for place in second]:
            raise ValueError(f"a pair must have one shape, which {one[0]} and {other[0]} have not")
        pairs += zip(first, second, strict=True)
    return pairs


def pieces_of(layout: Layout, stack_axis: StackAxis = "auto") -> list[Index]:
    """Cut an image into parts of one channel, with neighbouring planes where it has some."""
    method = load_method("fluorescence", torch.device("cpu"))
    layout = settled(layout, method, stack_axis, rgba=False)
    grid = [even_spans(size, 1) for size in layout.shape]
    side = POOL_SIDE if layout.stack is None else POOL_SIDE // 2
    for axis in (layout.y, layout.x):
        grid[axis] = even_spans(layout.shape[axis], side)
    if layout.channel is not None:
        grid[layout.channel] = even_spans(layout.channels, 1)
    if layout.stack is not None:
        area = grid[layout.y][0].stop * grid[layout.x][0].stop
        grid[layout.stack] = even_spans(layout.shape[layout.stack], _PIECE_PIXELS // 2 // area)
    return list(itertools.product(*grid))


def read_piece(image: Source, layout: Layout, span: Index) -> NDArray[Any]:
    """Return D×H×W pixels."""
    return layout.to_batch(unmasked(image[span]))[:, 0]


def spread_sample(sizes: Sequence[int], pixels: int = SAMPLE_PIXELS) -> list[int]:
    """Choose pieces from all over, until they hold so many pixels."""
    order = np.random.default_rng(0).permutation(len(sizes))
    count = np.searchsorted(np.cumsum(np.take(sizes, order)), pixels) + 1
    return sorted(order[:count].tolist())


@contextlib.contextmanager
def _opened(item: Item) -> Iterator[list[tuple[Source, Layout]]]:
    if isinstance(item, Path):
        with dispatch.opened(item) as document:
            yield [(each.pixels, _layout(each)) for each in document.series]
    else:
        check_image(item)
        yield [(item, find_layout(item, _short_axis(item.shape), model_named=True))]


def _layout(series: Series) -> Layout:
    unnamed = "Q" in series.axes and not {"C", "S"} & set(series.axes)
    return series.with_axes(None, _short_axis(series.pixels.shape) if unnamed else "auto")[1]


def _short_axis(shape: tuple[int, ...]) -> ChannelAxis:
    """What could be channels or a few planes is safely learnt from one by one."""
    short = (axis for axis, size in enumerate(shape) if 2 <= size <= 4 and len(shape) > 2)
    return next(short, "auto")
