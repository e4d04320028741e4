"""Runs a plan tile after tile, into anything that can be written to."""

import itertools
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowlight_ext.image.axes import Grid, Index, Sink, Source, shape_of
from lowlight_ext.image.ranges import joined
from lowlight_ext.image.storage import ReadAhead, chunks_of
from lowlight_ext.pipeline import colours, means, rendering, tally
from lowlight_ext.pipeline.plan import Plan
from lowlight_ext.pipeline.recipe import Recipe

MOST_CLIPPED = 0.01
_KEPT_BYTES = 2**28  # Of the planes that the next tiles along a stack will need again.
_KEPT_MEAN_VALUES = 2**26  # Of each block of frames.
_PLANES_FOR_A_MEAN = 8  # Making the mean of a plane takes as much memory as keeping so many.


def run(
    plan: Plan,
    source: Source,
    sink: Sink,
    planes: Index | None = None,
    report: Callable[[float], None] = lambda done: None,
) -> Recipe:
    """Fill `sink` for all planes or some, and report the share done after each tile.

    Returns the recipe as it was applied, with what it clipped and removed of these pixels.
    """
    planes = planes or plan.layout.whole
    return tally.applied(plan, fill(plan, source, sink, planes, report), planes)


def fill(
    plan: Plan,
    source: Source,
    sink: Sink,
    planes: Index,
    report: Callable[[float], None] = lambda done: None,
    *,
    surveyed: rendering.Surveys = None,
) -> tally.Tally:
    """The planes are `surveyed` as they come, unless that is given."""
    plan, source, sink = colours.in_srgb(plan, source, sink)
    layout, grid, order = plan.layout, plan.grid_over(planes), _order(plan, source)
    total, counts, region = math.prod(map(len, grid)), tally.empty(), plan.window_over(grid)
    # Means are read ahead of their frames, and beyond `planes`.
    all_frames = tuple(layout.whole[a] if a == layout.movie else s for a, s in enumerate(region))
    kept = means.Kept(plan, _reading_ahead(plan, source, order, all_frames), order, region)
    source = _reading_ahead(plan, source, order, region)
    if (
        layout.stack is not None
        and order[-1] != layout.movie
        and not isinstance(source, np.ndarray)
    ):
        source = _Overlapping(source, layout.stack, 2 * plan.needs.stack_halo, planes)
    surveyed_planes, is_given = None, surveyed is not None
    for done, tile in enumerate(_in_order(grid, order), start=1):
        if not is_given and (these := layout.at(tile, slice(0), slice(0))) != surveyed_planes:
            surveyed_planes, surveyed = these, rendering.read_survey(plan, source, tile)
        context = rendering.Context(surveyed, kept.for_tile(tile))
        sink[tile], count = rendering.render(plan, source, tile, context)
        counts += count
        report(done / total)
    return counts


def warn_of_clipping(
    applied: Recipe, *, borrowed: bool, about: str = "", stacklevel: int = 1
) -> None:
    """A recipe is `borrowed` if it may come from other images, and so may be far too narrow."""
    share = applied.clipped + applied.compressed * borrowed
    if share > MOST_CLIPPED:
        verb = "clips or compresses" if share > applied.clipped else "clips"
        together = "analyze this image together with the others, or " * borrowed
        message = f"the recipe {verb} {share:.1%} of the pixels: {together}pass a wider in_range"
        warnings.warn(about + message, UserWarning, stacklevel=stacklevel + 1)


def _reading_ahead(plan: Plan, source: Source, order: list[int], region: Index) -> Source:
    chunks = chunks_of(source)
    return ReadAhead(source, chunks, plan.layout, order, region) if chunks else source


def _order(plan: Plan, source: Source) -> list[int]:
    """Go plane by plane, as files are stored, unless too much would have to be kept for that."""
    layout, order = plan.layout, list(range(len(source.shape)))
    stack, movie = ([] if axis is None else [axis] for axis in (layout.stack, layout.movie))
    if not stack and not movie:
        return order
    outer = [axis for axis in layout.plane_axes if axis not in stack + movie]
    inner = [axis for axis in order if axis not in layout.plane_axes]
    values, chunks = math.prod(layout.shape[axis] for axis in inner), chunks_of(source)
    depth = max([2 * plan.needs.stack_halo, *(chunks[axis] for axis in stack if chunks)])
    within = (
        stack + inner if depth * source.dtype.itemsize * values <= _KEPT_BYTES else inner + stack
    )
    planes = math.prod(layout.shape[axis] for axis in stack)
    frames = math.prod(chunks[axis] for axis in movie) if chunks else 1
    is_small = max(planes, _PLANES_FOR_A_MEAN) * values <= _KEPT_MEAN_VALUES
    is_small &= frames * source.dtype.itemsize * values <= _KEPT_BYTES
    return outer + movie + within if is_small or plan.frame_by_frame else outer + within + movie


def _in_order(grid: Grid, order: list[int]) -> Iterator[Index]:
    for spans in itertools.product(*(grid[axis] for axis in order)):
        yield tuple(spans[order.index(axis)] for axis in range(len(grid)))


class _Overlapping:
    """Keeps the last planes of each window until the next one along the stack has taken them."""

    def __init__(self, source: Source, axis: int, overlap: int, planes: Index) -> None:
        self.shape, self.dtype = source.shape, source.dtype
        self._source, self._axis, self._overlap = source, axis, overlap
        self._end = min(planes[axis].stop + overlap // 2, source.shape[axis])
        self._kept: dict[Any, tuple[int, NDArray[Any]]] = {}

    def __getitem__(self, index: Index) -> NDArray[Any]:
        axis, span = self._axis, index[self._axis]
        column = tuple((s.start, s.stop) for a, s in enumerate(index) if a != axis)
        before, parts, start = (slice(None),) * axis, [], span.start
        if column in self._kept:
            first, kept = self._kept.pop(column)
            if first <= start:
                parts = [kept[*before, start - first : span.stop - first]]
                start += parts[0].shape[axis]
        if start < span.stop:
            rest = (*index[:axis], slice(start, span.stop), *index[axis + 1 :])
            parts.append(np.asanyarray(self._source[rest]))
        pixels = joined(parts, axis)
        if span.stop < self._end:
            depth = min(self._overlap, shape_of(index)[axis])
            self._kept[column] = span.stop - depth, pixels[*before, -depth:].copy()
        return pixels
