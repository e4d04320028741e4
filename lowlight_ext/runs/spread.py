"""Shares one large OME-Zarr output among workers, each of which writes chunks of its own."""

import functools
import itertools
import math
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import zarr

from lowlight_ext.atomic import replacing
from lowlight_ext.engine import choose_device
from lowlight_ext.formats import dispatch, pyramid, zarr_writer
from lowlight_ext.formats.document import Record
from lowlight_ext.formats.registry import format_for
from lowlight_ext.formats.views import Reordered
from lowlight_ext.formats.zarr_writer import Pyramid
from lowlight_ext.image.axes import Index, Sink, pieces, shape_of
from lowlight_ext.image.storage import chunks_of
from lowlight_ext.pipeline import loop, tally
from lowlight_ext.pipeline.plan import Plan
from lowlight_ext.runs.convert import Conversion, Done
from lowlight_ext.runs.jobs import Job, Report
from lowlight_ext.runs.settings import Settings, Settled
from lowlight_ext.workers import Task, Workers

_PART_VALUES = 2**24  # A few seconds of work on one core.
_BLOCKS_A_PART = 4  # Of a movie. Each part reads up to two more, for their means.
_DEEPEST_PART = 8  # Times that, if the source's chunks are so large.


def is_worthwhile(job: Job, all_bytes: int) -> bool:
    """Stores are shared one after another, so many alike keep more workers busy as wholes."""
    parts = job.entry.nbytes / (2 * _PART_VALUES)  # As most values have two bytes.
    is_large = parts > max(all_bytes / job.entry.nbytes, 2)
    return is_large and not job.entry.is_video and format_for(job.target).name == "OME-Zarr"


def run(job: Job, workers: Workers, device: str, report: Report) -> Done | None:
    """Analyse here, and have the workers make the pixels."""
    job.entry.fingerprint(workers)
    (outstanding,) = workers.run([job.outstanding])
    if (work := outstanding()) is None:
        return None
    with job.entry.opened() as document:
        conversion = job.conversion(document, work, report)
        with replacing(job.target, overwrite=job.overwrite) as path:
            # Workers may still be writing for a run that was stopped, but not under this name.
            attempt = path.with_name(uuid.uuid4().hex)
            source = _SharedInput(job.entry.path, job.settings, attempt.name)
            filling = _Filling(conversion, source, workers, device, attempt, report)
            attempt.mkdir()
            zarr_writer.write_with(
                attempt / "store", conversion.document, conversion.outputs, filling.fill
            )
            # zarr writes a chunk under such a name first, and a killed worker leaves it.
            for leftover in (attempt / "store").rglob(f"*.{'[0-9a-f]' * 32}.partial"):
                leftover.unlink(missing_ok=True)
            (attempt / "store").rename(path)
    return conversion.done


def release_files() -> None:
    _opened.cache_clear()


@dataclass(frozen=True)
class _SharedInput:
    path: Path
    settings: Settings
    attempt: str


@functools.lru_cache(maxsize=1)
def _opened(source: _SharedInput) -> tuple[dispatch.OpenFile, list[Settled]]:
    """Opening a plate takes longer than enhancing one of its fields."""
    file = dispatch.OpenFile(source.path)
    return file, source.settings.settle(source.path, file.document)


@dataclass(frozen=True)
class _Filling:
    conversion: Conversion
    source: _SharedInput
    workers: Workers
    device: str
    folder: Path
    report: Report

    def fill(self, images: list[Pyramid]) -> list[Record]:
        drafts = [[self._draft(level, image.tile) for level in image.levels] for image in images]
        sinks = [Reordered(own[0], image.order) for image, own in zip(images, drafts, strict=True)]
        records = self._finest(sinks)
        for number in range(1, max(map(len, drafts))):
            self._do(
                partial(_shrink, own[number - 1], own[number], place)
                for image, own in zip(images, drafts, strict=True)
                if number < len(own)
                for place in pieces(own[number].shape, image.tile)
            )
        self._do(
            partial(_copy, draft, level, shard)
            for image, own in zip(images, drafts, strict=True)
            for level, draft in zip(image.levels, own, strict=True)
            if level.shards
            for shard in pieces(level.shape, level.shards)
        )
        return records

    def _draft(self, level: Any, tile: tuple[int, ...]) -> Any:
        """Tiles of several workers cannot go straight into one shard."""
        if not level.shards:
            return level
        path, chunks = self.folder / uuid.uuid4().hex, tuple(map(min, tile, level.shape))
        options: Any = {"compressors": None, "config": {"write_empty_chunks": True}}
        return zarr.create_array(
            path, shape=level.shape, dtype=level.dtype, chunks=chunks, **options
        )

    def _finest(self, sinks: list[Reordered]) -> list[Record]:
        plans, outputs = self.conversion.plans, self.conversion.outputs
        parts = [
            (number, region)
            for number, (plan, output) in enumerate(zip(plans, outputs, strict=True))
            for region in _regions(plan, chunks_of(output.series.pixels))
        ]
        tallies = [tally.empty() for _ in plans]
        tasks = (
            partial(_enhance, self.source, n, plans[n], self.device, sinks[n], region)
            for n, region in parts
        )
        for (number, _), counts in zip(parts, self.workers.run(tasks), strict=True):
            tallies[number] += counts()
            self.report(1 / len(parts))
        return [
            self.conversion.applied(tally.applied(plan, own, plan.layout.whole))
            for plan, own in zip(plans, tallies, strict=True)
        ]

    def _do(self, tasks: Iterable[Task[None]]) -> None:
        for outcome in self.workers.run(tasks):
            outcome()


def _regions(plan: Plan, chunks: tuple[int, ...] | None) -> Iterator[Index]:
    """Cut an image into blocks of whole tiles, which follow its chunks if they can."""
    layout = plan.layout
    sides = list(shape_of(tuple(spans[0] for spans in plan.grid)))
    # Along a movie or a stack first, as the planes round a block are read again for each.
    axes = [axis for axis in (layout.movie, layout.stack, layout.x, layout.y) if axis is not None]
    axes += [axis for axis in reversed(range(len(sides))) if axis not in axes]
    if plan.blocks:
        axis = axes[0]
        sides[axis] *= -(
            -min(_BLOCKS_A_PART * plan.blocks[0].stop, layout.shape[axis]) // sides[axis]
        )
    rounds = [(chunks or sides, _DEEPEST_PART * _PART_VALUES), (layout.shape, _PART_VALUES)]
    for (wanted, most), axis in itertools.product(rounds, axes):
        room = max(most // math.prod(sides), 1)
        sides[axis] *= min(-(-min(wanted[axis], layout.shape[axis]) // sides[axis]), room)
    return pieces(layout.shape, sides)


def _enhance(
    source: _SharedInput, number: int, plan: Plan, device: str, sink: Sink, region: Index
) -> tally.Tally:
    _file, images = _opened(source)  # It closes when nothing refers to it.
    plan = replace(plan, device=choose_device(device))
    return loop.fill(plan, images[number].series.pixels, sink, region)


def _shrink(fine: Any, coarse: Any, place: Index) -> None:
    coarse[place] = pyramid.shrunk(fine, coarse.shape, place)


def _copy(draft: Any, level: Any, shard: Index) -> None:
    level[shard] = draft[shard]
