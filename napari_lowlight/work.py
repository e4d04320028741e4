"""The background half of the Enhance widget."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lowlight_ext import Recipe
from lowlight_ext.viewer import (
    CHANNEL_KEY,
    CONTRAST_LIMITS,
    RECORD_KEY,
    Assigned,
    Enhanced,
    Layer,
    Previewer,
    analyze_layers,
    enhance_files,
    enhance_layer,
    load_for_layers,
)
from napari_lowlight.messages import Outcome, Result, Settings, Snapshot
from napari_lowlight.summary import summarise
from napari_lowlight.tasks import Task


def preview(
    kept: list[tuple[Assigned, Previewer]],
    snapshots: Sequence[Snapshot],
    settings: Settings,
    views: Sequence[tuple[slice, ...]],
    task: Task[Any],
) -> Outcome:
    """`kept` holds the analyses and the networks' output, for as long as they fit `settings`."""
    layers = described(snapshots, settings, task)
    kept[:] = kept or [
        (each, Previewer(each.recipe, layer, settings.device))
        for layer, each in zip(layers, _assign(layers, settings), strict=True)
    ]
    shown = [
        previewer.show(layer, view, removed=settings.removed, **settings.adjustable)
        for (_, previewer), layer, view in zip(kept, layers, views, strict=True)
    ]
    summary = summarise(layers, shown, [each for each, _ in kept], settings, one_plane=False)
    return list(map(_result, layers, shown)), summary


def enhance_layers(
    snapshots: Sequence[Snapshot],
    stores: Sequence[Path | None],
    settings: Settings,
    task: Task[Any],
    *,
    one_plane: bool,
    exponents: bool,
) -> Outcome:
    """Make a result for each layer: in memory, or in its Zarr store if it has one."""
    layers = described(snapshots, settings, task)
    assigned, done = _assign(layers, settings), list[Enhanced]()

    def report(share: float) -> None:
        task.progress = (len(done) + share) / len(layers)
        task.check()

    for layer, each, store in zip(layers, assigned, stores, strict=True):
        done.append(
            enhance_layer(
                layer,
                each.recipe,
                device=settings.device,
                one_plane=one_plane,
                store=store,
                exponents=exponents,
                removed=settings.removed,
                report=report,
            )
        )
    summary = summarise(layers, done, assigned, settings, one_plane=one_plane)
    return list(map(_result, layers, done)), summary


def enhance_folder(source: Path, target: Path, settings: Settings, task: Task[Any]) -> str:
    """Return what to tell the user. Files that an earlier run has finished are kept."""

    def report(share: float) -> None:
        task.progress = share
        task.check()

    # A file numbers its axes in its own way.
    stack_axis = None if settings.options["stack_axis"] is None else "auto"
    options: dict[str, Any] = settings.options | {
        "stack_axis": stack_axis,
        "each": not settings.together,
    }
    if settings.recipe:
        options = {"recipe": Recipe.load(settings.recipe)}
    elif options["in_range"] == CONTRAST_LIMITS:
        raise ValueError("files have no contrast limits. Save a recipe, and choose that instead.")
    return enhance_files(source, target, device=settings.device, report=report, **options)


def described(snapshots: Sequence[Snapshot], settings: Settings, task: Task[Any]) -> list[Layer]:
    """Each read of their pixels is a chance to cancel."""
    layers = [
        Layer(s.levels, s.attributes, settings.channel_axis, s.point, task.check) for s in snapshots
    ]
    for layer in layers:
        if (axis := layer.doubtful_axis) is not None:
            raise ValueError(
                f"axis {axis} of “{layer.name}” could be channels or planes. Under Channel axis, "
                "choose it or none."
            )
    return layers


def _assign(layers: Sequence[Layer], settings: Settings) -> list[Assigned]:
    if settings.recipe:
        return load_for_layers(settings.recipe, layers)
    return analyze_layers(
        layers, together=settings.together, device=settings.device, **settings.options
    )


def _result(layer: Layer, done: Enhanced) -> Result:
    corner, removed = tuple(span.start for span in done.region), None
    if done.removed is not None:
        sample = done.removed.flat[:: done.removed.size // 2**16 | 1]
        reach = 3 * float(np.sqrt(np.mean(np.nan_to_num(sample, posinf=0, neginf=0) ** 2))) or 1
        removed = Result([done.removed], corner, (-reach, reach))
    limits = layer.contrast_limits if done.recipe.options.preserve_range else (0, done.white)
    channel = {CHANNEL_KEY: layer.stated_channel} if layer.stated_channel else {}
    metadata = {RECORD_KEY: done.recipe.record()} | channel
    return Result(done.levels, corner, limits, metadata, done.exponents, removed)
