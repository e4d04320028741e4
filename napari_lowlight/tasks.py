"""Work on a background thread. The widgets poll it, so it never calls into a closed window."""

import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Cancelled(BaseException):
    """Not an Exception, so that nothing on the way up takes it for a fault."""


class Task(Generic[T]):
    def __init__(self, work: Callable[["Task[T]"], T]) -> None:
        self.progress = 0.0
        self.detail: Any = None
        """Whatever else the work has to show so far."""
        self.result: T | None = None
        self.problem: str | None = None
        self._cancelled = threading.Event()
        self._thread = threading.Thread(target=self._run, args=(work,), name="lowlight")
        self._thread.start()

    @property
    def running(self) -> bool:
        return self._thread.is_alive()

    @property
    def cancelled(self) -> bool:
        # Python waits for this thread when it exits.
        return self._cancelled.is_set() or not threading.main_thread().is_alive()

    def cancel(self) -> None:
        self._cancelled.set()

    def check(self) -> None:
        if self.cancelled:
            raise Cancelled

    def _run(self, work: Callable[["Task[T]"], T]) -> None:
        try:
            self.result = work(self)
        except Cancelled:
            pass
        except MemoryError:
            self.problem = "There is too little memory. Close some layers, or do one plane."
        except Exception as error:  # A layer's pixels can come from anywhere, and raise anything.
            text = str(error).strip() or type(error).__name__
            self.problem = text[0].upper() + text[1:]
