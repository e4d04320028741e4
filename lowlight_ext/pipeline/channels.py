"""Recipes whose ranges go to channels by name."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from lowlight_ext.pipeline.recipe import Recipe


def joined(recipes: Mapping[str, Recipe]) -> Recipe:
    """Make one recipe from those of single channels, which were analysed with the same options."""
    names = sorted(recipes, key=_naturally)
    parts = [recipes[name] for name in names]
    return replace(
        max(parts, key=lambda part: (part.neighbours, part.frames)),
        ranges=tuple(part.ranges[0] for part in parts),
        noise=tuple(part.noise[0] for part in parts),
        curves=tuple(part.curves[0] for part in parts),
        clipped=sum(part.clipped for part in parts) / len(parts),
        compressed=sum(part.compressed for part in parts) / len(parts),
        channel_names=tuple(names) if any(names) else (),
    )


def with_names(recipe: Recipe, names: Sequence[str]) -> Recipe:
    """Name the channels of a recipe, if the names tell them apart."""
    telling = (
        not recipe.colour and all(names) and len(set(names)) == len(recipe.ranges) == len(names)
    )
    return replace(recipe, channel_names=tuple(names)) if telling else recipe


def for_channels(recipe: Recipe, names: Sequence[str]) -> Recipe:
    """Return the part of a recipe for an image's channels. An empty name is an unknown channel.

    Several channels that the recipe does not know by name take its ranges in their order.
    """
    known = recipe.channel_names
    if known and set(names) <= set(known) and len(set(names)) == len(names):
        return recipe.for_channel(names)
    if known and len(names) == 1 and (names[0] or len(known) > 1):
        own = f"its channel is {names[0]!r}" if names[0] else "nothing names its channel"
        raise ValueError(
            f"{own}, but the recipe has ranges for {', '.join(map(repr, known))}: analyze it with "
            "the others, or pass the --channel-pattern that the recipe was made with"
        )
    return recipe


def _naturally(name: str) -> list[str]:
    """So that ch10 follows ch9."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]
