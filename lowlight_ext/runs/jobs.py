"""The work on one input of a run, which can be sent to another process."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from lowlight_ext import atomic
from lowlight_ext.formats.document import Document, Work
from lowlight_ext.pipeline.recipe import Recipe
from lowlight_ext.runs import resuming
from lowlight_ext.runs.convert import Conversion, Done
from lowlight_ext.runs.failures import writing
from lowlight_ext.runs.plan import Entry
from lowlight_ext.runs.settings import Settings

Report = Callable[[float], None]
"""Is told each further share of a file that is done."""


@dataclass(frozen=True)
class Job:
    entry: Entry
    target: Path
    settings: Settings
    prescribed: list[Recipe | None]
    models: list[str]
    """For the series that have no recipe prescribed."""
    overwrite: bool
    resume: bool

    def run(self, report: Report = lambda share: None) -> Done | None:
        """Write the target, unless an earlier run has finished it."""
        if (work := self.outstanding()) is None:
            return None
        with self.entry.opened() as document:
            return self.conversion(document, work, report).write(overwrite=self.overwrite)

    def run_beside_others(self) -> Done | None:
        """Another run, or a worker that has since died or is leaving, may do the same work."""
        try:
            return atomic.when_free(self.run)
        except FileExistsError:
            if not self.target.exists() or self._shortfall():
                raise
        return None if self.resume else Done(resuming.recipes_in(self.target), [])

    def work(self) -> Work:
        return resuming.work_of(self.entry, self.settings, self.prescribed)

    def outstanding(self) -> Work | None:
        """Return None if the target is finished, and refuse one that is in the way."""
        work = self.work()
        with writing(self.target):
            if not self.resume or not self.target.exists():
                return work
        problem = self._shortfall()
        if problem and not self.overwrite:
            raise resuming.in_the_way(self.target, problem)
        return work if problem else None

    def _shortfall(self) -> str | None:
        return resuming.shortfall(self.target, self.settings, self.work(), self.prescribed)

    def conversion(self, document: Document, work: Work, report: Report) -> Conversion:
        source = self.entry.path
        return Conversion(
            source, document, self.target, self.settings, self.prescribed, self.models, work, report
        )
