"""Finds images in folders, pairs them, and decides where results go."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from lowlight_ext.io.registry import READABLE, format_for, is_zarr


def is_folder(path: Path) -> bool:
    """A Zarr store counts as a file."""
    return path.is_dir() and not is_zarr(path)


def image_files(folder: Path, skip: Path | None = None) -> list[Path]:
    """Return the images in `folder` and below it, but not hidden ones or those under `skip`."""
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is not a folder")
    files = list(_walk(folder, {skip.resolve()} if skip else set()))
    if not files:
        raise ValueError(f"{folder} holds no images: none ends in {', '.join(READABLE)}")
    return files


def pair_by_stem(low: Sequence[Path], high: Sequence[Path]) -> list[tuple[Path, Path]]:
    """Match files by their names without suffix, and by subfolder where there are several."""
    lows, highs = _by_stem(low), _by_stem(high)
    for own, other in ((lows, highs), (highs, lows)):
        if lonely := [path for stem, path in own.items() if stem not in other]:
            more = f", nor have {len(lonely) - 1} more" if len(lonely) > 1 else ""
            raise ValueError(f"{lonely[0]} has no partner of the same name{more}")
    return [(path, highs[stem]) for stem, path in lows.items()]


def plan(sources: Sequence[Path], target: Path, suffix: str | None) -> list[tuple[Path, Path]]:
    """Return each input with its output. No output is an input, or that of another."""
    for source in sources:
        if not source.exists():
            raise FileNotFoundError(f"{source} does not exist")
    single = len(sources) == 1 and not is_folder(sources[0])
    if single and target.suffix and not is_folder(target):
        pairs = [(sources[0], target)]
    elif not is_folder(target) and (target.exists() or target.suffix.lower() in READABLE):
        raise ValueError(f"{target} must be a folder, to hold the results of these inputs")
    else:
        pairs = []
        for source in sources:
            files = image_files(source, skip=target) if is_folder(source) else [source]
            for file in files:
                name = file.relative_to(source) if is_folder(source) else Path(file.name)
                pairs.append((file, target / _with_suffix(name, suffix)))
    _check_distinct(pairs)
    return pairs


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    seen.add(folder.resolve())  # Links can form a loop.
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name == "__MACOSX":
            continue
        if is_folder(path):
            if path.resolve() not in seen:
                yield from _walk(path, seen)
        elif path.is_dir() or path.suffix.lower() in READABLE:
            yield path


def _by_stem(paths: Sequence[Path]) -> dict[str, Path]:
    root = os.path.commonpath([path.parent for path in paths])
    found: dict[str, Path] = {}
    for path in paths:
        stem = unicodedata.normalize("NFC", str(_with_suffix(path.relative_to(root), "")))
        if found.setdefault(stem, path) != path:
            raise ValueError(f"{found[stem]} and {path} share a name, so they cannot be paired")
    return found


def _with_suffix(path: Path, suffix: str | None) -> Path:
    if suffix is None:
        return path
    stem = path.stem[:-4] if path.stem.lower().endswith(".ome") else path.stem
    return path.with_name(f"{stem}.{suffix.lstrip('.')}" if suffix else stem)


def _check_distinct(pairs: list[tuple[Path, Path]]) -> None:
    inputs = {_identity(source): source for source, _ in pairs}
    around_inputs = {_identity(p): source for source, _ in pairs for p in source.resolve().parents}
    writers: dict[str, Path] = {}
    for source, output in pairs:
        format_for(output)
        places = [p for p in (output, *output.resolve().parents) if p.exists()]
        harmed = [inputs[key] for key in map(_identity, places) if key in inputs]
        if output.exists() and _identity(output) in around_inputs:
            harmed.append(around_inputs[_identity(output)])
        if harmed:
            raise ValueError(f"writing {output} would change the input {harmed[0]}: choose another")
        # Many file systems tell neither case nor composition apart.
        name = unicodedata.normalize("NFC", str(output.resolve())).casefold()
        if name in writers:
            raise ValueError(f"{writers[name]} and {source} would both be written to {output}")
        writers[name] = source


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat() if path.exists() else path.lstat()
    return status.st_dev, status.st_ino
