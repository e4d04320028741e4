"""Which images belong together and what model they get, for files and for layers alike."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from lowlight_ext.formats.text import printable
from lowlight_ext.pipeline.choice import model_for
from lowlight_ext.pipeline.recipe import Recipe
from lowlight_ext.runs.channels import channels_among
from lowlight_ext.runs.failures import some_of

Key = TypeVar("Key", bound=Hashable)
_MOST_NAMED = 3


class Kind(NamedTuple):
    """What images have in common if they come from one acquisition."""

    dtype: str
    plane: tuple[int, int] | None
    colour: bool
    channels: tuple[str, ...]

    @property
    def plate(self) -> "Kind":
        """What is left if single channels lie in separate files, and named ones change places."""
        names = self.channels
        if len(names) == 1:
            return self._replace(channels=())
        is_telling = all(names) and len(set(names)) == len(names)
        return self._replace(channels=tuple(sorted(names))) if is_telling else self


class Traits(NamedTuple):
    """What one image shows on its own."""

    kind: Kind
    stem: str = ""
    """Its name, if that may yet tell its channel beside the names of others."""
    evidence: float | None = None
    """That it shows stains, if it is RGB and was looked at for that, or comes from a camera."""


@dataclass(eq=False)
class ImageGroup(Generic[Key]):
    """Images of one kind and channel."""

    kind: Kind
    model: str
    members: list[Key]
    recipe: Recipe | None = None
    """The one that they share. Without it, each is adjusted on its own."""


def make_groups(
    images: Mapping[Key, Traits],
    model: str,
    earlier: Callable[[Kind, list[Key]], Recipe | None] = lambda plate, members: None,
) -> list[ImageGroup[Key]]:
    """Sort images into groups, and decide what the model "auto" means for each.

    `earlier` returns the recipe that some images have already. They keep its model and channels.
    """
    plates: dict[Kind, list[Key]] = defaultdict(list)
    for key, traits in images.items():
        plates[traits.kind.plate].append(key)
    all_evidence = sum(traits.evidence or 0 for traits in images.values())
    groups = []
    for plate, members in plates.items():
        own, recipe = [images[key] for key in members], earlier(plate, members)
        evidence = [traits.evidence for traits in own if traits.evidence is not None]
        if model != "auto":
            chosen = model
        elif recipe:
            chosen = recipe.architecture
        else:
            chosen = model_for(evidence, colour=plate.colour, company=all_evidence - sum(evidence))
        by_channel: dict[tuple[str, ...], list[Key]] = defaultdict(list)
        for key, channels in zip(members, _channels(plate, own, recipe), strict=True):
            by_channel[channels].append(key)
        groups += [
            ImageGroup(plate._replace(channels=channels), chosen, keys)
            for channels, keys in by_channel.items()
        ]
    return groups


def in_words(groups: Sequence[ImageGroup[Key]], name_of: Callable[[Key], str]) -> list[str]:
    """Return a line for each group that shares a recipe, and one for the rest of each model."""
    lines: list[str] = []
    apart: dict[str, list[Key]] = defaultdict(list)

    def add(members: list[Key], model: str, several: str, one: str = "") -> None:
        names = list(dict.fromkeys(map(name_of, members)))
        how = several if len(names) > 1 else one
        lines.append(
            f"{some_of(names, _MOST_NAMED)}: {printable(Path(model).name + ' model' + how)}"
        )

    for group in groups:
        if group.recipe is None:
            apart[group.model] += group.members
            continue
        names = list(dict.fromkeys(filter(None, group.kind.channels)))
        channel = f" for channel{'s' * (len(names) > 1)} {', '.join(names)}" * bool(names)
        add(group.members, group.model, f", one recipe{channel}", f", the recipe{channel}")
    for model, members in apart.items():
        add(members, model, ", each on its own")
    return lines


def _channels(plate: Kind, images: list[Traits], recipe: Recipe | None) -> list[tuple[str, ...]]:
    if plate.channels:
        return [plate.channels] * len(images)
    known = (recipe.channel_names or ("",)) if recipe else ()
    names = channels_among([(each.kind.channels[0], each.stem) for each in images], known)
    return [(name,) for name in names]
