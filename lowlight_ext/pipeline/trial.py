"""Tries a recipe on a piece of one plane, so that it can say how much it removes."""

from dataclasses import replace

from lowlight_ext.image.storage import read
from lowlight_ext.pipeline import rendering, tally
from lowlight_ext.pipeline.layouts import Input
from lowlight_ext.pipeline.plan import Plan
from lowlight_ext.pipeline.recipe import Recipe

_SIDE = 512


def tried(recipe: Recipe, image: Input, device: str) -> Recipe:
    """Return the recipe with `removed` and `put_back`, for the middle of the middle plane."""
    if not recipe.options.denoise or not any(curve.is_bounded() for curve in recipe.curves):
        return recipe
    alone = replace(recipe, options=replace(recipe.options, stack_axis=None))
    layout = Plan.of(alone, image, device=device).layout
    sides = {layout.y: _SIDE, layout.x: _SIDE} | dict.fromkeys(layout.plane_axes, 1)
    starts = [max(size - sides.get(axis, size), 0) // 2 for axis, size in enumerate(layout.shape)]
    place = tuple(
        slice(x, min(x + sides.get(a, n), n))
        for a, (x, n) in enumerate(zip(starts, layout.shape, strict=True))
    )
    piece = read(image[0], place)
    plan = Plan.of(alone, (piece, replace(layout, shape=piece.shape)), device=device)
    parts = rendering.in_parts(
        plan, piece, plan.layout.whole, rendering.Context(None), lambda tile: tile.tally
    )
    return tally.with_removal(recipe, sum(parts, tally.empty()))
