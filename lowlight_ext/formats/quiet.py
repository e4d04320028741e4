"""Keeps the warnings of decoders, about flaws that we check or that do no harm, from the user."""

import contextlib
import threading
import warnings
from collections.abc import Iterator

_LOCK = threading.RLock()


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    # The filters are global, so threads that overlap would restore each other's.
    with _LOCK, warnings.catch_warnings(action="ignore"):
        yield


@contextlib.contextmanager
def aloud() -> Iterator[None]:
    """Meanwhile no other thread is quiet, which would swallow our own warnings too."""
    with _LOCK:
        yield


def warn(message: str) -> None:
    with aloud():
        warnings.warn(message, stacklevel=2)
