"""Whether a recipe goes with the other arguments, and with an image."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from lowlight_ext.image.axes import Layout, Source
from lowlight_ext.image.ranges import dtype_white, photo_white
from lowlight_ext.networks import ARCHITECTURES
from lowlight_ext.networks.store import shared_model, weights_path
from lowlight_ext.pipeline import sampling
from lowlight_ext.pipeline.options import Options
from lowlight_ext.pipeline.recipe import Recipe


def with_options(recipe: Recipe, given: Mapping[str, Any]) -> Recipe:
    """Return the recipe with the options that may be added to it. Others must agree with it."""
    if not isinstance(recipe, Recipe):
        raise TypeError(
            f"recipe must come from analyze() or Recipe.load(), not be a {type(recipe).__name__}"
        )
    asked, options = Options.checked(**given), recipe.options
    for name in given:
        value, own = getattr(asked, name), getattr(options, name)
        if value in (own, "auto") or (name == "dtype" and value is None):
            continue
        if name == "model":
            # The same weights may have moved.
            agrees = shared_model(value, torch.device("cpu")).digest == recipe.model_hash
            value = value if value in ARCHITECTURES else str(weights_path(value))
        elif name == "in_range":
            agrees = value == recipe.ranges or (
                len(value) == 1 and set(value) == set(recipe.ranges)
            )
        else:
            agrees = name == "channel_axis" or (name == "dtype" and own is None)
        if not agrees:
            raise ValueError(
                f"{name}={given[name]!r} conflicts with the recipe's {own!r}: leave it out, or "
                "pass it to analyze"
            )
        options = replace(options, **{name: value})
    return replace(recipe, options=options)


def check_fit(recipe: Recipe, image: Source, layout: Layout) -> None:
    if layout.channels != len(recipe.ranges) or layout.colour != recipe.colour:
        raise ValueError(
            f"recipe is for {len(recipe.ranges)} channel(s), but an image of shape {layout.shape} "
            f"has {layout.channels}: pass the right channel_axis, or a recipe made for such images"
        )
    in_range = recipe.options.in_range
    nominal = in_range == "auto" and ARCHITECTURES[recipe.architecture].channels == 3
    if image.dtype.name == recipe.input_dtype or not (nominal or in_range == "dtype"):
        return

    def largest() -> float:
        cells = (cell.pixels for cell in sampling.sample(image, layout, 1))
        return max(float(cell[np.isfinite(cell)].max(initial=0)) for cell in cells)

    white = photo_white(image.dtype, largest) if nominal else dtype_white(image.dtype)
    if white != recipe.ranges[0][1]:
        raise ValueError(
            f"recipe is for {recipe.input_dtype} images with white at {recipe.ranges[0][1]:g}, but "
            f"this one is {image.dtype} with white at {white:g}: convert it, or analyze again"
        )
