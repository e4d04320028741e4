"""Finds out what the inputs of a run are, before any is worked on."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tqdm.auto import tqdm

from lowlight_ext.io import fingerprints, formats
from lowlight_ext.io.convert import outline
from lowlight_ext.io.document import Document
from lowlight_ext.io.failures import Failures, some_of
from lowlight_ext.io.folders import Listing, is_folder
from lowlight_ext.io.registry import WRITABLE, format_for, format_of
from lowlight_ext.io.settings import Settings, Settled
from lowlight_ext.methods import load_method
from lowlight_ext.pipeline.analysis import choose_model


class Kind(NamedTuple):
    """What images have in common if they come from one acquisition."""

    dtype: str
    plane: tuple[int, int]
    colour: bool
    channels: tuple[str, ...]


@dataclass(frozen=True)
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

    @functools.cached_property
    def fingerprint(self) -> str:
        return fingerprints.of_files(self.files)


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
    *,
    skip: Path | None = None,
    sharing: bool = False,
) -> Inventory:
    """Open each input. In folders, earlier results and unknown formats are passed over."""
    inventory = Inventory()
    found = _listed(sources, skip, inventory.failures)
    seen: set[Path] = set()
    results = []
    with progress_bar(progress, len(found), "Opening") as bar:
        for path, (name, is_named) in found.items():
            bar.update()
            if path.resolve() in seen:
                continue
            with inventory.failures.noting(path), formats.opened(path) as document:
                if document.series[0].record is not None and not is_named:
                    results.append(path)
                    continue
                seen |= {member.resolve() for member in document.members}
                for part in document.left_out:
                    warnings.warn(f"left out of {path}: {part}", stacklevel=1)
                inventory.entries.append(_entry(path, name, document, settings, sharing))
    if results:
        message = f"passed over what lowlight-ext has enhanced already: {some_of(results)}"
        warnings.warn(message, stacklevel=1)
    return inventory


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
        warnings.warn(f"passed over a format that cannot be read: {some_of(alike)}", stacklevel=1)
    return found


def _entry(path: Path, name: Path, document: Document, settings: Settings, sharing: bool) -> Entry:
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
    suffix, files = _suffix(path, document, images, settings), document.members or (path,)
    return Entry(path, name, suffix, files, tuple(kinds), tuple(shared[kind] for kind in kinds))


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
