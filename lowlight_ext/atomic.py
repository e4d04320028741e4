"""Outputs appear whole or not at all."""

import contextlib
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path at which to make a file or a folder, and move that to `target` on success.

    It has the name of `target`, in a hidden folder beside it. Only a kill leaves that behind,
    and the next attempt at the same target removes it.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".lowlight-partial-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:12]}-"
    for leftover in target.parent.glob(f"{prefix}*"):
        shutil.rmtree(leftover, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=target.parent) as staging:
        made = Path(staging, target.name)
        yield made
        if made.is_dir() and target.exists():
            # One folder cannot take the place of another in a single step.
            target.rename(Path(staging, f"old-{target.name}"[:50]))
        made.replace(target)


def write_bytes(target: Path, content: bytes) -> None:
    with replacing(target) as path:
        path.write_bytes(content)
