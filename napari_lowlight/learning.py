"""The background half of training and adapting."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowlight_ext import train, verdict
from lowlight_ext.viewer import Layer, adapt_to_layers, sample_layers
from napari_lowlight.messages import Settings, Snapshot, Trained
from napari_lowlight.tasks import Task
from napari_lowlight.work import described

_MOST_PLANES = 64


def train_on(
    model: str,
    chosen: Mapping[str, Path | Snapshot | None],
    output: Path,
    options: dict[str, Any],
    task: Task[Trained],
) -> Trained:
    def watch(done: float, history: list[Any]) -> bool:
        task.progress, task.detail = done, list(history)
        return task.cancelled

    images: dict[str, Any] = {role: _images(model, value) for role, value in chosen.items()}
    weights = train(model, output=output, progress=False, watch=watch, **images | options)
    saved = f"Saved {weights}. It is now among the Enhance widget's models."
    picture = weights.with_name(f"{weights.stem}-preview.png").read_bytes()
    return Trained(f"{verdict(weights) or ''} {saved}".strip(), weights, picture)


def adapt(
    snapshots: Sequence[Snapshot], target: Path, settings: Settings, task: Task[Trained]
) -> Trained:
    def report(share: float) -> None:
        task.progress = share
        task.check()

    words, weights, picture = adapt_to_layers(
        described(snapshots, settings, task),
        target,
        model=settings.options["model"],
        stack_axis=settings.options["stack_axis"],
        device=settings.device,
        report=report,
    )
    if weights is None:
        return Trained(words, None, b"")
    return Trained(f"{words} The model is now {weights}. Before and after:", weights, picture)


def _images(model: str, value: Path | Snapshot | None) -> Path | list[NDArray[Any]] | None:
    """Of a layer, take parts that are spread over its stack."""
    if not isinstance(value, Snapshot):
        return value
    if model == "fluorescence":
        return sample_layers([Layer(value.levels, value.attributes)])
    data = value.levels[0]
    stack = tuple(data.shape[: -3 if value.attributes["rgb"] else -2])
    count = math.prod(stack)
    numbers = np.linspace(0, count - 1, min(count, _MOST_PLANES)).round().astype(int)
    return [np.asarray(data[tuple(map(int, np.unravel_index(n, stack)))]) for n in numbers]
