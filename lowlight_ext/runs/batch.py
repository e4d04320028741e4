"""A run over files and folders, in which one bad file spares the others."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lowlight_ext.formats.quiet import aloud, warn
from lowlight_ext.pipeline import channels, loop
from lowlight_ext.pipeline.recipe import Recipe
from lowlight_ext.runs import folders, inventory, resuming
from lowlight_ext.runs.convert import Done
from lowlight_ext.runs.failures import Failures, some_of
from lowlight_ext.runs.inventory import Entry, Inventory, progress_bar
from lowlight_ext.runs.jobs import Job, Report
from lowlight_ext.runs.settings import Settings
from lowlight_ext.runs.shared_recipes import SharedRecipes
from lowlight_ext.runs.site import Site

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Batch:
    site: Site
    overwrite: bool
    resume: bool
    each: bool
    progress: inventory.Progress

    @property
    def settings(self) -> Settings:
        return self.site.settings

    def run(self, sources: Sequence[Path], target: Path, suffix: str | None) -> list[Path]:
        """Return the files written, or raise once all that can be done is done."""
        one_file = folders.names_a_file(target, sources)
        several = len(sources) > 1 or folders.is_folder(sources[0])
        sharing = several and not self.each and self.settings.recipe is None
        workers = self.site.workers
        found = inventory.take(
            sources, self.settings, self.progress, workers, skip=target, sharing=sharing
        )
        wishes = [(entry.name, entry.suffix) for entry in found.entries]
        places = [target] * len(wishes) if one_file else folders.outputs_in(target, wishes, suffix)
        outputs = {entry.path: place for entry, place in zip(found.entries, places, strict=True)}
        folders.check_distinct(outputs, found.inputs)
        existing = [output for output in places if output.exists()]
        self._check_free(existing)
        for source, output in outputs.items():
            if self.overwrite and not one_file and output.exists():
                with found.failures.noting(source):
                    among_inputs = folders.lies_in(output, sources)
                    resuming.check_not_original(output, among_inputs=among_inputs)

        shared = SharedRecipes(
            self.settings, target, workers, resume=self.resume, overwrite=self.overwrite
        )
        if count := sum(any(entry.shareable) for entry in found.entries):
            with progress_bar(self.progress, count, "Analysing") as bar:
                shared.find(found, bar.update)
        jobs = list(self._jobs(found, outputs, set(existing), shared))
        done = self._convert_all(jobs, found.failures)
        _summarise(done, found.total - len(done) - len(found.failures.errors), shared.files)
        found.failures.raise_any(found.total)
        return list(done)

    def _check_free(self, existing: list[Path]) -> None:
        for output in filter(folders.is_folder, existing):
            raise FileExistsError(f"{output} is a folder and not an image: choose another output")
        if self.overwrite or not existing:
            return
        if not self.resume:
            advice = "pass --overwrite to replace it, or --resume to skip finished files"
            raise FileExistsError(f"{existing[0]} exists: {advice}")
        # Going on would leave one folder with results that cannot be compared.
        if all(resuming.has_other_settings(output, self.settings) for output in existing):
            raise resuming.in_the_way(existing[0], resuming.OTHER_SETTINGS)

    def _jobs(
        self,
        found: Inventory,
        outputs: dict[Path, Path],
        existing: set[Path],
        shared: SharedRecipes,
    ) -> Iterator[Job]:
        for entry in found.entries:
            if entry.path not in found.failures:
                with found.failures.noting(entry.path):
                    output, prescribed = outputs[entry.path], self._prescribed(entry, shared)
                    resumed = self.resume and output in existing
                    yield Job(entry, output, self.settings, prescribed, self.overwrite, resumed)

    def _convert_all(self, jobs: list[Job], failures: Failures) -> dict[Path, list[Recipe]]:
        written = {}
        with progress_bar(self.progress, len(jobs), "") as bar:

            def begin(job: Job) -> Report:
                bar.set_description(job.entry.path.name, refresh=False)
                return lambda share: _advance(bar, share)

            for number, (job, outcome) in enumerate(self.site.run(jobs, begin), start=1):
                with failures.noting(job.entry.path):
                    if done := outcome():
                        written[job.target] = done.recipes
                        self._warn(job, done)
                _advance(bar, max(number - bar.n, 0))
        return {job.target: written[job.target] for job in jobs if job.target in written}

    def _warn(self, job: Job, done: Done) -> None:
        borrowed = self.settings.recipe is not None
        with aloud():
            for recipe in done.recipes:
                loop.warn_of_clipping(recipe, borrowed=borrowed, about=f"{job.entry.path}: ")
        for note in done.notes:
            warn(note)

    def _prescribed(self, entry: Entry, shared: SharedRecipes) -> list[Recipe | None]:
        if recipe := self.settings.recipe:
            return [channels.for_channels(recipe, kind.channels) for kind in entry.kinds]
        pairs = zip(entry.kinds, entry.shareable, strict=True)
        return [shared.of(kind) if is_shared else None for kind, is_shared in pairs]


def _advance(bar: Any, share: float) -> None:
    bar.update(min(share, bar.total - bar.n))


def _summarise(done: dict[Path, list[Recipe]], kept: int, recipe_files: list[Path]) -> None:
    models = Counter(" and ".join(sorted({r.architecture for r in each})) for each in done.values())
    if len(done) == 1:
        _log.info("Wrote %s, with the %s model.", *done, *models)
    elif done:
        counts = ", ".join(f"{count} with the {model} model" for model, count in models.items())
        _log.info("Wrote %d files: %s.", len(done), counts)
    if kept:
        _log.info("Kept %d that had been finished.", kept)
    unchanged = [
        output
        for output, recipes in done.items()
        if all("left unchanged" in recipe.methods() for recipe in recipes)
    ]
    if unchanged:
        _log.info("Left unchanged: %s", some_of(unchanged))
    if recipe_files:
        _log.info("Micrographs that are alike share a recipe: %s", some_of(recipe_files))
