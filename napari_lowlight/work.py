"""The background half of the Enhance widget."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lowlight_ext import Recipe
from lowlight_ext.viewer import (
    RECORD_KEY,
    Enhanced,
    Layer,
    Previewer,
    analyze_layers,
    enhance_layer,
)
from napari_lowlight.messages import Result, Settings, Snapshot
from napari_lowlight.summary import python_call, summarise
from napari_lowlight.tasks import Task


def preview(
    kept: list[Previewer],
    snapshot: Snapshot,
    settings: Settings,
    view: tuple[slice, ...],
    task: Task[Any],
) -> Result:
    """`kept` holds the analysis and the networks' output, for as long as they fit `settings`."""
    layer = _layer(snapshot, settings, task)
    kept[:] = kept or [Previewer(_recipe([layer], settings), layer, settings.device)]
    shown = kept[0].show(layer, view, **{} if settings.recipe else settings.adjustable)
    call = python_call([snapshot], snapshot, settings, shown.recipe, layer, layer.layout.whole)
    return _result(shown, layer, call)


def enhance_layers(
    snapshots: Sequence[Snapshot],
    stores: Sequence[Path | None],
    each_settings: Sequence[Settings],
    task: Task[Any],
    *,
    together: bool,
    one_plane: bool,
    exponents: bool,
) -> list[Result]:
    """Return a result for each layer: in memory, or in its Zarr store if it has one."""
    layers = [_layer(*pair, task) for pair in zip(snapshots, each_settings, strict=True)]
    shared = _recipe(layers, each_settings[0]) if together else None
    results = []
    for number, layer in enumerate(layers):
        snapshot, settings = snapshots[number], each_settings[number]

        def report(share: float, before: int = number) -> None:
            task.progress = (before + share) / len(layers)
            task.check()

        done = enhance_layer(
            layer,
            shared or _recipe([layer], settings),
            device=settings.device,
            one_plane=one_plane,
            store=stores[number],
            exponents=exponents,
            report=report,
        )
        group = snapshots if together else [snapshot]
        call = python_call(group, snapshot, settings, done.recipe, layer, done.region)
        results.append(_result(done, layer, call))
    return results


def _layer(snapshot: Snapshot, settings: Settings, task: Task[Any]) -> Layer:
    """Each read of its pixels is a chance to cancel."""
    return Layer(
        snapshot.levels, snapshot.attributes, settings.channel_axis, snapshot.point, task.check
    )


def _recipe(layers: Sequence[Layer], settings: Settings) -> Recipe:
    if settings.recipe:
        return Recipe.load(settings.recipe)
    return analyze_layers(layers, settings.device, **settings.options)


def _result(done: Enhanced, layer: Layer, call: str) -> Result:
    corner, summary = tuple(span.start for span in done.region), summarise(done, layer, call)
    metadata = {RECORD_KEY: done.recipe.record()}
    return Result(done.levels, corner, done.white, summary, metadata, done.exponents)
