"""Tells whether files or settings are those that something was made from."""

import hashlib
import json
import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from lowlight_ext.workers import IN_TURN, Workers

_DIGITS = 24
_FILES_AT_ONCE = 64


def of_files(paths: Iterable[Path], workers: Workers = IN_TURN) -> str:
    """Digest their content, and not their dates, which copying changes and editing may not."""
    return of_values([_of_folder(p, workers) if p.is_dir() else _of_file(p) for p in paths])


def _of_folder(path: Path, workers: Workers) -> dict[str, str]:
    names = sorted(
        Path(folder, name).relative_to(path).as_posix()
        for folder, _, files in os.walk(path, followlinks=True)
        for name in files
        if name != ".DS_Store"
    )
    batches = (names[at : at + _FILES_AT_ONCE] for at in range(0, len(names), _FILES_AT_ONCE))
    outcomes = workers.run(partial(_of_names, path, batch) for batch in batches)
    return {name: digest for outcome in outcomes for name, digest in outcome().items()}


def _of_names(folder: Path, names: list[str]) -> dict[str, str]:
    return {name: _of_file(folder / name) for name in names}


def of_values(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:_DIGITS]


def _of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
