"""A run over files and folders: it makes a plan, carries it out, and notes each outcome in it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lowlight_ext.formats.quiet import aloud, warn
from lowlight_ext.pipeline import channels, loop
from lowlight_ext.runs import folders, inventory, outdated, placing, summary
from lowlight_ext.runs.convert import Done
from lowlight_ext.runs.jobs import Job, Report
from lowlight_ext.runs.plan import Item, RunPlan, Status
from lowlight_ext.runs.progress import Progress, progress_bar
from lowlight_ext.runs.saved_recipes import SavedRecipes
from lowlight_ext.runs.sharing import Sharing, group_apart
from lowlight_ext.runs.site import Site
from lowlight_ext.workers import Task

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Batch:
    site: Site
    overwrite: bool
    resume: bool
    each: bool
    progress: Progress

    def run(self, sources: Sequence[Path], target: Path, suffix: str | None = None) -> RunPlan:
        """What goes wrong with one file is in the plan. Only what stops them all is raised."""
        plan = self._planned(sources, target, suffix)
        _say(summary.of_groups(plan))
        try:
            self._carry_out(plan)
        finally:
            _say(summary.of_outcomes(plan))
        return plan

    def _planned(self, sources: Sequence[Path], target: Path, suffix: str | None) -> RunPlan:
        settings, workers = self.site.settings, self.site.workers
        one_file = folders.names_a_file(target, sources)
        plan = inventory.take(sources, settings, self.progress, workers, skip=target)
        placing.name_outputs(plan, target, suffix, one_file=one_file)
        if not self.overwrite:
            placing.check_free(plan, settings, resume=self.resume)
        elif not one_file:
            placing.spare_originals(plan, sources)
        if self.each or settings.recipe:
            group_apart(plan, settings)
            return plan
        store = SavedRecipes(
            target.parent if one_file else target,
            settings,
            one_file=one_file,
            resume=self.resume,
            overwrite=self.overwrite,
        )
        Sharing(plan, settings, workers, store).group(self.progress)
        return plan

    def _carry_out(self, plan: RunPlan) -> None:
        items, jobs = {item.entry.path: item for item in plan.items}, []
        for item in plan.having(Status.PENDING):
            with item.attempt():
                jobs.append(self._job(item))
        with progress_bar(self.progress, len(jobs), "") as bar:

            def begin(job: Job) -> Report:
                bar.set_description(job.entry.path.name, refresh=False)
                return lambda share: _advance(bar, share)

            for number, (job, outcome) in enumerate(self.site.run(jobs, begin), start=1):
                with (item := items[job.entry.path]).attempt():
                    self._note(item, self._result(job, outcome))
                _advance(bar, max(number - bar.n, 0))

    def _job(self, item: Item) -> Job:
        groups, prescribed = [group for _, group in sorted(item.groups.items())], []
        for group, traits in zip(groups, item.entry.traits, strict=True):
            # Several channels keep the order that they have in this file.
            names = (traits.kind if group.kind.plate.channels else group.kind).channels
            prescribed.append(group.recipe and channels.for_channels(group.recipe, names))
        models, settings = [group.model for group in groups], self.site.settings
        return Job(
            item.entry, item.output, settings, prescribed, models, self.overwrite, self.resume
        )

    def _result(self, job: Job, outcome: Task[Done | None]) -> Done | None:
        try:
            return outcome()
        except FileExistsError:
            if not self.resume:
                raise
        return job.run_beside_others()

    def _note(self, item: Item, done: Done | None) -> None:
        outdated.remove(item.output)
        if done is None:
            item.status = Status.KEPT
            return
        item.status, item.applied = Status.WRITTEN, done.recipes
        borrowed = self.site.settings.recipe is not None
        with aloud():
            for recipe in done.recipes:
                loop.warn_of_clipping(recipe, borrowed=borrowed, about=f"{item.entry.path}: ")
        for note in done.notes:
            warn(note)


def _advance(bar: Any, share: float) -> None:
    bar.update(min(share, bar.total - bar.n))


def _say(lines: list[str]) -> None:
    for line in lines:
        _log.info("%s", line)
