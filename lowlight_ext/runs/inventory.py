"""Finds out what the inputs of a run are, before any is worked on."""

import contextlib
import itertools
import math
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from PIL.ExifTags import Base

from lowlight_ext.formats import dispatch, exif
from lowlight_ext.formats.document import Document
from lowlight_ext.formats.quiet import warn
from lowlight_ext.formats.registry import WRITABLE, format_for, format_of
from lowlight_ext.pipeline.choice import evidence_in, is_grey
from lowlight_ext.runs import fingerprints
from lowlight_ext.runs.channels import channel_of, open_stem
from lowlight_ext.runs.convert import outline
from lowlight_ext.runs.failures import cannot_read, some_of
from lowlight_ext.runs.folders import Listing, is_folder
from lowlight_ext.runs.groups import Kind, Traits
from lowlight_ext.runs.plan import Entry, Item, RunPlan
from lowlight_ext.runs.progress import Progress, progress_bar
from lowlight_ext.runs.settings import Settings, Settled
from lowlight_ext.workers import Task, Workers

_SMALL_BYTES, _KEPT_BYTES = 2**20, 2**28  # Of a file that stays in memory, and of all together.
_METADATA_BYTES = 2**14  # About what describing one takes.
_SIZES_ASKED = 32
_SERIES_JUDGED = 8  # Of a file, for the choice of the model.


def take(
    sources: Sequence[Path],
    settings: Settings,
    progress: Progress,
    workers: Workers,
    *,
    skip: Path | None = None,
) -> RunPlan:
    """Open each input. In folders, earlier results and unknown formats are passed over."""
    plan = RunPlan([])
    found = listed(sources, skip, plan)
    seen: set[Path] = set()  # The members of sets.
    asked: deque[Path] = deque()
    results, room = [], 0 if workers.is_remote else _KEPT_BYTES

    def tasks() -> Iterator[Task[_Examined]]:
        for path, (name, is_named) in found.items():
            bar.update()
            if not seen or path.resolve() not in seen:
                asked.append(path)
                # A lone photo is decoded whole to choose its model, and need not be so again.
                most = (room > 0) * _SMALL_BYTES, room if len(found) == 1 else 0
                yield partial(_examined, path, name, is_named, settings, most)

    sizes = [path.stat().st_size for path in itertools.islice(found, _SIZES_ASKED)]
    with progress_bar(progress, len(found), "Opening") as bar:
        for examined in workers.for_files(sizes).run(tasks()):
            path = asked.popleft()
            if seen and path.resolve() in seen:
                continue
            with (item := Item(Entry(path, files=(path,)))).attempt():
                entry, members, left_out = examined()
                seen |= {member.resolve() for member in members}
                item.entry.files = members or (path,)
                for part in left_out:
                    warn(f"left out of {path}: {part}")
                if isinstance(entry, Exception):
                    raise entry
                if entry is None:
                    results.append(path)
                    continue
                item.entry = entry
                room -= entry.nbytes + _METADATA_BYTES if entry.loaded else 0
            plan.items.append(item)
    if results:
        warn(f"passed over what lowlight-ext has enhanced already: {some_of(results)}")
    return plan


class _Examined(NamedTuple):
    entry: Entry | Exception | None
    """None for an earlier result. A set that is refused still tells its members."""
    members: tuple[Path, ...] = ()
    left_out: tuple[str, ...] = ()


def _examined(
    path: Path, name: Path, is_named: bool, settings: Settings, most: tuple[int, int]
) -> _Examined:
    """`most` are the bytes up to which any file stays in memory, and a photo does."""
    with dispatch.opened(path) as document:
        if document.series[0].record is not None and not is_named:
            return _Examined(None)
        entry: Entry | Exception
        try:
            kept = max(most) if document.kind == "picture" else most[0]
            entry = _entry(path, name, document, settings, kept)
        except (OSError, ValueError) as error:
            entry = error
        return _Examined(entry, document.members, document.left_out)


def listed(
    sources: Sequence[Path], skip: Path | None, plan: RunPlan
) -> dict[Path, tuple[Path, bool]]:
    """Return each file's place in its folder, and whether the user named it.

    What cannot be found or listed goes into `plan`, as a failure.
    """
    found, unknown = {}, []
    failures: dict[Path, Exception] = {}
    for source in sources:
        try:
            source.stat()
            if not is_folder(source):
                found[source] = Path(source.absolute().name), True
                continue
            listing = Listing.of(source, skip)
        except FileNotFoundError:
            failures[source] = FileNotFoundError(f"{source} does not exist")
        except OSError as error:
            failures[source] = cannot_read(source, error)
        except ValueError as error:
            failures[source] = error
        else:
            found |= {path: (path.relative_to(source), False) for path in listing.images}
            failures |= listing.unreadable
            unknown += listing.unknown
    for path, failure in failures.items():
        plan.items.append(Item(Entry(path)))
        plan.items[-1].fail(failure)
    for suffix in sorted({path.suffix.lower() for path in unknown}):
        alike = [path for path in unknown if path.suffix.lower() == suffix]
        warn(f"passed over a format that cannot be read: {some_of(alike)}")
    return found


def _entry(path: Path, name: Path, document: Document, settings: Settings, most_kept: int) -> Entry:
    files, digest = document.members or (path,), ""
    nbytes = sum(
        math.prod(s.pixels.shape)
        * max(s.pixels.dtype.itemsize, outline(s, settings.options).dtype.itemsize)
        for s in document.series
    )
    is_video = document.kind == "video"
    if keep := nbytes <= most_kept and not is_video:
        # In this order, a file that changes meanwhile is never taken for finished.
        digest, document = fingerprints.of_files(files), dispatch.loaded(document)
    images = settings.settle(path, document)
    suffix, traits = (
        _suffix(path, document, images, settings),
        _traits(path, document, images, settings),
    )
    return Entry(
        path,
        name,
        suffix,
        files,
        tuple(traits),
        nbytes,
        digest,
        document if keep else None,
        is_video,
    )


def _traits(
    path: Path, document: Document, images: list[Settled], settings: Settings
) -> Iterator[Traits]:
    planes: dict[object, tuple[int, int]] = {}
    for number, (series, layout, channels) in enumerate(images):
        dtype, evidence = series.pixels.dtype.name, None
        has_maker = document.kind == "picture" and Base.Make in exif.parsed(series.exif)
        from_camera = document.from_camera or has_maker
        if document.kind == "video":  # Looking would mean decoding all of it.
            evidence = -1.0
        elif from_camera and not layout.colour:
            evidence = evidence_in(series.pixels, layout, from_camera=True)
        elif layout.colour and settings.options.model == "auto":
            channels = (_grey_stain(path, images[number], settings),) * len(channels)
            if number < _SERIES_JUDGED or (dtype, True, channels) not in planes:
                evidence = evidence_in(series.pixels, layout, from_camera=from_camera)
        # The scenes of one file belong together whatever their sizes.
        plane = planes.setdefault((dtype, layout.colour, channels), layout.plane_shape)
        stem = "" if settings.channel_pattern else open_stem(path, series)
        yield Traits(Kind(dtype, plane, layout.colour, channels), stem, evidence)


def _grey_stain(path: Path, image: Settled, settings: Settings) -> str:
    """Return the channel of a file that holds one as grey RGB, where no colour sets it apart."""
    with contextlib.suppress(ValueError):  # A pattern need not fit RGB files.
        name = channel_of(path, image.series, settings.channel_pattern)
        return name if name and is_grey(image.series.pixels, image.layout) else ""
    return ""


def _suffix(path: Path, document: Document, images: list[Settled], settings: Settings) -> str:
    if path.suffix.lower() in WRITABLE:
        return path.suffix
    *preferred, last = format_of(path).written_as
    outputs = [outline(image.series, settings.options) for image in images]
    for suffix in preferred:
        target = Path(f"result{suffix}")
        with contextlib.suppress(ValueError):
            format_for(target).writer.check(target, document, outputs)
            return suffix
    return last
