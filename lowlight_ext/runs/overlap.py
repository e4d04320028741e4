"""While one file is enhanced, threads decode the next ones and encode the last ones.

The networks stay on the caller's thread: each thread that ran them would start a team of its own.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

from lowlight_ext.formats import dispatch
from lowlight_ext.formats.document import Document, Work
from lowlight_ext.runs.convert import Done
from lowlight_ext.runs.jobs import Job, Report
from lowlight_ext.workers import Task, Workers

_LARGEST_BYTES = 2**27  # Of a file's pixels or its result's. A larger one is streamed.
_WAITING_BYTES = 2**28  # On either side of the file that is being enhanced.

Fetched = tuple[Work | None, Document | None]


def run(
    jobs: Sequence[Job], workers: Workers, begin: Callable[[Job], Report]
) -> Iterator[tuple[Job, Task[Done | None]]]:
    """Yield each job, in order, with a function that returns its outcome or raises its error."""
    workers = workers.for_files([job.entry.nbytes for job in jobs])
    if workers.executor is None:
        yield from ((job, partial(job.run, begin(job))) for job in jobs)
        return
    largest = max((job.entry.nbytes for job in jobs if _is_held(job)), default=1)
    depth = min(workers.ahead, _WAITING_BYTES // (2 * largest))
    fetches = replace(workers, ahead=depth).run(partial(_fetch, job) for job in jobs)
    writing: deque[tuple[Job, Future[Done | None]]] = deque()
    for job, fetched in zip(jobs, fetches, strict=True):
        report, outcome = begin(job), Future[Done | None]()
        try:
            work, document = fetched()
            if work is None:
                outcome.set_result(None)
            elif document is None:
                outcome.set_result(replace(job, resume=False).run(report))
            else:
                conversion = job.conversion(document, work, report).in_memory()
                outcome = workers.executor.submit(conversion.write, overwrite=job.overwrite)
        except Exception as error:
            outcome.set_exception(error)
        writing.append((job, outcome))
        while writing and (len(writing) > depth or writing[0][1].done()):
            earlier, outcome = writing.popleft()
            yield earlier, outcome.result
    yield from ((job, outcome.result) for job, outcome in writing)


def _is_held(job: Job) -> bool:
    return job.entry.nbytes <= _LARGEST_BYTES and not job.entry.is_video


def _fetch(job: Job) -> Fetched:
    if (work := job.outstanding()) is None or not _is_held(job):
        return work, None
    with job.entry.opened() as document:
        return work, dispatch.loaded(document)
