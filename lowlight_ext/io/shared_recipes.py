"""One recipe for the micrographs of a run that are alike, kept in the output folder."""

import contextlib
import itertools
import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from lowlight_ext.atomic import replacing
from lowlight_ext.io import experiment
from lowlight_ext.io.experiment import Members
from lowlight_ext.io.failures import Failures
from lowlight_ext.io.inventory import Inventory, Kind
from lowlight_ext.io.settings import Settings
from lowlight_ext.pipeline import channels
from lowlight_ext.pipeline.recipe import Recipe

_ORIGIN = "made_from"  # The key under which a saved recipe tells its settings and inputs.
_STEM = "lowlight-recipe"


class SharedRecipes:
    """Separate channels of one plate go into one file, so that it serves as --recipe."""

    def __init__(self, settings: Settings, folder: Path, *, resume: bool, overwrite: bool) -> None:
        self._settings, self._folder = settings, folder
        self._resume, self._overwrite = resume, overwrite
        self._recipes: dict[Kind, Recipe] = {}
        self.files: list[Path] = []

    def of(self, kind: Kind) -> Recipe:
        return channels.for_channels(self._recipes[_plate(kind)], kind.channels)

    def find(self, inventory: Inventory, advance: Callable[[], Any]) -> None:
        """Reuse or make each recipe. Files that fail are noted in the inventory."""
        groups = experiment.group_by(
            inventory.entries,
            lambda entry, n: _in_any_order(entry.kinds[n]) if entry.shareable[n] else None,
        )
        for plate in dict.fromkeys(map(_plate, groups)):
            own = {kind: members for kind, members in groups.items() if _plate(kind) == plate}
            self._find(plate, own, inventory.failures, advance)

    def _find(
        self,
        plate: Kind,
        groups: dict[Kind, Members],
        failures: Failures,
        advance: Callable[[], Any],
    ) -> None:
        inputs = set()
        for entry, _ in itertools.chain(*groups.values()):
            with failures.noting(entry.path):
                inputs.add(entry.fingerprint)
        path, saved = self._saved(plate, inputs)
        parts = _parts(saved, plate) if saved else {}
        missing = [kind for kind in groups if kind.channels not in parts]
        for kind in missing:
            if group := experiment.analyze_group(
                groups[kind], kind.channels, self._settings, failures, advance
            ):
                experiment.name_outliers(group)
                parts[kind.channels] = group.recipe
        if not parts:
            return
        if plate.channels:
            self._recipes[plate] = experiment.with_names(parts[plate.channels], plate.channels)
        else:
            self._recipes[plate] = channels.joined({name: r for (name,), r in parts.items()})
        if missing:
            path = self._save(path, plate, inputs)
        assert path is not None
        self.files.append(path)

    def _saved(self, plate: Kind, inputs: set[str]) -> tuple[Path | None, Recipe | None]:
        """Return a recipe that these settings and weights made from some of these inputs."""
        paths = sorted(self._folder.glob(f"{_STEM}*.json")) if self._resume else []
        for path in paths:
            with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
                stored = json.loads(path.read_bytes())
                origin, recipe = stored[_ORIGIN], Recipe.from_record(stored)
                is_same = origin["settings"] == self._key(plate) and inputs & {*origin["inputs"]}
                if is_same and self._settings.has_weights_of(recipe):
                    # A record names no folder, so it does not say where the weights are.
                    model = self._settings.options.model
                    options = replace(
                        recipe.options, model=recipe.model if model == "auto" else model
                    )
                    return path, replace(recipe, options=options)
        return None, None

    def _save(self, path: Path | None, plate: Kind, inputs: set[str]) -> Path:
        origin = {"settings": self._key(plate), "inputs": sorted(inputs)}
        content = json.dumps(self._recipes[plate].record() | {_ORIGIN: origin}, indent=2)
        if path is None:
            names = (f"{_STEM}{f'-{n}' * (n > 1)}.json" for n in itertools.count(1))
            free = (self._folder / name for name in names if self._folder / name not in self.files)
            path = next(each for each in free if self._may_take(each, content))
        with replacing(path) as partial:
            partial.write_text(content, "utf-8")
        return path

    def _may_take(self, path: Path, content: str) -> bool:
        """Another run's recipe stays, as its results may still be there and be resumed."""
        if not path.exists() or path.read_text("utf-8", "replace") == content:
            return True
        with contextlib.suppress(ValueError, KeyError, TypeError):
            theirs, ours = (json.loads(each)[_ORIGIN] for each in (path.read_bytes(), content))
            is_of_our_kind = theirs["settings"][1:] == ours["settings"][1:]
            return self._overwrite and is_of_our_kind
        return False

    def _key(self, plate: Kind) -> list[Any]:
        return json.loads(json.dumps([self._settings.fingerprint(), *plate]))


def _in_any_order(kind: Kind) -> Kind:
    """Channels that have names of their own may change places from file to file."""
    names = kind.channels
    is_telling = all(names) and len(set(names)) == len(names)
    return kind._replace(channels=tuple(sorted(names))) if is_telling else kind


def _plate(kind: Kind) -> Kind:
    """Return what the files of all channels have in common."""
    return kind._replace(channels=()) if len(kind.channels) == 1 else _in_any_order(kind)


def _parts(recipe: Recipe, plate: Kind) -> dict[tuple[str, ...], Recipe]:
    if plate.channels:
        return {plate.channels: recipe}
    return {(name,): channels.for_channels(recipe, [name]) for name in recipe.channel_names or [""]}
