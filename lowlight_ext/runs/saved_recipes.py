"""The shared recipes that an output folder keeps, each with the outputs that it is for."""

import contextlib
import itertools
import json
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from lowlight_ext import atomic
from lowlight_ext.networks.store import stored_name
from lowlight_ext.pipeline import channels
from lowlight_ext.pipeline.recipe import Recipe
from lowlight_ext.runs import fingerprints, outdated
from lowlight_ext.runs.groups import Kind
from lowlight_ext.runs.plan import Item
from lowlight_ext.runs.settings import Settings

Parts = dict[tuple[str, ...], Recipe]
"""A plate's recipe for each of its groups, by their channels."""

_ORIGIN = "made_from"
_STEM = "lowlight-recipe"


@dataclass(frozen=True)
class Saved:
    path: Path
    recipe: Recipe
    kind: str
    settings: str
    inputs: dict[str, str]
    """The digest of each by the name of its output, or by itself if the file gives no names."""

    def parts(self, plate: Kind) -> Parts:
        if plate.channels:
            return {plate.channels: self.recipe}
        names = self.recipe.channel_names or [""]
        return {(name,): channels.for_channels(self.recipe, [name]) for name in names}

    def listing(self, items: Collection[Item]) -> dict[str, str]:
        return _listing(items, self.path.parent)

    def knows(self, items: Collection[Item], *, by_content: bool = True) -> list[Item]:
        """Return those that it has been used for, also if they have changed or were renamed."""
        digests = set(self.inputs.values()) if by_content else set()
        return [
            item
            for item, (name, digest) in zip(items, self.listing(items).items(), strict=True)
            if name in self.inputs
            or digest in digests
            or (digest in self.inputs and item.output.exists())
        ]

    def beyond(self, items: Collection[Item]) -> dict[str, str]:
        """Return the inputs whose outputs these would not replace."""
        listing = self.listing(items)
        redone = listing.keys() | listing.values()
        return {name: digest for name, digest in self.inputs.items() if name not in redone}


class SavedRecipes:
    """Those in `folder`, and those above it, as a part of a plate may be redone in its subfolder.

    If the output is `one_file`, the folder is just where that lies, and counts as one above.
    """

    def __init__(
        self, folder: Path, settings: Settings, *, one_file: bool, resume: bool, overwrite: bool
    ) -> None:
        self._folder, self._settings, self._one_file = folder, settings, one_file
        self._resume, self._overwrite = resume, overwrite
        # Metadata has no part in a recipe.
        self._fingerprints = {replace(settings, metadata=m).fingerprint for m in (True, False)}
        around = [folder] * one_file + list(_absolute(folder).parents)
        # The others are not listed, as they may be huge or closed to us.
        searched = [each for each in around if os.path.isfile(next(_paths_in(each)))]  # noqa: PTH113
        self._saved: dict[Path, Saved] = {}
        for each in reversed([folder] * (not one_file) + searched):
            self._read(sorted(each.glob(f"{_STEM}*.json"), key=lambda p: (len(p.name), p)))

    def has(self, plate: Kind) -> bool:
        return bool(self._of(plate))

    def find(self, plate: Kind, items: Collection[Item]) -> Saved | None:
        """Return the recipe that these files are to get, if there is one. They need digests."""
        fitting = list(filter(self._has_settings, self._of(plate)))
        counts = [len(each.knows(items, by_content=self._is_own(each))) for each in fitting]
        if not any(counts):
            return next(filter(self._is_own, fitting), None) if self._resume else None
        saved = fitting[counts.index(max(counts))]
        return None if not self._resume and self._may_replace(saved, items) else saved

    def left_behind(self, plate: Kind, items: Collection[Item]) -> Saved | None:
        """Return a recipe that was for some of these outputs, and still is for others."""
        for saved in self._of(plate):
            others = (saved.path.parent / name for name in saved.beyond(items))
            if saved.knows(items, by_content=False) and any(map(Path.exists, others)):
                return saved
        return None

    def keep(self, plate: Kind, items: Collection[Item], parts: Parts) -> Saved:
        """Add files, and the parts that were lacking. What another run has saved goes first."""
        if saved := self.find(plate, items):
            lists_all = saved.listing(items).items() <= saved.inputs.items()
            if lists_all and parts.keys() <= saved.parts(plate).keys():
                return saved
        folder = saved.path.parent if saved else self._folder
        with atomic.claimed(folder / _STEM, wait=True):
            self._read([*self._saved, *itertools.takewhile(Path.exists, _paths_in(folder))])
            if saved := self.find(plate, items):
                path, parts, inputs = saved.path, parts | saved.parts(plate), saved.beyond(items)
            else:
                replaced = (s.path for s in self._of(plate) if self._may_replace(s, items))
                free = (path for path in _paths_in(self._folder) if not path.exists())
                path, inputs = next(itertools.chain(replaced, free)), {}
                if self._overwrite:
                    outputs = (item.output for item in items)
                    outdated.set_aside(outputs, _joined(parts, plate), self._settings)
            inputs = dict(sorted((inputs | _listing(items, path.parent)).items()))
            origin = {"kind": _digest(plate), "settings": self._settings.fingerprint}
            saved = Saved(path, _joined(parts, plate), inputs=inputs, **origin)
            notes = {_ORIGIN: origin | {"inputs": inputs}}
            atomic.write_bytes(path, saved.recipe.encoded(path.parent, **notes))
        self._saved[path] = saved
        return saved

    def _of(self, plate: Kind) -> list[Saved]:
        """The nearest and latest come first."""
        kind = _digest(plate)
        return [saved for saved in reversed(self._saved.values()) if saved.kind == kind]

    def _is_own(self, saved: Saved) -> bool:
        return not self._one_file and saved.path.parent == self._folder

    def _has_settings(self, saved: Saved) -> bool:
        is_alike = saved.settings in self._fingerprints
        return is_alike and self._settings.has_weights_of(saved.recipe)

    def _may_replace(self, saved: Saved, items: Collection[Item]) -> bool:
        is_asked = self._overwrite and self._is_own(saved) and len(items) > 1
        return is_asked and not saved.beyond(items)

    def _read(self, paths: list[Path]) -> None:
        for path in paths:
            # One that is damaged, or the user's own, is neither used nor replaced.
            with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
                stored = json.loads(path.read_bytes())
                origin, recipe = stored[_ORIGIN], Recipe.from_record(stored)
                inputs = origin["inputs"]
                inputs = inputs if isinstance(inputs, dict) else {each: each for each in inputs}
                saved = Saved(path, recipe, origin["kind"], origin["settings"], inputs)
                self._saved[path] = self._with_weights(saved)

    def _with_weights(self, saved: Saved) -> Saved:
        """They are the same, but may have moved."""
        if (model := self._settings.options.model) == "auto" or not self._has_settings(saved):
            return saved
        options = replace(saved.recipe.options, model=stored_name(model))
        return replace(saved, recipe=replace(saved.recipe, options=options))


def _paths_in(folder: Path) -> Iterator[Path]:
    return (folder / f"{_STEM}{f'-{n}' * (n > 1)}.json" for n in itertools.count(1))


def _listing(items: Collection[Item], folder: Path) -> dict[str, str]:
    return {Path(os.path.relpath(i.output, folder)).as_posix(): i.entry.digest for i in items}


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100


def _digest(plate: Kind) -> str:
    return fingerprints.of_values(*plate)


def _joined(parts: Parts, plate: Kind) -> Recipe:
    """Separate channels of one plate go into one file, so that it serves as --recipe."""
    if plate.channels:
        return channels.with_names(parts[plate.channels], plate.channels)
    return channels.joined({name: recipe for (name,), recipe in parts.items()})
