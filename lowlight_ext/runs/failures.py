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


def _drop_frames(error: BaseException | None) -> None:
    """They would hold a file's pixels until the run ends. Clearing them would close generators."""
    while error is not None:
        error.__traceback__ = None
        error = error.__cause__ or error.__context__


class Failures:
    def __init__(self) -> None:
        self.errors: dict[Path, Exception] = {}

    def __contains__(self, file: Path) -> bool:
        return file in self.errors

    @contextlib.contextmanager
    def noting(self, file: Path) -> Iterator[None]:
        try:
            with naming(file):
                yield
        except RunError:
            raise
        except (OSError, ValueError) as error:
            _drop_frames(error)
            self.errors[file] = error

    def raise_any(self, total: int) -> None:
        errors = [self.errors[file] for file in sorted(self.errors)]
        if len(errors) == total == 1:
            raise errors[0]
        if errors:
            only_taken = all(isinstance(error, FileExistsError) for error in errors)
            lines = [f"{len(errors)} of {total} files failed:", *map(str, errors)]
            raise (FileExistsError if only_taken else ValueError)("\n".join(lines))


def some_of(files: Sequence[Path]) -> str:
    more = f" and {len(files) - _MOST_NAMED} more" if len(files) > _MOST_NAMED else ""
    return printable(", ".join(map(str, files[:_MOST_NAMED]))) + more
