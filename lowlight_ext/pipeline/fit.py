"""Whether a recipe goes with the other arguments, and with an image."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lowlight_ext import catalogue
from lowlight_ext.image.axes import Layout, Source
from lowlight_ext.image.ranges import dtype_white, photo_white
from lowlight_ext.methods import METHODS, Method, load_method
from lowlight_ext.networks.store import stored_name
from lowlight_ext.options import Options
from lowlight_ext.pipeline import sampling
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
            agrees = load_method(value, torch.device("cpu")).network.digest == recipe.model_hash
            value = stored_name(value)
        elif name == "in_range":
            agrees = value == recipe.ranges or (
                len(value) == 1 and set(value) == set(recipe.ranges)
            )
        elif name == "stack_axis":
            # The number may differ from image to image, but not whether there is one.
            agrees = value is not None and own is not None
        else:
            agrees = name == "channel_axis" or (name == "dtype" and own is None)
        if not agrees:
            raise ValueError(
                f"{name}={given[name]!r} conflicts with the recipe's {own!r}: leave it out, or "
                "pass it to analyze"
            )
        options = replace(options, **{name: value})
    return replace(recipe, options=options)


def method_for(recipe: Recipe, device: torch.device) -> Method[Any, Any, Any]:
    """Find the recipe's own weights: among those that have ever shipped, or where it says."""
    model = catalogue.by_hash(recipe.architecture, recipe.model_hash) or recipe.model
    found = catalogue.by_name(model) or Path(model).is_file()
    if found and (method := load_method(model, device)).network.digest == recipe.model_hash:
        return method
    raise ValueError(
        f"recipe needs the {recipe.architecture} weights {recipe.model_hash[:12]}, but "
        f"{recipe.model} {'holds other weights' if found else 'does not exist'}: pass their file "
        "as model (--model), or analyze again"
    )


def check_fit(recipe: Recipe, image: Source, layout: Layout) -> None:
    if layout.channels == 1 and len(names := recipe.channel_names) > 1:
        raise ValueError(
            f"recipe has ranges for {', '.join(map(repr, names))}, but an image of shape "
            f"{layout.shape} has one channel: say which, as in "
            f"recipe=recipe.for_channel({names[0]!r}), or pass the right channel_axis"
        )
    if layout.channels != len(recipe.ranges) or layout.colour != recipe.colour:
        raise ValueError(
            f"recipe is for {len(recipe.ranges)} channel(s), but an image of shape {layout.shape} "
            f"has {layout.channels}: pass the right channel_axis, or a recipe made for such images"
        )
    in_range = recipe.options.in_range
    nominal = in_range == "auto" and METHODS[recipe.architecture].white_from_dtype
    if image.dtype.name == recipe.input_dtype or not (nominal or in_range == "dtype"):
        return

    def some() -> NDArray[Any]:
        cells = sampling.sample(image, layout, 1)
        return np.concatenate([cell.pixels[:, ::2, ::2].ravel() for cell in cells])

    white = photo_white(image.dtype, some) if nominal else dtype_white(image.dtype)
    if white != recipe.ranges[0][1]:
        raise ValueError(
            f"recipe is for {recipe.input_dtype} images with white at {recipe.ranges[0][1]:g}, but "
            f"this one is {image.dtype} with white at {white:g}: convert it, or analyze again"
        )
