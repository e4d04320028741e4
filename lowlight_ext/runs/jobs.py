"""The work on one input of a run, which can be sent to another process."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from lowlight_ext.formats.document import Document, Work
from lowlight_ext.pipeline.recipe import Recipe
from lowlight_ext.runs import resuming
from lowlight_ext.runs.convert import Conversion, Done
from lowlight_ext.runs.inventory import Entry
from lowlight_ext.runs.settings import Settings

Report = Callable[[float], None]
"""Is told each further share of a file that is done."""


@dataclass(frozen=True)
class Job:
    entry: Entry
    target: Path
    settings: Settings
    prescribed: list[Recipe | None]
    overwrite: bool
    resumed: bool
    """Whether the target was there when the run began, and may be kept."""

    def run(self, report: Report = lambda share: None) -> Done | None:
        """Write the target, unless an earlier run has finished it."""
        if (work := self.outstanding()) is None:
            return None
        with self.entry.opened() as document:
            return self.conversion(document, work, report).write(overwrite=self.overwrite)

    def work(self) -> Work:
        return resuming.work_of(self.entry, self.settings, self.prescribed)

    def outstanding(self) -> Work | None:
        """Return None if the target is finished, and refuse one that is in the way."""
        work = self.work()
        if not self.resumed or not self.target.exists():
            return work
        problem = resuming.shortfall(self.target, self.settings, work)
        if problem and not self.overwrite:
            raise resuming.in_the_way(self.target, problem)
        return work if problem else None

    def conversion(self, document: Document, work: Work, report: Report) -> Conversion:
        source = self.entry.path
        return Conversion(
            source, document, self.target, self.settings, self.prescribed, work, report
        )
