"""Says what was done: as a curve, as a sentence and as Python."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from lowlight_ext.viewer import Assigned, Enhanced, Layer, describe_groups, one_recipe
from napari_lowlight.messages import Settings, Summary

_BINS = 64


def summarise(
    layers: Sequence[Layer],
    done: Sequence[Enhanced],
    assigned: Sequence[Assigned],
    settings: Settings,
    *,
    one_plane: bool,
) -> Summary:
    """The plot is of the last layer's channel in view."""
    ranges, (before, after) = done[-1].recipe.ranges, done[-1].tone_curve
    # Sorted, so equal steps of the input pick the points to draw.
    points = np.searchsorted(before, np.linspace(0, 1, _BINS) ** 2).clip(max=len(before) - 1)
    sentences = [each.recipe.methods() for each in done]
    if len(set(sentences)) > 1:
        sentences = [f"{layer.name}: {text}" for layer, text in zip(layers, sentences, strict=True)]
    lines = ["import lowlight_ext"]
    for number, (layer, result) in enumerate(zip(layers, done, strict=True)):
        spans = ", ".join(f"{span.start}:{span.stop}" for span in result.region)
        name = f"result_{number + 1}" if len(layers) > 1 else "result"
        peers = [layers[peer] for peer in assigned[number].peers]
        analysis, call = _python(layer, result, peers, settings)
        lines += [*analysis, f"{name} = {call}{f'[{spans}]' * one_plane}"]
    return Summary(
        describe_groups(layers, assigned),
        done[-1].recipe.removal() or "",
        "\n".join(dict.fromkeys(sentences)),
        "\n".join(lines),
        one_recipe(assigned, [each.recipe for each in done]),
        layers[-1].name,
        ranges[min(layers[-1].channel, len(ranges) - 1)],
        np.histogram(before, _BINS, (0, 1))[0],
        (before[points], after[points]),
    )


def _python(
    layer: Layer, done: Enhanced, peers: Sequence[Layer], settings: Settings
) -> tuple[list[str], str]:
    """Return lines for napari's console, and a call after them that gives the same pixels."""
    recipe = done.recipe
    # An array does not say which of its axes is Z.
    axes: dict[str, object] = (
        {"axes": recipe.axes} if recipe.axes else {"channel_axis": layer.layout.channel}
    )
    options = {name: asdict(recipe.options)[name] for name in settings.options}
    if settings.recipe:
        part = len(recipe.channel_names) == 1
        source = f"from_record({recipe.record()!r})" if part else f"load({str(settings.recipe)!r})"
        lines, arguments = (
            [f"recipe = lowlight_ext.Recipe.{source}"],
            f"{_worded(axes)}, recipe=recipe",
        )
    elif len(peers) > 1:
        images = ", ".join(map(_pixels, peers))
        lines = [f"recipe = lowlight_ext.analyze([{images}], {_worded(options | axes)})"]
        arguments = "recipe=recipe"
    else:
        lines, arguments = [], _worded(options | axes)
    return lines, f"lowlight_ext.enhance({_pixels(layer)}, {arguments})"


def _worded(options: dict[str, object]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in options.items())


def _pixels(layer: Layer) -> str:
    return f"viewer.layers[{layer.name!r}].data{'[0]' * layer.multiscale}"
