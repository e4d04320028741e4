"""Analyses many files together."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray
from tabulate import tabulate

from lowlight_ext.formats.document import Document
from lowlight_ext.formats.text import printable
from lowlight_ext.formats.views import OnDemand
from lowlight_ext.image.axes import Index
from lowlight_ext.pipeline import channels
from lowlight_ext.pipeline.analysis import Analysis, Input, Sample, Sampler
from lowlight_ext.pipeline.recipe import Recipe
from lowlight_ext.runs import outliers
from lowlight_ext.runs.groups import Kind, make_groups
from lowlight_ext.runs.plan import Entry, Files, RunPlan, files_of
from lowlight_ext.runs.settings import Settings, Settled
from lowlight_ext.workers import Workers

_SERIES_AT_ONCE = 8  # The samples of a file with more are read one by one, and not ahead.
_log = logging.getLogger(__name__)


class Analysed(NamedTuple):
    recipe: Recipe
    levels: dict[Path, NDArray[Any]]
    """How dark and how bright each channel of each file gets."""


def analyze_together(
    plan: RunPlan, settings: Settings, workers: Workers, advance: Callable[[], Any]
) -> Recipe:
    """Make one recipe for all files. If each has one channel, there is a range for each name."""
    images = plan.images()
    orders = list(dict.fromkeys(traits.kind.channels for traits in images.values()))
    separate = all(len(each) == 1 for each in orders)
    # The user has said that they belong together, whatever their dtypes and sizes.
    colour = all(traits.kind.colour for traits in images.values())
    for member, traits in images.items():
        names = traits.kind.channels if separate else max(orders, key=len)
        images[member] = traits._replace(kind=Kind("", None, colour, names))
    found = {}
    for group in make_groups(images, settings.options.model):
        files = files_of(group.members)
        if own := analyze_group(files, orders[0], group.model, settings, workers, advance):
            found[group.kind.channels[0] if separate else ""] = own
    plan.raise_failures()
    if separate:
        recipe = channels.joined({name: own.recipe for name, own in found.items()})
    else:
        same_names = len({frozenset(each) for each in orders}) == 1
        recipe = channels.with_names(found[""].recipe, orders[0] if same_names else ())
    _log.info("%s", _table(recipe, found))
    for own in found.values():
        outliers.report(*own)
    return recipe


def analyze_group(
    files: Files,
    order: tuple[str, ...],
    model: str,
    settings: Settings,
    workers: Workers,
    advance: Callable[[], Any],
) -> Analysed | None:
    """Files that fail are left out. If all do, there is no recipe.

    Channels that have the names in `order` are taken in that order.
    """
    workers = workers.for_files([item.entry.nbytes for item in files if not item.entry.loaded])
    while files := {item: numbers for item, numbers in files.items() if item.is_pending}:
        count, first = sum(map(len, files.values())), next(iter(files))
        with first.attempt(), first.entry.opened() as document:
            image = _inputs(first.entry, document, files[first][:1], order, settings)[0]
            analysis = Analysis(image, count, settings.options, settings.chosen_device, model)
        if not first.is_pending:
            continue
        read = partial(_samples, order, settings, analysis.sampler)
        if levels := _add_all(analysis, files, read, workers, advance):
            try:
                return Analysed(analysis.recipe(), levels)
            except Exception as error:
                for item in (item for item in files if item.is_pending):
                    with item.attempt():
                        raise error
    return None


def _add_all(
    analysis: Analysis,
    files: Files,
    read: Callable[[Entry, list[int]], Iterator[Sample]],
    workers: Workers,
    advance: Callable[[], Any],
) -> dict[Path, NDArray[Any]] | None:
    """Return each file's levels, or None if one has failed after part of it was added."""
    few = ((item.entry, own) for item, own in files.items() if len(own) <= _SERIES_AT_ONCE)
    ready = workers.run(partial(_listed, read, *file) for file in few)
    levels = {}
    for item, numbers in files.items():
        advance()
        own = []
        with item.attempt():
            for sample in (
                next(ready)() if len(numbers) <= _SERIES_AT_ONCE else read(item.entry, numbers)
            ):
                analysis.check(sample)
                own.append(outliers.levels_of(list(sample.cells)))
                analysis.add(sample)
            levels[item.entry.path] = outliers.merged(own)
        if own and not item.is_pending:
            return None
    return levels


def _inputs(
    entry: Entry, document: Document, numbers: list[int], order: tuple[str, ...], settings: Settings
) -> list[Input]:
    images = settings.settle(entry.path, document)
    own = (_in_order(images[number], order) for number in numbers)
    return [(image.series.pixels, image.layout) for image in own]


def _samples(
    order: tuple[str, ...], settings: Settings, sampler: Sampler, entry: Entry, numbers: list[int]
) -> Iterator[Sample]:
    with entry.opened() as document:
        for sample in map(sampler, _inputs(entry, document, numbers, order, settings)):
            yield sample._replace(cells=list(sample.cells))


def _listed(read: Callable[..., Iterator[Sample]], *member: Any) -> list[Sample]:
    return list(read(*member))


def _in_order(image: Settled, names: tuple[str, ...]) -> Settled:
    """Rearrange an image that has these channels in other places."""
    series, layout, own = image
    if own == names or layout.channel is None or sorted(own) != sorted(set(names)):
        return image
    places, axis = [own.index(name) for name in names], layout.channel

    def read(index: Index) -> Any:
        every = series.pixels[(*index[:axis], slice(0, len(own)), *index[axis + 1 :])]
        return every.take(places[index[axis]], axis)

    pixels = OnDemand(series.pixels.shape, series.pixels.dtype, read, series.chunks)
    return Settled(replace(series, pixels=pixels), layout, names)


def _table(recipe: Recipe, groups: dict[str, Analysed]) -> str:
    rows = []
    for number, (black, white) in enumerate(recipe.ranges):
        name = recipe.channel_names[number] if recipe.channel_names else ""
        files = len(groups[name if name in groups else ""].levels)
        unnamed = "(unnamed)" if len(recipe.ranges) == 1 or recipe.channel_names else number + 1
        rows.append([printable(name) or unnamed, files, black, white])
    return tabulate(
        rows, ["channel", "files", "black", "white"], floatfmt=".6g", disable_numparse=[0]
    )
