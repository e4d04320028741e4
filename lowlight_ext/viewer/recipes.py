"""Gives each of some layers its recipe. Different channels never share a range."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from lowlight_ext.engine import choose_device
from lowlight_ext.options import Options
from lowlight_ext.pipeline import channels
from lowlight_ext.pipeline.analysis import make_recipe
from lowlight_ext.pipeline.recipe import Recipe
from lowlight_ext.viewer.constants import CONTRAST_LIMITS
from lowlight_ext.viewer.layer import Layer


class Assigned(NamedTuple):
    recipe: Recipe
    peers: list[int]
    """The numbers of the layers that were analysed for it."""


def analyze_layers(
    layers: Sequence[Layer], *, together: bool, device: str, **options: Any
) -> list[Assigned]:
    """If `together`, layers of one channel and dtype share a recipe."""
    kinds = [
        (layer.channel_name, layer.pixels.dtype, layer.layout.channels, layer.layout.colour)
        if together
        else number
        for number, layer in enumerate(layers)
    ]
    assigned = {}
    for kind in dict.fromkeys(kinds):
        peers = [number for number, other in enumerate(kinds) if other == kind]
        own = dict(options)
        if options.get("in_range") == CONTRAST_LIMITS:
            blacks, whites = zip(*(layers[number].contrast_limits for number in peers), strict=True)
            own["in_range"] = min(blacks), max(whites)
        images = [(layers[number].pixels, layers[number].layout) for number in peers]
        recipe = make_recipe(images, len(images), Options.checked(**own), choose_device(device))
        assigned[kind] = Assigned(recipe, peers)
    return [assigned[kind] for kind in kinds]


def load_for_layers(path: Path, layers: Sequence[Layer]) -> list[Assigned]:
    recipe, assigned = Recipe.load(path), []
    for layer in layers:
        named = layer.layout.channels == 1 and len(recipe.channel_names) > 1
        if named and layer.channel_name not in recipe.channel_names:
            raise ValueError(
                f"the recipe has ranges for {', '.join(recipe.channel_names)}, but the channel of "
                f"“{layer.name}” is {layer.channel_name}"
            )
        own = channels.for_channels(recipe, [layer.channel_name]) if named else recipe
        assigned.append(Assigned(own, []))
    return assigned


def one_recipe(layers: Sequence[Layer], recipes: Sequence[Recipe]) -> Recipe | None:
    """Return a recipe that does for each layer what its own does, if there can be one."""
    bare = [
        replace(each, clipped=0, compressed=0, neighbours=0, neighbours_along="")
        for each in recipes
    ]
    if bare.count(bare[0]) == len(bare):
        return recipes[0]
    names = [layer.channel_name for layer in layers]
    by_name, first = dict(zip(names, bare, strict=True)), bare[0]
    for name, each in zip(names, bare, strict=True):
        alike = (each.options, each.model_hash) == (first.options, first.model_hash)
        if len(each.ranges) > 1 or each != by_name[name] or not alike:
            return None
    return channels.for_channels(
        channels.joined(dict(zip(names, recipes, strict=True))), [*by_name]
    )
