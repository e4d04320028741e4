"""The background half of the Enhance widget: calls into the pipeline that `enhance` uses."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowlight_ext.engine import choose_device
from lowlight_ext.image.axes import Index, Layout, Sink, relative_to, shape_of
from lowlight_ext.image.ranges import dtype_white
from lowlight_ext.io import formats, pyramid
from lowlight_ext.io.document import RECORD_KEY, Document, Output, Record
from lowlight_ext.io.views import OnDemand, Shifted
from lowlight_ext.pipeline.analysis import analyse
from lowlight_ext.pipeline.job import Job, PreparedTile
from lowlight_ext.pipeline.options import Options
from lowlight_ext.pipeline.recipe import Recipe
from napari_lowlight.messages import Result, Settings, Snapshot
from napari_lowlight.series import as_series
from napari_lowlight.summary import python_call, summarise
from napari_lowlight.tasks import Task

_PREVIEW_TILES = 3  # Along each side.


class Subject:
    """A layer's pixels, each read of which is a chance to cancel."""

    def __init__(self, snapshot: Snapshot, settings: Settings, task: Task[Any]) -> None:
        data = snapshot.levels[0]

        def read(index: Index) -> Any:
            task.check()
            return data[index]

        self.snapshot = snapshot
        self.pixels = OnDemand(tuple(map(int, data.shape)), np.dtype(data.dtype), read)
        self.series, self.layout = as_series(
            self.pixels, snapshot.attributes, settings.channel_axis
        )

    @property
    def plane(self) -> Index:
        """The one in view, with all its channels."""
        point, planes = self.snapshot.point, self.layout.plane_axes
        spans = enumerate(self.layout.whole)
        return tuple(slice(point[a], point[a] + 1) if a in planes else span for a, span in spans)


def recipe_for(subjects: Sequence[Subject], settings: Settings) -> Recipe:
    if settings.recipe:
        return Recipe.load(settings.recipe)
    names = ("model", "strength", "denoise", "in_range")
    options = Options.checked(**{name: getattr(settings, name) for name in names})
    images = [(subject.pixels, subject.layout) for subject in subjects]
    return analyse(images, len(images), options, choose_device(settings.device))


class Previewer:
    """Keeps the analysis and the networks' output, so that a change of strength reruns neither."""

    def __init__(self) -> None:
        self._job: Job | None = None
        self._tiles: dict[tuple[int, ...], PreparedTile] = {}

    def preview(
        self, snapshot: Snapshot, settings: Settings, view: Index, task: Task[Any]
    ) -> Result:
        """Finish the tiles that meet `view`. Apart from strength, `settings` must not change."""
        subject = Subject(snapshot, settings, task)
        image = subject.pixels, subject.layout
        job = self._job = self._job or Job(
            recipe_for([subject], settings), image, device=settings.device
        )
        recipe, layout = job.recipe, job.layout
        if not settings.recipe:
            recipe = replace(recipe, options=replace(recipe.options, strength=settings.strength))
        grid = job.grid_over(layout.at(subject.plane, view[layout.y], view[layout.x]))
        for axis in (layout.y, layout.x):
            first = max((len(grid[axis]) - _PREVIEW_TILES) // 2, 0)
            grid[axis] = grid[axis][first : first + _PREVIEW_TILES]
        tiles = {tuple(span.start for span in tile): tile for tile in itertools.product(*grid)}
        self._tiles = {key: kept for key, kept in self._tiles.items() if key in tiles}

        region = tuple(slice(spans[0].start, spans[-1].stop) for spans in grid)
        pixels = np.empty(shape_of(region), job.dtype)
        for key, tile in tiles.items():
            if key not in self._tiles:
                self._tiles[key] = job.prepare(subject.pixels, tile, any_strength=True)
            pixels[relative_to(tile, region)] = job.finish(
                self._tiles[key], recipe.options.strength
            )
        call = python_call([snapshot], snapshot, settings, recipe, layout, layout.whole)
        summary = summarise(
            job, recipe, list(self._tiles.values())[len(tiles) // 2], snapshot, call
        )
        return Result([pixels], _corner(region), dtype_white(job.dtype), summary)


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
    subjects = [Subject(*pair, task) for pair in zip(snapshots, each_settings, strict=True)]
    shared = recipe_for(subjects, each_settings[0]) if together else None
    results = []
    for number, subject in enumerate(subjects):
        store, settings = stores[number], each_settings[number]

        def report(share: float, before: int = number) -> None:
            task.progress = (before + share) / len(subjects)
            task.check()

        recipe = shared or recipe_for([subject], settings)
        job = Job(recipe, (subject.pixels, subject.layout), device=settings.device)
        region = subject.plane if one_plane else job.layout.whole
        levels = (
            _to_store(store, job, subject, region, report)
            if store
            else _in_memory(job, subject, region, report)
        )
        group = snapshots if together else [subject.snapshot]
        call = python_call(group, subject.snapshot, settings, recipe, job.layout, region)
        middle = tuple(spans[len(spans) // 2] for spans in job.grid_over(subject.plane))
        tile = job.prepare(subject.pixels, middle, any_strength=True)
        results.append(
            Result(
                levels,
                _corner(region),
                dtype_white(job.dtype),
                summarise(job, replace(recipe, clipped=job.clipped), tile, subject.snapshot, call),
                {RECORD_KEY: recipe.record(job.clipped)},
                _exponents(job, subject, region) if exponents and not store else None,
            )
        )
    return results


Report = Callable[[float], None]


def _in_memory(job: Job, subject: Subject, region: Index, report: Report) -> list[Any]:
    layout, pixels = job.layout, np.empty(shape_of(region), job.dtype)
    for done in job.run(subject.pixels, Shifted(pixels, region), region):
        report(done)
    whole = region == layout.whole
    shapes = [
        level.shape if whole else shape_of(layout.at(region, *_sides(level.shape, layout)))
        for level in subject.snapshot.levels[1:]
    ]
    levels = [pixels, *(np.empty(shape, job.dtype) for shape in shapes)]
    pyramid.rebuild(levels, shape_of(tuple(spans[0] for spans in job.grid)))
    return levels


def _to_store(path: Path, job: Job, subject: Subject, region: Index, report: Report) -> list[Any]:
    import dask.array as da
    import zarr

    from lowlight_ext.io.zarr_writer import stored_order

    def fill(sink: Sink) -> Record:
        for done in job.run(subject.pixels, Shifted(sink, region), region):
            report(done)
        return job.recipe.record(job.clipped)

    if path.exists():
        raise FileExistsError(f"{path} exists. Choose a new name for the store.")
    series = replace(subject.series, pixels=replace(subject.pixels, shape=shape_of(region)))
    output = Output(series, job.dtype, job.grid_over(region), job.recipe.record(), fill)
    formats.write(path, Document("tiff", [series]), [output])
    group = zarr.open_group(zarr.storage.LocalStore(path, read_only=True), mode="r")
    levels = sorted(
        (array for _, array in group.arrays()), key=lambda array: -math.prod(array.shape)
    )
    back = np.argsort(stored_order(series)).tolist()
    return [da.from_array(level, chunks=level.chunks).transpose(back) for level in levels]


def _exponents(job: Job, subject: Subject, region: Index) -> NDArray[np.float32]:
    layout, shape = job.layout, list(shape_of(region))
    is_rgb = subject.series.colour
    if layout.channel is not None and is_rgb:
        shape[layout.channel] = 1
    exponents = np.empty(shape, np.float32)
    for tile in itertools.product(*job.grid_over(region)):
        prepared = job.prepare(subject.pixels, tile, any_strength=True)
        values = job.exponents(prepared, job.recipe.options.strength)
        exponents[relative_to(tile, region)] = (
            values[..., :3].mean(-1, keepdims=True) if is_rgb else values
        )
    return exponents[..., 0] if is_rgb else exponents


def _sides(shape: tuple[int, ...], layout: Layout) -> tuple[slice, slice]:
    return slice(0, shape[layout.y]), slice(0, shape[layout.x])


def _corner(region: Index) -> tuple[int, ...]:
    return tuple(span.start for span in region)
