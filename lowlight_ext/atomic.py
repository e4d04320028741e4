"""Outputs appear whole or not at all, and only one writer at a time works on each."""

import contextlib
import hashlib
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

_PATIENCE_SECONDS = 120  # dask gives a worker that is told to leave 30 to finish its task.


class BusyError(FileExistsError):
    """Another run is writing the same target."""


@contextlib.contextmanager
def replacing(target: Path, *, overwrite: bool = True) -> Iterator[Path]:
    """Yield a path at which to make a file or a folder, and move that to `target` on success.

    It has the name of `target`, in a hidden folder beside it. Only a kill leaves that behind,
    and the next attempt at the same target removes it.
    """
    name = _hidden_name(target)
    with claimed(target) as exclusive:
        # Asked again under the claim, as another writer may have finished since the caller asked.
        if not overwrite and target.exists():
            raise FileExistsError(f"{target} exists: pass --overwrite to replace it")
        if exclusive:
            staging = target.with_name(name)
            shutil.rmtree(staging, ignore_errors=True)
            staging.mkdir()
        else:
            staging = Path(tempfile.mkdtemp(prefix=name, dir=target.parent))
        try:
            yield staging / target.name
            try:
                _publish(staging / target.name, target)
            except PermissionError as error:  # Windows replaces nothing that is open.
                cause = "it is protected, or open in another program"
                raise PermissionError(f"cannot replace {target}: {cause}") from error
        finally:
            shutil.rmtree(staging, ignore_errors=True)


@contextlib.contextmanager
def claimed(target: Path, *, wait: bool = False) -> Iterator[bool]:
    """Keep others from claiming `target`, and yield whether the file system can."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:

        def claim() -> bool:
            lock = target.with_name(f"{_hidden_name(target)}.lock")
            return stack.enter_context(_claim(lock, target))

        yield when_free(claim) if wait else claim()


def when_free(write: Callable[[], T]) -> T:
    """Try again for a while as long as another run is writing the same target."""
    deadline, pause = time.monotonic() + _PATIENCE_SECONDS, 0.01
    while True:
        try:
            return write()
        except BusyError:
            if time.monotonic() > deadline:
                raise
        time.sleep(pause := min(2 * pause, 1))


def write_bytes(target: Path, content: bytes) -> None:
    with replacing(target) as path:
        path.write_bytes(content)


def _hidden_name(target: Path) -> str:
    return f".lowlight-partial-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:12]}"


def _publish(made: Path, target: Path) -> None:
    if not (made.is_dir() and target.exists()):
        made.replace(target)
        return
    # One folder cannot take the place of another in a single step.
    old = target.rename(made.with_name(f"old-{target.name}"[:50]))
    try:
        made.replace(target)
    except BaseException:
        old.rename(target)
        raise


def _busy(target: Path) -> BusyError:
    return BusyError(f"another run is writing {target}: wait for it, or choose another")


if sys.platform == "win32":

    @contextlib.contextmanager
    def _claim(lock: Path, target: Path) -> Iterator[bool]:
        try:
            # The system deletes such a file when its process ends, in whatever way.
            descriptor = os.open(lock, os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)
        except FileExistsError:
            raise _busy(target) from None
        try:
            yield True
        finally:
            os.close(descriptor)

else:
    import fcntl

    @contextlib.contextmanager
    def _claim(lock: Path, target: Path) -> Iterator[bool]:
        """Yield whether others are kept out. Some clusters' file systems have no locks."""
        with lock.open("ab") as file:
            exclusive = True
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # Its holder may have removed the file between our opening and locking it.
                if not os.path.samestat(os.fstat(file.fileno()), lock.stat()):
                    raise _busy(target)
            except (BlockingIOError, FileExistsError, FileNotFoundError):
                raise _busy(target) from None
            except OSError:
                exclusive = False
            try:
                yield exclusive
            finally:
                lock.unlink(missing_ok=True)
