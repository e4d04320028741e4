"""Builds a dask array from the same tiles as a NumPy result has, so that the two are equal.

The graph has one task for each tile, and one for each chunk of the result. Slicing and rechunking
would make nine for each chunk.
"""

import bisect
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from numpy.typing import NDArray

from lowlight_ext.image.axes import Grid, Index, relative_to, shape_of
from lowlight_ext.image.storage import Part, assembled, common
from lowlight_ext.methods.messages import BlockMean
from lowlight_ext.pipeline import means, rendering, surveys, tally
from lowlight_ext.pipeline.loop import warn_of_clipping
from lowlight_ext.pipeline.plan import Plan

Key = tuple[Any, ...]
# In values: of a larger chunk, a task is given only what it needs. A survey meets far more chunks.
_WHOLE_FOR_A_TILE, _WHOLE_FOR_A_SURVEY = 2**22, 2**18


def apply_lazily(plan: Plan, image: da.Array, *, warn: bool) -> da.Array:
    token = tokenize(image, plan, warn)
    graph: dict[Key, Any] = {}
    chunks = [
        [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(sides, initial=0))]
        for sides in image.chunks
    ]
    stored, tiles = _Blocks(image.name, chunks), _Blocks(f"enhance-tile-{token}", plan.grid)

    def needing(
        function: Callable[..., Any],
        blocks: _Blocks,
        places: Sequence[Index],
        *more: Key,
        largest: int = _WHOLE_FOR_A_TILE,
    ) -> Key:
        """Return a task that calls `function` with the parts that cover `places`."""
        parts: dict[Key, Index] = {}
        for place in places:
            for key, where in blocks.meeting(place):
                needed = common(place, where)
                if math.prod(shape_of(where)) <= largest or needed == where:
                    parts[key] = where
                    continue
                own = (f"enhance-cut-{token}", len(graph))
                graph[own], parts[own] = (partial(_cut, needed, where), key), needed
        return (partial(_with_parts, function, list(parts.values())), *parts, *more)

    for key, tile in tiles.meeting(plan.layout.whole):
        surveyed = []
        if plan.needs_survey(tile):
            planes = plan.layout.at(tile, slice(0, 0), slice(0, 0))
            surveyed = [(f"enhance-survey-{token}", *(span.start for span in planes))]
            if surveyed[0] not in graph:
                strides = plan.needs.survey_strides
                places = [p for s in strides for p in surveys.places(plan.layout, tile, s)]
                survey = partial(_survey, plan, tile)
                graph[surveyed[0]] = needing(survey, stored, places, largest=_WHOLE_FOR_A_SURVEY)
        averaged = []
        for place in means.places(plan, tile):
            averaged.append(
                (f"enhance-mean-{token}", *(n for s in place for n in (s.start, s.stop)))
            )
            if averaged[-1] not in graph:
                graph[averaged[-1]] = needing(partial(_mean, plan, place), stored, [place])
        render = partial(_render, plan, tile, warn)
        graph[key] = needing(render, stored, [plan.window(tile)], *surveyed, *averaged)

    result = _Blocks(f"enhance-{token}", chunks)
    for key, place in result.meeting(plan.layout.whole):
        graph[key] = needing(partial(_chunk, place, plan.dtype), tiles, [place])
    layers = HighLevelGraph.from_collections(result.name, graph, [image])  # type: ignore[arg-type, list-item]
    meta = da.utils.meta_from_array(image, dtype=plan.dtype)
    return da.Array(layers, result.name, image.chunks, meta=meta)


@dataclass(frozen=True)
class _Blocks:
    """The tasks of one name, each of which makes a block of a grid."""

    name: str
    grid: Grid

    def meeting(self, place: Index) -> list[tuple[Key, Index]]:
        along_axes = []
        for spans, wanted in zip(self.grid, place, strict=True):
            # An empty chunk is found too, if it lies within the place or at its ends.
            first = bisect.bisect_left(spans, wanted.start, key=lambda span: span.stop)
            last = bisect.bisect_right(spans, wanted.stop, key=lambda span: span.start)
            along_axes.append([n for n in range(first, last) if _meets(spans[n], wanted)])
        return [
            ((self.name, *at), tuple(spans[n] for spans, n in zip(self.grid, at, strict=True)))
            for at in itertools.product(*along_axes)
        ]


def _meets(span: slice, wanted: slice) -> bool:
    return span.start == span.stop or (span.start < wanted.stop and wanted.start < span.stop)


@dataclass(frozen=True)
class _Covered:
    """Parts of an array, indexed as the whole of it is."""

    parts: list[Part]
    shape: tuple[int, ...]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.parts[0][1].dtype

    def __getitem__(self, index: Index) -> NDArray[Any]:
        meeting = [part for part in self.parts if min(shape_of(common(part[0], index))) > 0]
        return assembled(index, meeting)


def _with_parts(function: Callable[..., Any], places: list[Index], *inputs: Any) -> Any:
    parts = [(place, np.asanyarray(pixels)) for place, pixels in zip(places, inputs, strict=False)]
    return function(parts, *inputs[len(places) :])


def _cut(needed: Index, where: Index, pixels: NDArray[Any]) -> NDArray[Any]:
    return pixels[relative_to(needed, where)]


def _survey(plan: Plan, tile: Index, parts: list[Part]) -> rendering.Surveys:
    return rendering.read_survey(plan, _Covered(parts, plan.layout.shape), tile)


def _mean(plan: Plan, place: Index, parts: list[Part]) -> BlockMean:
    return means.block_mean(plan, _Covered(parts, plan.layout.shape), place)


def _render(plan: Plan, tile: Index, warn: bool, parts: list[Part], *more: Any) -> NDArray[Any]:
    """After the parts come the survey, if the tile needs one, and then its means."""
    surveyed, averaged = (more[0], more[1:]) if plan.needs_survey(tile) else (None, more)
    averager = means.among(plan, list(zip(means.places(plan, tile), averaged, strict=True)))
    context = rendering.Context(surveyed, averager)
    result, counts = rendering.render(plan, _Covered(parts, plan.layout.shape), tile, context)
    if warn:
        warn_of_clipping(tally.applied(plan, counts, tile), borrowed=True)
    return result.copy(order="C")


def _chunk(place: Index, dtype: np.dtype[Any], tiles: list[Part]) -> NDArray[Any]:
    if not all(shape_of(place)):
        return np.empty(shape_of(place), dtype)
    pixels = assembled(place, tiles)
    # A view would keep a larger tile alive.
    return pixels.copy() if len(tiles) == 1 and tiles[0][0] != place else pixels
