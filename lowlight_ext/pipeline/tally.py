"""Counts what became of the pixels, tile by tile, for the record."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from lowlight_ext.image.axes import Index
from lowlight_ext.methods.messages import Removal, Restored
from lowlight_ext.pipeline.plan import Plan
from lowlight_ext.pipeline.recipe import Recipe

Tally = NDArray[np.float64]
"""How many values were clipped and compressed, and then a `Removal`. Those of tiles add up."""


def of(restored: Restored[object]) -> Tally:
    return np.array([float(x) for x in (restored.clipped, restored.compressed, *restored.removal)])


def empty() -> Tally:
    return np.zeros(2 + len(Removal._fields))


def applied(plan: Plan, tally: Tally, part: Index) -> Recipe:
    """Return the recipe with what it did to this part of the image."""
    clipped, compressed = (tally[:2] / plan.samples(part)).tolist()
    return with_removal(replace(plan.recipe, clipped=clipped, compressed=compressed), tally)


def with_removal(recipe: Recipe, tally: Tally) -> Recipe:
    squares, variance, acted, blocks = tally[2:].tolist()
    if not variance:
        return replace(recipe, removed=None, put_back=None)
    # Rounded, so that the order in which tiles were added does not show.
    removed = round(recipe.options.denoise * (squares / variance) ** 0.5, 3)
    return replace(recipe, removed=removed, put_back=round(acted / blocks, 4))
