"""Puts the groups into the plan of a run, and gives the micrographs of each one recipe."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any

from lowlight_ext import catalogue
from lowlight_ext.formats.quiet import warn
from lowlight_ext.methods import load_method
from lowlight_ext.pipeline.recipe import Recipe
from lowlight_ext.runs import outliers
from lowlight_ext.runs.experiment import analyze_group
from lowlight_ext.runs.failures import some_of, writing
from lowlight_ext.runs.groups import ImageGroup, Kind, make_groups
from lowlight_ext.runs.plan import Item, Member, RunPlan, files_of
from lowlight_ext.runs.progress import Progress, progress_bar
from lowlight_ext.runs.saved_recipes import Parts, Saved, SavedRecipes
from lowlight_ext.runs.settings import Settings
from lowlight_ext.workers import Workers


def group_apart(plan: RunPlan, settings: Settings) -> None:
    """Analyse nothing together: each file gets the user's recipe, or its own."""
    _group(plan, settings, lambda *_: settings.recipe)
    for group in plan.groups:
        group.recipe = settings.recipe


def _group(
    plan: RunPlan, settings: Settings, earlier: Callable[[Kind, list[Member]], Recipe | None]
) -> None:
    plan.groups = make_groups(plan.images(), settings.options.model, earlier)
    for group in plan.groups:
        for item, series in group.members:
            item.groups[series] = group


@dataclass(frozen=True)
class Sharing:
    plan: RunPlan
    settings: Settings
    workers: Workers
    store: SavedRecipes
    _earlier: dict[Kind, Saved] = field(default_factory=dict)

    def group(self, progress: Progress) -> None:
        """Photos, and a file that is alone of its kind, get no recipe."""
        _group(self.plan, self.settings, self._find)
        plates: dict[Kind, list[ImageGroup[Member]]] = defaultdict(list)
        for group in self.plan.groups:
            if not load_method(group.model, self.settings.chosen_device).colour:
                plates[group.kind.plate].append(group)
        shared = {p: own for p, own in plates.items() if p in self._earlier or len(_items(own)) > 1}
        if count := sum(len(_items(own)) for own in shared.values()):
            with progress_bar(progress, count, "Analysing") as bar:
                for plate, own in shared.items():
                    self._share(plate, own, bar.update)

    def _find(self, plate: Kind, members: list[Member]) -> Recipe | None:
        if not self.store.has(plate):
            return None
        self._digest(files_of(members))
        if not (saved := self.store.find(plate, items := files_of(members))):
            if other := self.store.left_behind(plate, items):
                warn(
                    f"{other.path} was made with other options, so these will not compare with "
                    f"the rest of its files: {some_of([item.output for item in items])}. "
                    "Pass the same options as then, or enhance all again with --overwrite"
                )
            return None
        # Photos that happen to have the size of a plate's RGB images stay photos.
        known = set(saved.knows(items))
        if sum(1 if each.item in known else each.traits.evidence or 0 for each in members) < 0:
            return None
        self._earlier[plate] = saved
        return saved.recipe

    def _share(
        self, plate: Kind, groups: list[ImageGroup[Member]], advance: Callable[[], Any]
    ) -> None:
        self._digest(_items(groups))
        saved = self._earlier.get(plate)
        parts = saved.parts(plate) if saved else {}
        seen = set(saved.inputs.values()) if saved else set()
        for group in groups:
            names, files = group.kind.channels, files_of(group.members)
            if names in parts:  # Only to see whether the recipe suits those that are new to it.
                files = {item: own for item, own in files.items() if item.entry.digest not in seen}
            model = _weights_of(saved.recipe) if saved else group.model
            if not (
                found := analyze_group(files, names, model, self.settings, self.workers, advance)
            ):
                continue
            outliers.report(parts.get(names, found.recipe), found.levels, is_new=names not in parts)
            if names not in parts:
                parts[names] = _named_as(found.recipe, saved.recipe) if saved else found.recipe
        if items := _items(groups):
            self._keep(plate, groups, items, parts)

    def _keep(
        self, plate: Kind, groups: list[ImageGroup[Member]], items: list[Item], parts: Parts
    ) -> None:
        try:
            with writing("the shared recipe"):
                saved = self.store.keep(plate, items, parts)
        except OSError as error:  # Without it, no later file could match these.
            for item in items:
                item.fail(OSError(f"{item.entry.path}: {error}"))
            return
        self.plan.recipe_files[saved.path] = plate in self._earlier
        for group in groups:
            group.recipe = saved.recipe

    def _digest(self, items: Collection[Item]) -> None:
        items = [item for item in items if not item.entry.digest]
        workers = self.workers.for_files([item.entry.nbytes for item in items])
        for item, digest in zip(
            items, workers.run(i.entry.fingerprint for i in items), strict=True
        ):
            with item.attempt():
                item.entry.digest = digest()


def _items(groups: list[ImageGroup[Member]]) -> list[Item]:
    return list(files_of(member for group in groups for member in group.members))


def _weights_of(recipe: Recipe) -> str:
    """A further channel gets those of its plate, also if newer ones have shipped since."""
    return catalogue.by_hash(recipe.architecture, recipe.model_hash) or recipe.model


def _named_as(recipe: Recipe, other: Recipe) -> Recipe:
    return replace(recipe, options=replace(recipe.options, model=other.model))
