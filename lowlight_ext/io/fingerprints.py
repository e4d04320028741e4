"""Tells whether files or settings are those that something was made from."""

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path

_DIGITS = 24


def of_files(paths: Iterable[Path]) -> str:
    """Digest their content, and not their dates, which copying changes and editing may not."""
    digests: list[object] = []
    for path in paths:
        if path.is_dir():
            names = sorted(
                Path(folder, name).relative_to(path).as_posix()
                for folder, _, files in os.walk(path, followlinks=True)
                for name in files
                if name != ".DS_Store"
            )
            digests.append({name: _of_file(path / name) for name in names})
        else:
            digests.append(_of_file(path))
    return of_values(digests)


def of_values(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:_DIGITS]


def _of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
