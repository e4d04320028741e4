"""Has the workers of a dask.distributed cluster do the tasks of a run, on files that all see."""

import contextlib
import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from distributed import Client, KilledWorker

from lowlight_ext.runs import spread
from lowlight_ext.runs.convert import Done
from lowlight_ext.runs.failures import RunError
from lowlight_ext.runs.jobs import Job, Report
from lowlight_ext.runs.settings import Settings
from lowlight_ext.version import __version__
from lowlight_ext.workers import Task, Workers

T = TypeVar("T")

_AHEAD = 64  # Of tasks whose results are samples, a few megabytes each.
_FILES_AHEAD = 2**14  # So that a slow file does not leave the other workers idle.
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cluster:
    client: Client
    workers: Workers
    device: str
    """That of the workers."""

    def run(
        self, jobs: Sequence[Job], begin: Callable[[Job], Report]
    ) -> Iterator[tuple[Job, Task[Done | None]]]:
        """Yield each job with a function that returns its outcome or raises its error."""
        workers = replace(self.workers, ahead=_FILES_AHEAD)
        all_bytes = sum(job.entry.nbytes for job in jobs)
        shared = [job for job in jobs if spread.is_worthwhile(job, all_bytes)]
        whole = [job for job in jobs if not spread.is_worthwhile(job, all_bytes)]
        theirs = (replace(j, settings=replace(j.settings, device=self.device)) for j in whole)
        outcomes = workers.run(job.run_beside_others for job in theirs)
        for job, outcome in zip(whole, outcomes, strict=True):
            begin(job)
            yield job, outcome
        for job in shared:
            yield job, partial(spread.run, job, workers, self.device, begin(job))
        if shared:
            self.client.run(spread.release_files, on_error="ignore")


@contextlib.contextmanager
def connected(
    scheduler: Any, settings: Settings, sources: Sequence[Path], target: Path | None
) -> Iterator[Cluster]:
    """Make sure of the workers before any work. Paths must be absolute."""
    with contextlib.ExitStack() as stack:
        client = scheduler
        if not isinstance(scheduler, Client):
            client = stack.enter_context(_client_at(scheduler))
        marker = None
        if target:
            # A folder of the same name on a worker's own disk would swallow the results.
            folder = next(path for path in (target, *target.parents) if path.is_dir())
            folder = folder.parent if folder.suffix.lower() == ".zarr" else folder
            file = tempfile.NamedTemporaryFile(dir=folder, prefix=".lowlight-partial-")  # noqa: SIM115
            marker = Path(stack.enter_context(file).name)
        needs = _Needs(__version__, settings, tuple(map(_Seen.of, _some(sources))), marker)
        executor = _Checked(client, replace(needs, sources=needs.sources[:1]))
        _check_workers(client, needs, executor)
        yield Cluster(client, Workers(executor, _AHEAD, is_remote=True), settings.device)


def _client_at(address: Any) -> Client:
    if not isinstance(address, str) or not address.strip():
        wanted = "a dask Client or an address such as tcp://node:8786"
        raise TypeError(f"scheduler must be {wanted}, not {address!r}")
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ConnectionError(f"cannot reach a dask scheduler at {address}: {error}") from error


def _some(sources: Sequence[Path]) -> list[Path]:
    """Return one source from each folder, and with each that is a folder something in it."""
    chosen = {source.parent: source for source in sources if source.exists()}.values()
    inside = (next((p for p in s.glob("[!.]*") if p.exists()), s) for s in chosen if s.is_dir())
    return [*chosen, *inside]


@dataclass(frozen=True)
class _Seen:
    path: Path
    size: int | None

    @classmethod
    def of(cls, path: Path) -> "_Seen":
        return cls(path, path.stat().st_size if path.is_file() else None)


@dataclass(frozen=True)
class _Needs:
    """What a worker must have in common with the caller."""

    version: str
    settings: Settings
    sources: tuple[_Seen, ...]
    marker: Path | None

    def unmet(self) -> str | None:
        advice = "workers need the files at the same paths, on a shared file system"
        if __version__ != self.version:
            return f"has lowlight-ext {__version__} and not {self.version}"
        for source in self.sources:
            if not source.path.exists() or _Seen.of(source.path) != source:
                return f"cannot see {source.path}: {advice}"
        if self.marker and not self.marker.exists():
            return f"cannot see the output's folder {self.marker.parent}: {advice}"
        try:
            self.settings.check_weights()
        except ValueError as error:
            return f"cannot run the model: {error}"
        return None


def _check_workers(client: Client, needs: _Needs, executor: Executor) -> None:
    try:
        problems = client.run(needs.unmet)
    except Exception as error:  # Whatever a worker raises as it imports this package.
        raise RunError(f"the cluster cannot run lowlight-ext {__version__}: {error}") from error
    for worker, problem in problems.items():
        if problem:
            raise RunError(f"the worker {worker} {problem}")
    if not problems:
        _log.info("Waiting for the cluster's first worker.")
        executor.submit(int).result()  # An adaptive cluster starts one only for a task.


class _Checked(Executor):
    """Checks each worker again, as more may join, and words what goes wrong with the cluster."""

    def __init__(self, client: Client, needs: _Needs) -> None:
        self._client, self._needs = client, needs

    def submit(self, task: Task[T], /) -> Any:  # type: ignore[override]
        with _worded(self._client):
            future = self._client.submit(partial(_if_met, self._needs, task), pure=False)
        return _Pending(future)


class _Pending:
    """dask drops a task that has not begun as soon as nothing refers to its future."""

    def __init__(self, future: Any) -> None:
        self._future = future

    def result(self) -> Any:
        with _worded(self._future.client):
            return self._future.result()

    def cancel(self) -> None:
        self._future.release()


@contextlib.contextmanager
def _worded(client: Client) -> Iterator[None]:
    try:
        yield
    except KilledWorker as error:
        count = error.allowed_failures + 1
        raise ValueError(f"{count} workers died on it, perhaps for lack of memory") from error
    except Exception as error:
        if isinstance(error, CancelledError) or client.status != "running":
            raise RunError(
                "the dask scheduler is gone, or has cancelled the run: pass --resume to go on"
            ) from error
        raise


def _if_met(needs: _Needs, task: Task[T]) -> T:
    if problem := needs.unmet():
        raise RunError(f"a worker {problem}")
    return task()
