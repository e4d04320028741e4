"""Says what was done: as a curve, as a sentence and as Python."""

from collections.abc import Sequence

import numpy as np

from lowlight_ext import Recipe
from lowlight_ext.viewer import Enhanced, Layer
from napari_lowlight.messages import Settings, Snapshot, Summary

_BINS = 64


def summarise(done: Enhanced, layer: Layer, call: str) -> Summary:
    """Describe the channel in view."""
    recipe, channel, (before, after) = done.recipe, layer.channel, done.tone_curve
    histogram = np.histogram(before, _BINS, (0, 1))[0]
    # Sorted, so equal steps of the input pick the points to draw.
    points = np.searchsorted(before, np.linspace(0, 1, _BINS) ** 2).clip(max=len(before) - 1)
    limits = recipe.ranges[min(channel, len(recipe.ranges) - 1)]
    return Summary(recipe.methods(), call, limits, histogram, (before[points], after[points]))


def python_call(
    group: Sequence[Snapshot],
    snapshot: Snapshot,
    settings: Settings,
    recipe: Recipe,
    layer: Layer,
    region: tuple[slice, ...],
) -> str:
    """Return code for napari's console that gives the same pixels."""
    layout = layer.layout
    options: dict[str, object] = {"channel_axis": layout.channel}
    lines = ["import lowlight_ext"]
    if settings.recipe:
        lines.append(f"recipe = lowlight_ext.Recipe.load({str(settings.recipe)!r})")
    else:
        options |= settings.options | {"model": recipe.model}
    arguments = ", ".join(f"{name}={value!r}" for name, value in options.items())
    if settings.recipe:
        arguments += ", recipe=recipe"
    elif len(group) > 1:
        images = ", ".join(map(_pixels, group))
        lines.append(f"recipe = lowlight_ext.analyze([{images}], {arguments})")
        arguments = "recipe=recipe"
    spans = ", ".join(f"{span.start}:{span.stop}" for span in region)
    part = "" if region == layout.whole else f"[{spans}]"
    return "\n".join(
        [*lines, f"result = lowlight_ext.enhance({_pixels(snapshot)}, {arguments}){part}"]
    )


def _pixels(snapshot: Snapshot) -> str:
    finest = "[0]" if snapshot.attributes["multiscale"] else ""
    return f"viewer.layers[{snapshot.attributes['name']!r}].data{finest}"
