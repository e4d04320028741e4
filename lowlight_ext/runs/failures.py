"""What goes wrong with one file is worded with its name, and spares the others."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from lowlight_ext.formats.dispatch import UnreadableError
from lowlight_ext.formats.text import printable

_MOST_NAMED = 8


class RunError(OSError):
    """It is no fault of one file, and so ends the run."""


@contextlib.contextmanager
def naming(file: Path) -> Iterator[None]:
    """Turn any error into a ValueError or an OSError that names `file`."""
    try:
        yield
    except (UnreadableError, FileExistsError, RunError, Warning):
        raise
    except OSError as error:
        if str(file) in str(error):
            raise
        raise OSError(f"{file}: {error}") from error
    except Exception as error:  # torch, for one, raises a RuntimeError when memory runs out.
        cause = "out of memory" if isinstance(error, MemoryError) else str(error)
        raise ValueError(f"{file}: {cause or type(error).__name__}") from error


@contextlib.contextmanager
def writing(what: Path | str) -> Iterator[None]:
    """Word the system's errors, which would name a hidden folder or nothing."""
    try:
        yield
    except OSError as error:
        if not error.strerror:
            raise
        raise OSError(f"cannot write {what}: {error.strerror}") from error


def cannot_read(path: Path, error: OSError) -> OSError:
    return OSError(f"cannot read {path}: {error.strerror}")


def some_of(files: Sequence[Path | str], most: int = _MOST_NAMED) -> str:
    more = f" and {len(files) - most} more" if len(files) > most else ""
    return printable(", ".join(map(str, files[:most]))) + more
