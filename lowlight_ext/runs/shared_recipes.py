"""One recipe for the micrographs of a run that are alike, kept in the output folder."""

import contextlib
import itertools
import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from lowlight_ext.atomic import write_bytes
from lowlight_ext.pipeline import channels
from lowlight_ext.pipeline.recipe import Recipe
from lowlight_ext.runs import experiment, fingerprints
from lowlight_ext.runs.experiment import Members
from lowlight_ext.runs.failures import Failures
from lowlight_ext.runs.inventory import Inventory, Kind
from lowlight_ext.runs.settings import Settings
from lowlight_ext.workers import Workers

_ORIGIN = "made_from"  # The key under which a saved recipe has digests of what it came from.
_STEM = "lowlight-recipe"


class _Saved(NamedTuple):
    path: Path
    recipe: Recipe
    settings: str
    inputs: set[str]


class SharedRecipes:
    """Separate channels of one plate go into one file, so that it serves as --recipe."""

    def __init__(
        self, settings: Settings, folder: Path, workers: Workers, *, resume: bool, overwrite: bool
    ) -> None:
        self._workers = workers
        self._settings, self._resume, self._overwrite = settings, resume, overwrite
        self._recipes: dict[Kind, Recipe] = {}
        self._saved = _saved_in(folder)
        paths = (folder / f"{_STEM}{f'-{n}' * (n > 1)}.json" for n in itertools.count(1))
        self._free_paths = (path for path in paths if not path.exists())
        self.files: list[Path] = []

    def of(self, kind: Kind) -> Recipe | None:
        """There is none for a file that is the only one of its kind."""
        recipe = self._recipes.get(_plate(kind))
        return recipe and channels.for_channels(recipe, kind.channels)

    def find(self, inventory: Inventory, advance: Callable[[], Any]) -> None:
        """Reuse or make each recipe. Files that fail are noted in the inventory."""
        groups = experiment.group_by(
            inventory.entries,
            lambda entry, n: _in_any_order(entry.kinds[n]) if entry.shareable[n] else None,
        )
        plates: dict[Kind, dict[Kind, Members]] = defaultdict(dict)
        for kind, members in groups.items():
            plates[_plate(kind)][kind] = members
        for plate, own in plates.items():
            self._find(plate, own, inventory.failures, advance)

    def _find(
        self,
        plate: Kind,
        groups: dict[Kind, Members],
        failures: Failures,
        advance: Callable[[], Any],
    ) -> None:
        entries, inputs = (
            {entry.path: entry for entry, _ in itertools.chain(*groups.values())},
            set(),
        )
        workers = self._workers.for_files([e.nbytes for e in entries.values() if not e.digest])
        digests = workers.run(entry.fingerprint for entry in entries.values())
        for entry, digest in zip(entries.values(), digests, strict=True):
            with failures.noting(entry.path):
                entry.digest = digest()
                inputs.add(entry.digest)
        # Another plate's recipe stays, as its results may be there and be resumed.
        related = [saved for saved in self._saved[_digest(plate)] if saved.inputs & inputs]
        reused = next(filter(self._is_reusable, related), None)
        if reused is None and len(entries) == 1:
            return
        parts = _parts(self._with_weights(reused.recipe), plate) if reused else {}
        missing = [kind for kind in groups if kind.channels not in parts]
        for kind in missing:
            members = groups[kind]
            if group := experiment.analyze_group(
                members, kind.channels, self._settings, failures, self._workers, advance
            ):
                experiment.name_outliers(group)
                parts[kind.channels] = group.recipe
        if not parts:
            return
        if plate.channels:
            self._recipes[plate] = experiment.with_names(parts[plate.channels], plate.channels)
        else:
            self._recipes[plate] = channels.joined({name: r for (name,), r in parts.items()})
        replaced = reused or (related[0] if related and self._overwrite else None)
        path = replaced.path if replaced else next(self._free_paths)
        if missing:
            self._save(path, plate, inputs)
        self.files.append(path)

    def _is_reusable(self, saved: _Saved) -> bool:
        is_alike = saved.settings == self._settings.fingerprint
        return self._resume and is_alike and self._settings.has_weights_of(saved.recipe)

    def _with_weights(self, recipe: Recipe) -> Recipe:
        """A saved record names no folder, so it does not say where the weights are."""
        model = self._settings.options.model
        return (
            recipe
            if model == "auto"
            else replace(recipe, options=replace(recipe.options, model=model))
        )

    def _save(self, path: Path, plate: Kind, inputs: set[str]) -> None:
        settings = self._settings.fingerprint
        origin = {"kind": _digest(plate), "settings": settings, "inputs": sorted(inputs)}
        content = self._recipes[plate].record() | {_ORIGIN: origin}
        write_bytes(path, f"{json.dumps(content, indent=2)}\n".encode())


def _saved_in(folder: Path) -> dict[str, list[_Saved]]:
    """Return the recipes of earlier runs by the digest of their kind, the latest first."""
    found = defaultdict(list)
    for path in sorted(folder.glob(f"{_STEM}*.json"), key=lambda p: (len(p.name), p), reverse=True):
        # One that is damaged, or the user's own, is neither used nor replaced.
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            stored = json.loads(path.read_bytes())
            origin, recipe = stored[_ORIGIN], Recipe.from_record(stored)
            saved = _Saved(path, recipe, origin["settings"], set(origin["inputs"]))
            found[origin["kind"]].append(saved)
    return found


def _digest(plate: Kind) -> str:
    return fingerprints.of_values(*plate)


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
