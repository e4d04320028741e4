"""A run over files and folders, in which one bad file spares the others."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lowlight_ext.io import folders, inventory, resuming
from lowlight_ext.io.convert import convert
from lowlight_ext.io.document import Work
from lowlight_ext.io.failures import some_of
from lowlight_ext.io.inventory import Entry, Inventory, progress_bar
from lowlight_ext.io.settings import Settings
from lowlight_ext.io.shared_recipes import SharedRecipes
from lowlight_ext.pipeline import channels
from lowlight_ext.pipeline.recipe import Recipe

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Batch:
    settings: Settings
    overwrite: bool
    resume: bool
    each: bool
    progress: inventory.Progress

    def run(self, sources: Sequence[Path], target: Path, suffix: str | None) -> list[Path]:
        """Return the files written, or raise once all that can be done is done."""
        one_file = folders.names_a_file(target, sources)
        several = len(sources) > 1 or folders.is_folder(sources[0])
        sharing = several and not self.each and self.settings.recipe is None
        found = inventory.take(sources, self.settings, self.progress, skip=target, sharing=sharing)
        wishes = [(entry.name, entry.suffix) for entry in found.entries]
        places = [target] * len(wishes) if one_file else folders.outputs_in(target, wishes, suffix)
        outputs = {entry.path: place for entry, place in zip(found.entries, places, strict=True)}
        folders.check_distinct(outputs, found.inputs)
        self._check_free([output for output in places if output.exists()])

        shared = SharedRecipes(self.settings, target, resume=self.resume, overwrite=self.overwrite)
        if count := sum(any(entry.shareable) for entry in found.entries):
            with progress_bar(self.progress, count, "Analysing") as bar:
                shared.find(found, bar.update)
        done = self._convert_all(found, outputs, shared)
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
            raise _in_the_way(existing[0], resuming.OTHER_SETTINGS)

    def _convert_all(
        self, found: Inventory, outputs: dict[Path, Path], shared: SharedRecipes
    ) -> dict[Path, list[Recipe]]:
        done = {}
        entries = [entry for entry in found.entries if entry.path not in found.failures]
        with progress_bar(self.progress, len(entries), "") as bar:
            for number, entry in enumerate(entries, start=1):
                bar.set_description(entry.path.name)
                output = outputs[entry.path]
                with found.failures.noting(entry.path):
                    prescribed = self._prescribed(entry, shared)
                    work = resuming.work_of(entry, self.settings, prescribed)
                    if not self._is_done(output, work):
                        done[output] = convert(
                            entry.path,
                            output,
                            self.settings,
                            prescribed,
                            work,
                            lambda share: _advance(bar, share),
                            overwrite=self.overwrite,
                        )
                _advance(bar, number - bar.n)
        return done

    def _prescribed(self, entry: Entry, shared: SharedRecipes) -> list[Recipe | None]:
        if recipe := self.settings.recipe:
            return [channels.for_channels(recipe, kind.channels) for kind in entry.kinds]
        pairs = zip(entry.kinds, entry.shareable, strict=True)
        return [shared.of(kind) if is_shared else None for kind, is_shared in pairs]

    def _is_done(self, output: Path, work: Work) -> bool:
        if not self.resume or not output.exists():
            return False
        problem = resuming.shortfall(output, self.settings, work)
        if problem and not self.overwrite:
            raise _in_the_way(output, problem)
        return not problem


def _in_the_way(output: Path, problem: str) -> FileExistsError:
    return FileExistsError(f"{output} {problem}: pass --overwrite to replace it")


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
