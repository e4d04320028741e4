"""Builds a dask array from the same tiles as a NumPy result has, so that the two are equal."""

from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import NDArray

from lowlight_ext.image.axes import Grid, Index, relative_to, shape_of
from lowlight_ext.pipeline import rendering, surveys
from lowlight_ext.pipeline.loop import warn_of_clipping
from lowlight_ext.pipeline.plan import Plan


def apply_lazily(plan: Plan, image: da.Array, *, warn: bool) -> da.Array:
    layout = plan.layout
    first = tuple(spans[0] for spans in plan.grid)
    windows = list(plan.grid)
    for axis in (layout.y, layout.x, *([] if layout.stack is None else [layout.stack])):
        tiles = ((*first[:axis], span, *first[axis + 1 :]) for span in plan.grid[axis])
        windows[axis] = [plan.window(tile)[axis] for tile in tiles]
    inputs = [_chunk_per_span(image, windows)]

    if plan.needs_survey(first):
        mosaics = []
        for stride in plan.needs.survey_strides:
            parts = list(plan.grid)
            for axis in (layout.y, layout.x):
                parts[axis] = surveys.spans(layout.shape[axis], stride)
            mosaics.append(_chunk_per_span(image, parts).rechunk({layout.y: -1, layout.x: -1}))
        ones = tuple((1,) * blocks for blocks in mosaics[0].numblocks)
        inputs.append(
            da.map_blocks(_survey, *mosaics, plan=plan, chunks=ones, meta=np.empty(0, object))
        )

    chunks = tuple(shape_of(tuple(spans)) for spans in plan.grid)
    meta = da.utils.meta_from_array(image, dtype=plan.dtype)
    result = da.map_blocks(_render, *inputs, plan=plan, warn=warn, chunks=chunks, meta=meta)
    return result.rechunk(image.chunks, method="tasks")


def _chunk_per_span(image: da.Array, grid: Grid) -> da.Array:
    """Return an array whose chunks are the spans of `grid`, which may overlap or leave gaps."""
    for axis, spans in enumerate(grid):
        if sum(shape_of(tuple(spans))) != image.shape[axis]:
            image = da.concatenate([image[(slice(None),) * axis + (span,)] for span in spans], axis)
    return image.rechunk(tuple(shape_of(tuple(spans)) for spans in grid), method="tasks")


@dataclass(frozen=True)
class _Window:
    """One chunk, indexed as the whole array is."""

    pixels: NDArray[Any]
    place: Index
    shape: tuple[int, ...]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.pixels.dtype

    def __getitem__(self, index: Index) -> NDArray[Any]:
        return self.pixels[relative_to(index, self.place)]


def _tile(plan: Plan, block_id: tuple[int, ...]) -> Index:
    return tuple(spans[position] for spans, position in zip(plan.grid, block_id, strict=True))


def _survey(*mosaics: NDArray[Any], plan: Plan, block_id: tuple[int, ...] = ()) -> NDArray[Any]:
    holder = np.empty((1,) * len(block_id), object)
    holder.flat[0] = rendering.survey(plan, _tile(plan, block_id), *mosaics)
    return holder


def _render(
    window: NDArray[Any],
    survey: NDArray[Any] | None = None,
    *,
    plan: Plan,
    warn: bool,
    block_id: tuple[int, ...] = (),
) -> NDArray[Any]:
    tile = _tile(plan, block_id)
    source = _Window(np.asanyarray(window), plan.window(tile), plan.layout.shape)
    surveyed = None if survey is None else survey.item()
    result, beyond = rendering.render(plan, source, tile, surveyed)
    if warn:
        clipped, compressed = beyond / plan.samples(tile)
        warn_of_clipping(
            replace(plan.recipe, clipped=clipped, compressed=compressed), borrowed=True
        )
    return result.copy(order="C")
