"""Does tasks ahead of their use: in turn, on threads, or on a cluster."""

import contextlib
import statistics
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import torch

T = TypeVar("T")
Task = Callable[[], T]

_MOST_THREADS = 4  # Each holds a decoded file.
_SMALLEST_BYTES = 2**17  # Below this, threads only take turns at the interpreter.


@dataclass(frozen=True)
class Workers:
    executor: Executor | None = None
    """Without one, each task is done when its result is asked for."""
    ahead: int = 0
    """How many tasks are started before their turn."""
    is_remote: bool = False

    def for_files(self, sizes: Sequence[int]) -> "Workers":
        """Return these workers, unless they are threads that would gain nothing."""
        is_worthwhile = len(sizes) > 1 and statistics.mean(sizes) >= _SMALLEST_BYTES
        return self if self.is_remote or is_worthwhile else IN_TURN

    def run(self, tasks: Iterable[Task[T]]) -> Generator[Task[T], None, None]:
        """Yield for each task, in order, a function that returns its result or raises its error."""
        if self.executor is None:
            yield from tasks
            return
        started: deque[Future[T]] = deque()
        try:
            for task in tasks:
                started.append(self.executor.submit(task))
                if len(started) > self.ahead:
                    yield started.popleft().result
            while started:
                yield started.popleft().result
        finally:
            for future in started:
                future.cancel()


IN_TURN = Workers()


@contextlib.contextmanager
def threads() -> Iterator[Workers]:
    """For codecs and disks, which need no interpreter meanwhile."""
    count = min(max(torch.get_num_threads(), 2), _MOST_THREADS)
    pool = ThreadPoolExecutor(count, "lowlight")
    try:
        yield Workers(pool, count)
    finally:
        pool.shutdown(cancel_futures=True)
