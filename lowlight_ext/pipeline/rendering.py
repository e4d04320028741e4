"""From a tile's pixels to its result. Arrays, dask, files and layers all come here."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from lowlight_ext.engine import exclusive, running
from lowlight_ext.image import ranges
from lowlight_ext.image.axes import Index, Source, relative_to, shape_of
from lowlight_ext.methods.messages import Group, Restored, Window
from lowlight_ext.options import Options
from lowlight_ext.pipeline import means, surveys, tally
from lowlight_ext.pipeline.plan import Plan
from lowlight_ext.pipeline.tiles import halves

T = TypeVar("T")
Surveys = list[Any] | None
"""One for each group of channels."""


@dataclass(frozen=True)
class RestoredTile:
    index: Index
    groups: list[tuple[Group[Any], Restored[Any]]]
    original: NDArray[Any] | None
    """N×C×H×W as it was read, if it has alpha or a mask to give back."""

    def tally(self, device: torch.device) -> tally.Tally:
        with exclusive(device):
            return np.sum([tally.of(each) for _, each in self.groups], axis=0)


class Context(NamedTuple):
    """What a tile has to know of more than its window."""

    surveyed: Surveys
    averager: means.Averager | None = None
    """Without one, any means are made from the source."""


def render(plan: Plan, source: Source, tile: Index, context: Context) -> tuple[NDArray[Any], Any]:
    """Return a tile of the result, and its `RestoredTile.tally`."""

    def finished(restored: RestoredTile) -> tuple[Index, NDArray[Any], tally.Tally]:
        pixels = tone(plan, restored, plan.recipe.options)  # The one wait for a device.
        return restored.index, pixels, restored.tally(plan.device)

    places, parts, counts = zip(*in_parts(plan, source, tile, context, finished), strict=True)
    if len(parts) == 1:
        return parts[0], counts[0]
    result = np.empty_like(parts[0], shape=shape_of(tile))
    for place, part in zip(places, parts, strict=True):
        result[relative_to(place, tile)] = part
    return result, sum(counts)


def in_parts(
    plan: Plan, source: Source, tile: Index, context: Context, then: Callable[[RestoredTile], T]
) -> list[T]:
    """Restore a tile and pass it to `then`: whole, or halved until memory suffices."""
    try:
        return [then(restore(plan, source, tile, context))]
    except (torch.OutOfMemoryError, MemoryError):
        if (split := halves(plan.layout, tile, plan.needs.alignment)) is None:
            raise
    # Out here, the failed attempt's tensors have been freed.
    axis, parts = split
    surveyed, done = context.surveyed, []
    same_planes = surveyed is not None and axis not in plan.layout.plane_axes
    for part in parts:
        own = surveyed if same_planes else read_survey(plan, source, part)
        done += in_parts(plan, source, part, context._replace(surveyed=own), then)
    return done


def restore(plan: Plan, source: Source, tile: Index, context: Context) -> RestoredTile:
    """Read a tile with its surroundings, and run the networks."""
    layout, place, method = plan.layout, plan.window(tile), plan.method
    batch, inner = layout.to_batch(np.asanyarray(source[place])), relative_to(tile, place)
    window = Window(
        ranges.unmasked(batch),
        (inner[layout.y], inner[layout.x]),
        _around(plan, tile, place),
        (place[layout.y].start, place[layout.x].start),
        layout.plane_shape,
        layout.plane_numbers(tile),
        alpha=_alpha(plan, batch),
    )
    averager = context.averager or partial(means.block_mean, plan, source)
    groups, surveyed, around_in_time = [], context.surveyed, means.of_tile(plan, tile, averager)
    with running(plan.device):
        for number, (channels, group) in enumerate(plan.groups(tile)):
            own = replace(
                window,
                pixels=window.pixels[:, channels],
                survey=surveyed and surveyed[number],
                means=around_in_time and around_in_time.of_channels(channels),
            )
            groups.append((group, method.restore(own, group)))
    kept = layout.alpha or np.ma.isMaskedArray(batch)
    return RestoredTile(tile, groups, window.tile(batch) if kept else None)


def tone(plan: Plan, tile: RestoredTile, options: Options) -> NDArray[Any]:
    """Finish a tile with the strength and the amount of denoising in `options`."""
    method, original = plan.method, tile.original
    with running(plan.device):
        parts = [
            method.tone(restored, replace(group, options=options), plan.dtype)
            for group, restored in tile.groups
        ]
    if original is not None and plan.layout.alpha:
        parts.append(_converted_alpha(plan, np.asarray(original[:, -1:])))
    batch = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1, dtype=plan.dtype)
    if isinstance(original, np.ma.MaskedArray):
        mask = np.ma.getmaskarray(original)
        batch = np.ma.array(
            np.where(mask, ranges.cast(original.data, plan.dtype), batch), mask=mask
        )
    return plan.layout.from_batch(batch, tile.index)


def read_survey(plan: Plan, source: Source, tile: Index) -> Surveys:
    """Survey the planes that a tile lies in, if it needs that."""
    if not plan.needs_survey(tile):
        return None
    strides = plan.needs.survey_strides
    return survey(plan, tile, *(surveys.mosaic(source, plan.layout, tile, s) for s in strides))


def survey(plan: Plan, tile: Index, *mosaics: NDArray[Any]) -> list[Any]:
    """Survey each group of channels, from a mosaic for each stride."""
    batches = [ranges.unmasked(plan.layout.to_batch(mosaic)) for mosaic in mosaics]
    results = []
    with running(plan.device):
        for channels, group in plan.groups(tile):
            samples = [
                plan.method.sample(batch[:, channels], _alpha(plan, batch), stride, group)
                for batch, stride in zip(batches, plan.needs.survey_strides, strict=True)
            ]
            results.append(plan.method.survey(samples, group))
    return results


def _alpha(plan: Plan, batch: NDArray[Any]) -> NDArray[Any] | None:
    return np.asarray(batch[:, -1:]) if plan.layout.alpha else None


def _around(plan: Plan, tile: Index, window: Index) -> NDArray[np.intp] | None:
    layout, reach = plan.layout, plan.needs.stack_halo
    if (axis := layout.stack) is None or not plan.recipe.options.denoise:
        return None
    period = 2 * layout.shape[axis] - 2
    places = (
        np.arange(tile[axis].start, tile[axis].stop)[:, None] + np.arange(-reach, reach + 1)
    ) % period
    mirrored = np.minimum(places, period - places) - window[axis].start
    sizes, among = [shape_of(window)[a] for a in layout.plane_axes], layout.plane_axes.index(axis)
    numbers = np.arange(math.prod(sizes)).reshape(sizes).take(mirrored, among)
    return np.moveaxis(numbers, among + 1, -1).reshape(-1, 2 * reach + 1)


def _converted_alpha(plan: Plan, alpha: NDArray[Any]) -> NDArray[Any]:
    if alpha.dtype == plan.dtype or plan.recipe.options.preserve_range:
        return ranges.cast(alpha, plan.dtype)
    nominal = plan.recipe.ranges[0][1] if plan.method.white_from_dtype else 1
    opaque = ranges.photo_white(alpha.dtype, lambda: np.array([nominal]))
    return ranges.cast(alpha * np.float64(ranges.dtype_white(plan.dtype) / opaque), plan.dtype)
