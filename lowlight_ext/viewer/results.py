"""Analyses, previews and enhances layers, through the pipeline that `enhance` uses."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowlight_ext.formats import arrays, pyramid
from lowlight_ext.formats.document import Record
from lowlight_ext.formats.views import Shifted
from lowlight_ext.image.axes import Index, Sink, relative_to, shape_of
from lowlight_ext.image.ranges import dtype_white
from lowlight_ext.pipeline import loop
from lowlight_ext.pipeline.plan import Plan
from lowlight_ext.pipeline.preview import Preview
from lowlight_ext.pipeline.recipe import Recipe
from lowlight_ext.viewer.layer import Layer

_PREVIEW_TILES = 3  # Along each side.


@dataclass(frozen=True)
class Enhanced:
    levels: list[Any]
    region: Index
    """The part of the layer that the finest level covers."""
    white: float
    recipe: Recipe
    """As it was applied."""
    tone_curve: tuple[NDArray[Any], NDArray[Any]]
    """Denoised values of the channel in view, and their results, both sorted and from 0 to 1."""
    exponents: NDArray[np.float32] | None = None
    removed: NDArray[np.float32] | None = None


class Previewer:
    """Keeps the networks' output, so that another strength or amount of denoising reruns none."""

    def __init__(self, recipe: Recipe, layer: Layer, device: str) -> None:
        self._preview = Preview(Plan.of(recipe, (layer.pixels, layer.layout), device=device))

    def show(self, layer: Layer, view: Index, *, removed: bool, **adjusted: float) -> Enhanced:
        """Return the result for the tiles that meet `view`, in the plane that is in view."""
        preview, plan, layout = self._preview, self._preview.plan, layer.layout
        options = replace(plan.recipe.options, **adjusted)  # type: ignore[arg-type]
        wanted = layout.at(layer.plane, view[layout.y], view[layout.x])
        covered = preview.look_at(layer.pixels, wanted, _PREVIEW_TILES)
        return Enhanced(
            [preview.pixels(covered, options)],
            covered,
            dtype_white(plan.dtype),
            preview.applied(options),
            preview.tone_curve(layer.channel, options),
            removed=_grey(layer, preview.removed(covered, options)) if removed else None,
        )


def enhance_layer(
    layer: Layer,
    recipe: Recipe,
    *,
    device: str,
    one_plane: bool,
    store: Path | None,
    exponents: bool,
    removed: bool,
    report: Callable[[float], None],
) -> Enhanced:
    """Make the result in memory, or in a new Zarr `store`, which gets no further maps."""
    plan = Plan.of(recipe, (layer.pixels, layer.layout), device=device)
    region = layer.plane if one_plane else plan.layout.whole

    def fill(sink: Sink) -> Record:
        nonlocal recipe
        recipe = loop.run(plan, layer.pixels, sink, region, report)
        return recipe.record()

    if store:
        levels = arrays.fill_ome_zarr(store, layer.series, plan.dtype, plan.grid_over(region), fill)
    else:
        levels = [np.empty(shape, plan.dtype) for shape in layer.level_shapes(region)]
        fill(Shifted(levels[0], region))
        pyramid.rebuild(levels, shape_of(tuple(spans[0] for spans in plan.grid)))
    preview = Preview(plan)
    preview.look_at(layer.pixels, layer.plane, 1)
    curve = preview.tone_curve(layer.channel, recipe.options)
    done = Enhanced(levels, region, dtype_white(plan.dtype), recipe, curve)
    if store or not (exponents or removed):
        return done
    measures = [preview.exponents] * exponents + [preview.removed] * removed
    maps = [np.empty(shape_of(region), np.float32) for _ in measures]
    for tile in itertools.product(*plan.grid_over(region)):
        preview.look_at(layer.pixels, tile, 1)
        for whole, measure in zip(maps, measures, strict=True):
            whole[relative_to(tile, region)] = measure(tile, recipe.options)
    if exponents:
        done = replace(done, exponents=_grey(layer, maps[0]))
    return replace(done, removed=_grey(layer, maps[-1])) if removed else done


def _grey(layer: Layer, values: NDArray[np.float32]) -> NDArray[np.float32]:
    return values[..., :3].mean(-1) if layer.series.colour else values
