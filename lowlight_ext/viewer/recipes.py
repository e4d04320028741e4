"""Gives each of some layers its recipe. Different channels never share a range."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from lowlight_ext.engine import choose_device
from lowlight_ext.options import Options
from lowlight_ext.pipeline import channels
from lowlight_ext.pipeline.analysis import make_recipe
from lowlight_ext.pipeline.layouts import Help
from lowlight_ext.pipeline.recipe import Recipe
from lowlight_ext.runs.groups import ImageGroup, in_words, make_groups
from lowlight_ext.viewer.constants import CONTRAST_LIMITS
from lowlight_ext.viewer.layer import Layer


class Assigned(NamedTuple):
    recipe: Recipe
    peers: list[int]
    """The numbers of the layers that were analysed for it."""
    group: ImageGroup[int]


def analyze_layers(
    layers: Sequence[Layer], *, together: bool, device: str, **options: Any
) -> list[Assigned]:
    """The layers of a group get one model, and if `together` one recipe."""
    model = Options.checked(model=options.get("model", "auto")).model
    assigned: dict[int, Assigned] = {}
    images = {number: layer.traits(judged=model == "auto") for number, layer in enumerate(layers)}
    for group in make_groups(images, model):
        for peers in [group.members] if together else [[each] for each in group.members]:
            recipe = _analyze([layers[number] for number in peers], group.model, device, options)
            assigned |= dict.fromkeys(peers, Assigned(recipe, peers, group))
            group.recipe = recipe if together and len(layers) > 1 else None
    return [assigned[number] for number in images]


def _analyze(layers: list[Layer], model: str, device: str, options: dict[str, Any]) -> Recipe:
    if options.get("in_range") == CONTRAST_LIMITS:
        blacks, whites = zip(*(layer.contrast_limits for layer in layers), strict=True)
        options = options | {"in_range": (min(blacks), max(whites))}
    images = [(layer.pixels, layer.layout) for layer in layers]
    return make_recipe(
        images, len(images), Options.checked(**options), choose_device(device), model
    )


def load_for_layers(path: Path, layers: Sequence[Layer]) -> list[Assigned]:
    recipe = Recipe.load(path)
    assigned: dict[int, Assigned] = {}
    images = {number: layer.traits(judged=False) for number, layer in enumerate(layers)}
    for group in make_groups(images, recipe.model, lambda *_: recipe):
        names, group.recipe = group.kind.channels, recipe
        if len(names) == 1 and len(recipe.channel_names) > 1:
            if names[0] not in recipe.channel_names:
                raise ValueError(
                    f"the recipe has ranges for {', '.join(recipe.channel_names)}, but the channel "
                    f"of “{layers[group.members[0]].name}” is {names[0]}"
                )
            group.recipe = recipe.for_channel(names)
        assigned |= dict.fromkeys(group.members, Assigned(group.recipe, [], group))
    return [assigned[number] for number in images]


def describe_groups(layers: Sequence[Layer], assigned: Sequence[Assigned]) -> str:
    groups = list(dict.fromkeys(each.group for each in assigned))
    return "\n".join(in_words(groups, lambda number: layers[number].name))


def one_recipe(assigned: Sequence[Assigned], recipes: Sequence[Recipe]) -> Recipe | None:
    """Return a recipe that does for each layer what its own does, if there can be one."""
    bare = [
        replace(
            each, clipped=0, compressed=0, removed=None, put_back=None, axes="", **Help()._asdict()
        )
        for each in recipes
    ]
    if bare.count(bare[0]) == len(bare):
        return recipes[0]
    names = [each.group.kind.channels[0] for each in assigned]
    by_name, first = dict(zip(names, bare, strict=True)), bare[0]
    for name, each in zip(names, bare, strict=True):
        alike = (each.options, each.model_hash) == (first.options, first.model_hash)
        if len(each.ranges) > 1 or each != by_name[name] or not alike:
            return None
    return channels.for_channels(
        channels.joined(dict(zip(names, recipes, strict=True))), [*by_name]
    )
