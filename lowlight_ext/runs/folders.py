"""Finds images in folders, pairs them, and decides where results go."""

import functools
import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from lowlight_ext.formats.registry import (
    READABLE,
    WRITABLE,
    format_for,
    format_of,
    is_zarr,
)
from lowlight_ext.runs import outdated
from lowlight_ext.runs.failures import cannot_read

Key = TypeVar("Key")

# What lies beside images as a matter of course, and that nobody takes for one.
_NOTES = {".txt", ".md", ".log", ".csv", ".tsv", ".xlsx", ".json", ".xml", ".yaml", ".yml", ".ini"}
_NOTES |= {".db", ".xmp", ".aae", ".ome", ".nd", ".htd", ".py", ".ijm", ".pdf", ".docx", ".html"}


@dataclass
class Listing:
    """What is in a folder and below it, apart from hidden files."""

    images: list[Path] = field(default_factory=list)
    unknown: list[Path] = field(default_factory=list)
    unreadable: dict[Path, OSError] = field(default_factory=dict)

    @classmethod
    def of(cls, folder: Path, skip: Path | None = None) -> "Listing":
        if not folder.is_dir():
            raise FileNotFoundError(f"{folder} is not a folder")
        listing = cls()
        listing._walk(folder, {_real(skip)} if skip else set())
        if not listing.images and not listing.unreadable:
            others = f" ({listing.unknown[0].name} is in another format)" if listing.unknown else ""
            raise ValueError(f"{folder} holds no images{others}: none is {', '.join(READABLE)}")
        return listing

    def _walk(self, folder: Path, seen: set[Path]) -> None:
        seen.add(_real(folder))  # Links can form a loop.
        for path in sorted(folder.iterdir()):
            if path.name.startswith(".") or path.name == "__MACOSX":
                continue
            try:
                path.stat()  # Raises for a link that leads nowhere.
                if not is_folder(path):
                    self._sort(path)
                elif _real(path) not in seen:
                    self._walk(path, seen)
            except OSError as error:
                if path.suffix.lower() not in _NOTES:
                    self.unreadable[path] = cannot_read(path, error)

    def _sort(self, path: Path) -> None:
        suffix = path.suffix.lower()
        if suffix in _NOTES or suffix == outdated.SUFFIX:
            return
        is_image = suffix in READABLE or _is_recognised(path)
        (self.images if is_image else self.unknown).append(path)


def is_folder(path: Path) -> bool:
    """A Zarr store counts as a file."""
    return path.is_dir() and not is_zarr(path)


def image_files(folder: Path) -> list[Path]:
    """Return the images in `folder` and below it, for work that needs all of them."""
    listing = Listing.of(folder)
    for error in listing.unreadable.values():
        raise error
    return listing.images


def pair_by_stem(low: Sequence[Path], high: Sequence[Path]) -> list[tuple[Path, Path]]:
    """Match files by their names without suffix, and by subfolder where there are several."""
    lows, highs = _by_stem(low), _by_stem(high)
    for own, other in ((lows, highs), (highs, lows)):
        if lonely := [path for stem, path in own.items() if stem not in other]:
            more = f", nor have {len(lonely) - 1} more" if len(lonely) > 1 else ""
            raise ValueError(f"{lonely[0]} has no partner of the same name{more}")
    return [(path, highs[stem]) for stem, path in lows.items()]


def names_a_file(target: Path, sources: Sequence[Path]) -> bool:
    """Return whether `target` is the one result, and not the folder for the results."""
    if len(sources) == 1 and not is_folder(sources[0]) and target.suffix and not is_folder(target):
        format_for(target)
        return True
    if not is_folder(target) and (target.exists() or target.suffix.lower() in WRITABLE):
        raise ValueError(f"{target} must be a folder, to hold the results of these inputs")
    return False


def outputs_in(target: Path, wishes: Sequence[tuple[Path, str]], suffix: str | None) -> list[Path]:
    """Name results, given each input's place in its folder and the suffix that suits it.

    Unless the user chose the suffix, a.heic beside a.jpg becomes a.heic.jpg.
    """
    if suffix is not None:
        return [target / _with_suffix(name, suffix) for name, _ in wishes]
    wanted = [name if name.suffix == own else _with_suffix(name, own) for name, own in wishes]
    counts = Counter(map(_spelling, wanted))
    return [
        target / (f"{name}{own}" if counts[_spelling(short)] > 1 and short != name else short)
        for (name, own), short in zip(wishes, wanted, strict=True)
    ]


def clashes(outputs: Mapping[Key, Path], inputs: Sequence[Path]) -> list[list[Key]]:
    """Return those that have one output. An output that is an input refuses them all."""
    real_folder = functools.cache(_real)

    def real(path: Path) -> Path:
        is_plain = not path.is_symlink() and not path.is_dir()
        return real_folder(path.parent) / path.name if is_plain else _real(path)

    @functools.cache
    def around(folder: Path) -> list[tuple[int, int]]:
        return [_identity(each) for each in (folder, *folder.parents) if each.exists()]

    identities = {_identity(source): source for source in inputs}
    homes = {real(source).parent: source for source in inputs}
    around_inputs = {key: source for home, source in homes.items() for key in around(home)}
    writers: dict[str, list[Key]] = defaultdict(list)
    for key, output in outputs.items():
        format_for(output)
        place, own = real(output), [_identity(output)] if output.exists() else []
        harmed = [identities[each] for each in own + around(place.parent) if each in identities]
        harmed += [around_inputs[each] for each in own if each in around_inputs]
        if harmed:
            raise ValueError(f"writing {output} would change the input {harmed[0]}: choose another")
        writers[_spelling(place)].append(key)
    return [keys for keys in writers.values() if len(keys) > 1]


def lies_in(path: Path, folders: Sequence[Path]) -> bool:
    return any(_real(path).is_relative_to(_real(each)) for each in folders)


def _is_recognised(path: Path) -> bool:
    try:
        format_of(path)
    except ValueError:
        return False
    return True


def _real(path: Path) -> Path:
    """Unlike `Path.resolve`, this raises nothing at a link to itself."""
    return Path(os.path.realpath(path))


def _spelling(path: Path) -> str:
    """Many file systems tell neither case nor composition apart."""
    return unicodedata.normalize("NFC", str(path)).casefold()


def _by_stem(paths: Sequence[Path]) -> dict[str, Path]:
    root = os.path.commonpath([path.parent for path in paths])
    found: dict[str, Path] = {}
    for path in paths:
        stem = unicodedata.normalize("NFC", str(_with_suffix(path.relative_to(root), "")))
        if found.setdefault(stem, path) != path:
            raise ValueError(f"{found[stem]} and {path} share a name, so they cannot be paired")
    return found


def _with_suffix(path: Path, suffix: str) -> Path:
    stem = Path(path.stem).stem if path.suffix.lower() in (".gz", ".fz") else path.stem
    stem = stem[:-4] if stem.lower().endswith(".ome") else stem
    return path.with_name(f"{stem}.{suffix.lstrip('.')}" if suffix else stem)


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat() if path.exists() else path.lstat()
    return status.st_dev, status.st_ino
