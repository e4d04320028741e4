"""Tries a recipe on a cell of its sample, so that it can say how much it removes."""

from dataclasses import replace

from lowlight_ext.image.axes import Layout
from lowlight_ext.image.cells import Cell
from lowlight_ext.pipeline import rendering, tally
from lowlight_ext.pipeline.plan import Plan
from lowlight_ext.pipeline.recipe import Recipe
from lowlight_ext.pipeline.sampling import CELL_SIDE


def tried(recipe: Recipe, cell: Cell, device: str) -> Recipe:
    """Return the recipe with `removed` and `put_back`."""
    if not recipe.options.denoise or not any(curve.is_bounded() for curve in recipe.curves):
        return recipe
    top, left = (max(side - CELL_SIDE, 0) // 2 for side in cell.pixels.shape[1:])
    cell = cell._replace(pixels=cell.pixels[:, top : top + CELL_SIDE, left : left + CELL_SIDE])
    alone, layout = replace(recipe.options, stack_axis=None), Layout.of(cell.pixels.shape, 0)
    plan = Plan.of(replace(recipe, options=alone), (cell.pixels, layout), device=device)
    context = rendering.Context(None)
    parts = rendering.in_parts(
        plan, cell.pixels, layout.whole, context, lambda tile: tile.tally(plan.device)
    )
    return tally.with_removal(recipe, sum(parts, tally.empty()))
