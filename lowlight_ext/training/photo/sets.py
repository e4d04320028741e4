"""The kinds of photo from which the `photo` model learns."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np

from lowlight_ext.runs.folders import image_files
from lowlight_ext.training.sources import Examples, ExampleSet, Images, Item, Picture
from lowlight_ext.training.stage import Setting

REFERENCE = "fused"
_HELD_OUT = 6  # One scene in so many, of the sets that have no validation folder of their own.


@dataclass(frozen=True)
class Part:
    """Some examples of a source, and some pictures of each."""

    source: ExampleSet
    indices: Sequence[int]
    pictures: slice

    @property
    def largest(self) -> int:
        return self.source.largest

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Sequence[Picture]:
        return self.source[self.indices[index]][self.pictures]


@dataclass(frozen=True)
class Sets:
    pairs: ExampleSet
    """Dark and well-lit."""
    lit: ExampleSet
    brackets: ExampleSet | None
    """A frame and its scene's reference."""
    noisy: ExampleSet | None
    """Noisy and clean, at one exposure."""
    finished: ExampleSet
    """Like `lit`, but they may be small, as they only teach tones."""
    night: ExampleSet | None

    @property
    def references(self) -> ExampleSet:
        return _references(self.pairs)


def _references(pairs: ExampleSet) -> ExampleSet:
    return Part(pairs, range(len(pairs)), slice(1, 2))


def is_held_out(scene: int) -> bool:
    """Return whether validation takes the scene at this place in the order of names."""
    return scene % _HELD_OUT == _HELD_OUT // 2


def bracketed_scenes(folder: Images) -> list[list[tuple[Item, Item]]]:
    """Return the frames of each subfolder, each with the subfolder's reference.

    An array holds the frames of one scene, and then its reference.
    """
    if not isinstance(folder, str | os.PathLike):
        if any(np.ndim(each) != 4 for each in folder):
            raise TypeError("brackets must be a folder, or an N×Y×X×3 array for each scene")
        named = ([(f"brackets[{n}]", x) for x in each] for n, each in enumerate(folder))
        return [[(frame, reference) for frame in frames] for *frames, reference in named]
    scenes: list[list[tuple[Item, Item]]] = []
    files = sorted(image_files(Path(folder)), key=lambda path: path.parent)
    for scene, found in groupby(files, key=lambda path: path.parent):
        frames = list(found)
        references = [path for path in frames if path.stem == REFERENCE]
        if len(references) != 1 or len(frames) < 2:
            raise ValueError(f"{scene} must hold some frames, and one image named {REFERENCE}")
        reference = str(references[0]), references[0]
        scenes.append([((str(x), x), reference) for x in frames if x.stem != REFERENCE])
    return scenes


def open_sets(setting: Setting) -> Sets:
    def part(source: ExampleSet, scenes: Sequence[int] | None = None) -> ExampleSet | None:
        wanted = {"training": False, "validation": True}.get(setting.split)
        numbers = enumerate(scenes or range(len(source)))
        indices = [index for index, scene in numbers if wanted in (None, is_held_out(scene))]
        return Part(source, indices, slice(None)) if indices else None

    def single(role: str) -> ExampleSet | None:
        return part(Examples(setting.needs(role))) if role in setting.extra else None

    pairs = Examples(setting.needs("low"), setting.needs("high"))
    lit, brackets, noisy = single("lit") or _references(pairs), None, None
    if setting.extra.keys() & {"noisy", "clean"}:
        noisy = part(Examples(setting.needs("noisy"), setting.needs("clean")))
    if "brackets" in setting.extra:
        scenes = bracketed_scenes(setting.extra["brackets"])
        numbers = [number for number, frames in enumerate(scenes) for _ in frames]
        brackets = part(Examples.of_items([pair for each in scenes for pair in each]), numbers)
    return Sets(pairs, lit, brackets, noisy, single("finished") or lit, single("night"))
