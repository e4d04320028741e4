"""Where a run takes place: in this process, or on a cluster."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lowlight_ext.networks.store import stored_name
from lowlight_ext.runs import overlap
from lowlight_ext.runs.convert import Done
from lowlight_ext.runs.jobs import Job, Report
from lowlight_ext.runs.settings import Settings
from lowlight_ext.workers import Task, Workers, threads

Outcomes = Iterator[tuple[Job, Task[Done | None]]]


@dataclass(frozen=True)
class Site:
    settings: Settings
    """For what the caller's process does."""
    workers: Workers
    run: Callable[[Sequence[Job], Callable[[Job], Report]], Outcomes]
    """Yields each job with a function that returns its outcome or raises its error."""


@contextlib.contextmanager
def entered(
    scheduler: Any, settings: Settings, sources: Sequence[Path], target: Path | None = None
) -> Iterator[Site]:
    """What would fail for every file fails now."""
    if scheduler is None:
        settings.check_weights()
        with threads() as workers:
            yield Site(settings, workers, lambda jobs, begin: overlap.run(jobs, workers, begin))
        return
    try:
        from lowlight_ext.runs import cluster
    except ModuleNotFoundError as error:
        raise ValueError(
            f"a scheduler needs the package {error.name}: install lowlight-ext with its extra "
            '`distributed`, as in pip install ".[distributed]"'
        ) from error
    # The workers have another working directory, and may have GPUs that the caller lacks.
    if not settings.recipe and (model := settings.options.model) != "auto":
        settings = replace(settings, options=replace(settings.options, model=stored_name(model)))
    own = replace(settings, device="cpu")
    own.check_weights()
    with cluster.connected(scheduler, settings, sources, target) as theirs:
        yield Site(own, theirs.workers, theirs.run)
