"""Finds out what the inputs of a run are, before any is worked on."""

import contextlib
import itertools
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tqdm.auto import tqdm

from lowlight_ext.formats import dispatch
from lowlight_ext.formats.document import Document
from lowlight_ext.formats.quiet import warn
from lowlight_ext.formats.registry import WRITABLE, format_for, format_of
from lowlight_ext.methods import load_method
from lowlight_ext.pipeline.choice import choose_model
from lowlight_ext.runs import fingerprints
from lowlight_ext.runs.convert import outline
from lowlight_ext.runs.failures import Failures, some_of
from lowlight_ext.runs.folders import Listing, is_folder
from lowlight_ext.runs.settings import Settings, Settled
from lowlight_ext.workers import IN_TURN, Task, Workers

_SMALL_BYTES, _KEPT_BYTES = 2**20, 2**28  # Of a file that stays in memory, and of all together.
_METADATA_BYTES = 2**14  # About what describing one takes.
_SIZES_ASKED = 32


class Kind(NamedTuple):
    """What images have in common if they come from one acquisition."""

    dtype: str
    plane: tuple[int, int]
    colour: bool
    channels: tuple[str, ...]


@dataclass
class Entry:
    path: Path
    name: Path
    """Its place in the folder that it was found in."""
    suffix: str
    """That of its result, unless the user names another."""
    files: tuple[Path, ...]
    """All that its pixels lie in."""
    kinds: tuple[Kind, ...]
    """Of each series."""
    shareable: tuple[bool, ...]
    """Whether each is a micrograph, if that was asked."""
    nbytes: int
    """Of its pixels or of its result's, whichever is more."""
    digest: str | None = None
    """Of its files, once they have been read for that."""
    loaded: Document | None = None
    """A small file stays in memory, as opening it again would take as long as enhancing it."""

    def fingerprint(self, workers: Workers = IN_TURN) -> str:
        self.digest = self.digest or fingerprints.of_files(self.files, workers)
        return self.digest

    def opened(self) -> AbstractContextManager[Document]:
        return contextlib.nullcontext(self.loaded) if self.loaded else dispatch.opened(self.path)


@dataclass
class Inventory:
    entries: list[Entry] = field(default_factory=list)
    failures: Failures = field(default_factory=Failures)

    @property
    def total(self) -> int:
        return len({entry.path for entry in self.entries} | self.failures.errors.keys())

    @property
    def inputs(self) -> list[Path]:
        unusable = [path for path in self.failures.errors if path.exists() and not is_folder(path)]
        return [file for entry in self.entries for file in entry.files] + unusable


Progress = bool | Callable[[float], None] | None


class _Reported(tqdm):  # type: ignore[type-arg]
    """Draws nothing, and tells a function the share that is done."""

    def __init__(self, total: int, report: Callable[[float], None]) -> None:
        super().__init__(total=total, disable=True)
        self._report = report

    def update(self, n: float | None = 1) -> None:
        self.n += n or 0
        self._report(self.n / (self.total or 1))


def progress_bar(progress: Progress, total: int, doing: str) -> Any:
    if callable(progress):
        return _Reported(total, progress)
    disable, layout = (
        None if progress is None else not progress,
        "{l_bar}{bar}| {elapsed}<{remaining}",
    )
    return tqdm(total=total, desc=doing, disable=disable, bar_format=layout, leave=not doing)


def take(
    sources: Sequence[Path],
    settings: Settings,
    progress: Progress,
    workers: Workers,
    *,
    skip: Path | None = None,
    sharing: bool = False,
) -> Inventory:
    """Open each input. In folders, earlier results and unknown formats are passed over."""
    inventory = Inventory()
    found = _listed(sources, skip, inventory.failures)
    seen: set[Path] = set()  # The members of sets.
    asked: deque[Path] = deque()
    results, room = [], 0 if workers.is_remote else _KEPT_BYTES

    def tasks() -> Iterator[Task[_Examined]]:
        for path, (name, is_named) in found.items():
            bar.update()
            if not seen or path.resolve() not in seen:
                asked.append(path)
                yield partial(_examined, path, name, is_named, settings, sharing, keep=room > 0)

    sizes = [path.stat().st_size for path in itertools.islice(found, _SIZES_ASKED)]
    with progress_bar(progress, len(found), "Opening") as bar:
        for examined in workers.for_files(sizes).run(tasks()):
            path = asked.popleft()
            if seen and path.resolve() in seen:
                continue
            with inventory.failures.noting(path):
                entry, members, left_out = examined()
                seen |= {member.resolve() for member in members}
                for part in left_out:
                    warn(f"left out of {path}: {part}")
                if isinstance(entry, Exception):
                    raise entry
                if entry is None:
                    results.append(path)
                    continue
                inventory.entries.append(entry)
                room -= entry.nbytes + _METADATA_BYTES if entry.loaded else 0
    if results:
        warn(f"passed over what lowlight-ext has enhanced already: {some_of(results)}")
    return inventory


class _Examined(NamedTuple):
    entry: Entry | Exception | None
    """None for an earlier result. A set that is refused still tells its members."""
    members: tuple[Path, ...] = ()
    left_out: tuple[str, ...] = ()


def _examined(
    path: Path, name: Path, is_named: bool, settings: Settings, sharing: bool, *, keep: bool
) -> _Examined:
    with dispatch.opened(path) as document:
        if document.series[0].record is not None and not is_named:
            return _Examined(None)
        entry: Entry | Exception
        try:
            entry = _entry(path, name, document, settings, sharing, keep)
        except (OSError, ValueError) as error:
            entry = error
        return _Examined(entry, document.members, document.left_out)


def _listed(
    sources: Sequence[Path], skip: Path | None, failures: Failures
) -> dict[Path, tuple[Path, bool]]:
    """Return each file's place in its folder, and whether the user named it."""
    found, unknown = {}, []
    for source in sources:
        if not source.exists():
            raise FileNotFoundError(f"{source} does not exist")
        if not is_folder(source):
            found[source] = Path(source.absolute().name), True
            continue
        listing = Listing.of(source, skip)
        found |= {path: (path.relative_to(source), False) for path in listing.images}
        failures.errors |= listing.unreadable
        unknown += listing.unknown
    for suffix in sorted({path.suffix.lower() for path in unknown}):
        alike = [path for path in unknown if path.suffix.lower() == suffix]
        warn(f"passed over a format that cannot be read: {some_of(alike)}")
    return found


def _entry(
    path: Path, name: Path, document: Document, settings: Settings, sharing: bool, keep: bool
) -> Entry:
    files, digest = document.members or (path,), None
    nbytes = sum(
        math.prod(s.pixels.shape)
        * max(s.pixels.dtype.itemsize, outline(s, settings.options).dtype.itemsize)
        for s in document.series
    )
    if keep := keep and nbytes <= _SMALL_BYTES:
        # In this order, a file that changes meanwhile is never taken for finished.
        digest, document = fingerprints.of_files(files), dispatch.loaded(document)
    images = settings.settle(path, document)
    planes: dict[object, tuple[int, int]] = {}
    kinds = []
    for series, layout, channels in images:
        dtype = series.pixels.dtype.name
        # The scenes of one file belong together whatever their sizes.
        plane = planes.setdefault((dtype, layout.colour, channels), layout.plane_shape)
        kinds.append(Kind(dtype, plane, layout.colour, channels))
    firsts = {kind: images[kinds.index(kind)] for kind in set(kinds)}
    shared = {kind: sharing and _is_micrograph(image, settings) for kind, image in firsts.items()}
    suffix, shareable = (
        _suffix(path, document, images, settings),
        tuple(map(shared.__getitem__, kinds)),
    )
    loaded = document if keep else None
    return Entry(path, name, suffix, files, tuple(kinds), shareable, nbytes, digest, loaded)


def _is_micrograph(image: Settled, settings: Settings) -> bool:
    model = settings.options.model
    model = choose_model(image.series.pixels, image.layout) if model == "auto" else model
    return not load_method(model, settings.chosen_device).colour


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
