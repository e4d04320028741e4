"""Micrographs to train on: each channel of each file or array, a bounded piece at a time."""

import contextlib
import itertools
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from lowlight_ext.formats import dispatch
from lowlight_ext.formats.document import Series
from lowlight_ext.image import labelled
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

AXES = "TZYX"  # Of every piece: frames that give a mean, and planes that are neighbours.
_PIECE_PIXELS = 2**21
_SIDE_OF_MOVIES = 192  # It leaves room for some 60 frames.
_MOST_FRAMES = 96  # Of the means that `enhance` takes.
_DEPTH_OF_MOVIES = 7  # As far as neighbours reach.
SAMPLE_PIXELS = 2**23  # More than a run of a few minutes can look at closely.

Item = Path | NDArray[Any]


class Arranged(np.ndarray):
    """A piece that has been read, and so has the `AXES`, whatever their sizes suggest."""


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
        self.places = places_in(listed(role, images), movies=False)

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: int) -> list[Picture]:
        planes = self.places[index].read()[0].astype(np.float64)
        if not np.isfinite(planes).all():
            raise ValueError(f"{self.places[index].name} holds NaN or infinite pixels")
        # Hot pixels would otherwise set the scale.
        black, white = np.percentile(planes, [0.05, 99.99])
        return [Picture(np.moveaxis(planes - black, 0, -1), float(white - black) or 1.0)]


def listed(role: str, images: Images) -> list[tuple[str, Item]]:
    """Name each image. One array is one image, as it is for `enhance`."""
    if isinstance(images, str | os.PathLike):
        return [(str(path), path) for path in files_in(Path(images))]
    arrays: Any = [images] if hasattr(images, "shape") else images
    if not len(arrays):
        raise ValueError(f"{role} holds no images")
    arrays = [each if labelled.is_xarray(each) else np.asanyarray(each) for each in arrays]
    return [(f"{role}[{number}]", each) for number, each in enumerate(arrays)]


def places_in(items: Sequence[tuple[str, Item]], *, movies: bool = True) -> list[Place]:
    places = []
    for name, item in items:
        with _opened(item) as series:
            for number, (_, layout) in enumerate(series):
                spans = pieces_of(layout if movies else replace(layout, movie=None))
                places += [Place(name, item, number, span) for span in spans]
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


def with_roles(layout: Layout, stack_axis: StackAxis = "auto") -> Layout:
    """Settle along which axes planes help each other, as `enhance` does."""
    method = load_method("fluorescence", torch.device("cpu"))
    return settled(layout, method, stack_axis, rgba=False)


def pieces_of(layout: Layout) -> list[Index]:
    """Cut an image `with_roles` into parts of one channel, with the planes that help each other."""
    grid = [even_spans(size, 1) for size in layout.shape]
    side = POOL_SIDE if layout.stack is None else POOL_SIDE // 2
    for axis in (layout.y, layout.x):
        grid[axis] = even_spans(
            layout.shape[axis], side if layout.movie is None else _SIDE_OF_MOVIES
        )
    if layout.channel is not None:
        grid[layout.channel] = even_spans(layout.channels, 1)
    planes = _PIECE_PIXELS // (grid[layout.y][0].stop * grid[layout.x][0].stop)
    if layout.stack is not None:
        depth = planes if layout.movie is None else _DEPTH_OF_MOVIES
        grid[layout.stack] = even_spans(layout.shape[layout.stack], depth)
        planes //= grid[layout.stack][0].stop
    if layout.movie is not None:
        grid[layout.movie] = even_spans(layout.shape[layout.movie], min(planes, _MOST_FRAMES))
    return list(itertools.product(*grid))


def read_piece(image: Source, layout: Layout, span: Index) -> NDArray[Any]:
    pixels = unmasked(image[span])
    if layout.movie is None:
        return layout.to_batch(pixels)[None, :, 0]
    return layout.to_frames(pixels, layout.movie)[:, :, 0]


def spread_sample(sizes: Sequence[int], pixels: int = SAMPLE_PIXELS) -> list[int]:
    """Choose pieces from all over, until they hold so many pixels."""
    order = np.random.default_rng(0).permutation(len(sizes))
    count = np.searchsorted(np.cumsum(np.take(sizes, order)), pixels) + 1
    return sorted(order[:count].tolist())


@contextlib.contextmanager
def _opened(item: Item) -> Iterator[list[tuple[Source, Layout]]]:
    if isinstance(item, Path):
        with dispatch.opened(item) as document:
            yield [(each.pixels, with_roles(_layout(each))) for each in document.series]
    else:
        pixels = labelled.pixels_of(item) if labelled.is_xarray(item) else item
        check_image(pixels)
        yield [(pixels, with_roles(_layout_of_array(item)))]


def _layout_of_array(image: NDArray[Any]) -> Layout:
    if isinstance(image, Arranged):
        return Layout.named(image.shape, AXES)
    short, named = _short_axis(image.shape), None
    if labelled.is_xarray(image):
        named = labelled.layout_of(image, "auto", short, model_named=True)
    return named or find_layout(image, short, model_named=True)


def _layout(series: Series) -> Layout:
    unnamed = "Q" in series.axes and not {"C", "S"} & set(series.axes)
    return series.with_axes(None, _short_axis(series.pixels.shape) if unnamed else "auto")[1]


def _short_axis(shape: tuple[int, ...]) -> ChannelAxis:
    """What could be channels or a few planes is safely learnt from one by one."""
    short = (axis for axis, size in enumerate(shape) if 2 <= size <= 4 and len(shape) > 2)
    return next(short, "auto")
