"""Analyses many files together, and tells which of them stand out."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tabulate import tabulate

from lowlight_ext.formats.document import Document
from lowlight_ext.formats.quiet import warn
from lowlight_ext.formats.text import printable
from lowlight_ext.formats.views import OnDemand
from lowlight_ext.image.axes import Index
from lowlight_ext.methods import METHODS
from lowlight_ext.pipeline import channels
from lowlight_ext.pipeline.analysis import Analysis, Input, Sample, Sampler
from lowlight_ext.pipeline.recipe import Recipe
from lowlight_ext.runs.failures import Failures, some_of
from lowlight_ext.runs.inventory import Entry, Inventory
from lowlight_ext.runs.settings import Settings, Settled
from lowlight_ext.workers import Workers

Members = list[tuple[Entry, list[int]]]
"""Files, each with the numbers of its series that belong to a group."""

_NEARLY_BLACK = 0.05  # Of the range. No curve lifts less than this far enough to be read.
_FAR_BRIGHTER = 4  # Times the typical file, which is more than wells of one plate mostly differ.
_CELLS_FOR_A_PEAK = 16
_SERIES_AT_ONCE = 8  # The samples of a file with more are read one by one, and not ahead.
_PEAK_RANK = 16  # A few hot pixels are passed over, and a few spots are not.
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Group:
    """Files that share ranges."""

    recipe: Recipe
    peaks: dict[Path, NDArray[Any]]
    """How bright each channel of each file gets."""


def group_by(entries: Sequence[Entry], key: Callable[[Entry, int], Any]) -> dict[Any, Members]:
    """Sort the series of files by a key. Those for which it is None are left out."""
    groups: dict[Any, Members] = defaultdict(list)
    for entry in entries:
        numbers = defaultdict(list)
        for number in range(len(entry.kinds)):
            numbers[key(entry, number)].append(number)
        for own, series in numbers.items():
            if own is not None:
                groups[own].append((entry, series))
    return groups


def analyze_together(
    found: Inventory, settings: Settings, workers: Workers, advance: Callable[[], Any]
) -> Recipe:
    """Make one recipe for all files. If each has one channel, there is a range for each name."""
    orders = list(dict.fromkeys(kind.channels for entry in found.entries for kind in entry.kinds))
    separate = all(len(each) == 1 for each in orders)
    members = group_by(
        found.entries, lambda entry, number: entry.kinds[number].channels[0] if separate else ""
    )
    groups = {
        name: group
        for name, each in members.items()
        if (group := analyze_group(each, orders[0], settings, found.failures, workers, advance))
    }
    found.failures.raise_any(found.total)
    if separate:
        recipe = channels.joined({name: group.recipe for name, group in groups.items()})
    else:
        same_names = len({frozenset(each) for each in orders}) == 1
        recipe = with_names(groups[""].recipe, orders[0] if same_names else ())
    _log.info("%s", _table(recipe, groups))
    for group in groups.values():
        name_outliers(group)
    return recipe


def analyze_group(
    members: Members,
    order: tuple[str, ...],
    settings: Settings,
    failures: Failures,
    workers: Workers,
    advance: Callable[[], Any],
) -> Group | None:
    """Files that fail are noted and left out. If all do, there is no group.

    Channels that have the names in `order` are taken in that order.
    """
    workers = workers.for_files([entry.nbytes for entry, _ in members if not entry.loaded])
    while members := [member for member in members if member[0].path not in failures]:
        count, (first, numbers) = sum(len(numbers) for _, numbers in members), members[0]
        with failures.noting(first.path), first.opened() as document:
            image = _inputs(first, document, numbers[:1], order, settings)[0]
            analysis = Analysis(image, count, settings.options, settings.chosen_device)
        if first.path in failures:
            continue
        read = partial(_samples, order, settings, analysis.sampler)
        if peaks := _add_all(analysis, members, read, failures, workers, advance):
            try:
                return Group(analysis.recipe(), peaks)
            except Exception as error:
                for path in peaks:
                    with failures.noting(path):
                        raise error
    return None


def _add_all(
    analysis: Analysis,
    members: Members,
    read: Callable[[Entry, list[int]], Iterator[Sample]],
    failures: Failures,
    workers: Workers,
    advance: Callable[[], Any],
) -> dict[Path, NDArray[Any]] | None:
    """Return each file's peaks, or None if one has failed after part of it was added."""
    few = (member for member in members if len(member[1]) <= _SERIES_AT_ONCE)
    ready = workers.run(partial(_listed, read, *member) for member in few)
    peaks = {}
    for entry, numbers in members:
        advance()
        own = []
        with failures.noting(entry.path):
            for sample in (
                next(ready)() if len(numbers) <= _SERIES_AT_ONCE else read(entry, numbers)
            ):
                analysis.check(sample)
                own.append(_peak(sample))
                analysis.add(sample)
            peaks[entry.path] = np.fmax.reduce(own)
        if own and entry.path in failures:
            return None
    return peaks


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


def with_names(recipe: Recipe, names: Sequence[str]) -> Recipe:
    """Name the channels of a recipe, if the names tell them apart."""
    telling = (
        not recipe.colour and all(names) and len(set(names)) == len(recipe.ranges) == len(names)
    )
    return replace(recipe, channel_names=tuple(names)) if telling else recipe


def name_outliers(group: Group) -> None:
    recipe = group.recipe
    is_measured = recipe.options.in_range in ("auto", "image") and not recipe.options.keeps_tones
    if len(group.peaks) < 2 or not is_measured or METHODS[recipe.architecture].colour:
        return
    files, (black, white) = list(group.peaks), np.transpose(recipe.ranges)
    shares = (np.array(list(group.peaks.values())) - black) / (white - black)
    if dark := [file for file, own in zip(files, shares, strict=True) if own.max() < _NEARLY_BLACK]:
        advice = "name the channels with --channel-pattern, or pass --each to enhance"
        warn(
            f"the shared range leaves {len(dark)} of {len(files)} files nearly black: "
            f"{some_of(dark)}. If they show another channel or experiment, {advice}"
        )
    typical = np.maximum(np.median(np.nan_to_num(shares), axis=0), _NEARLY_BLACK)
    if bright := [
        f for f, own in zip(files, shares, strict=True) if (own > _FAR_BRIGHTER * typical).any()
    ]:
        _log.info("Far brighter than the others of their channel: %s", some_of(bright))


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


def _peak(sample: Sample) -> NDArray[Any]:
    found, cells = [], list(sample.cells)
    for cell in cells[:: -(-len(cells) // _CELLS_FOR_A_PEAK)]:
        values = cell.pixels.reshape(len(cell.pixels), -1)
        if values.dtype.kind == "f":
            values = np.nan_to_num(values, nan=-np.inf, posinf=-np.inf)
        rank = min(_PEAK_RANK, values.shape[1])
        found.append(np.partition(values, -rank, axis=1)[:, -rank].astype(float))
    peaks = np.max(found, axis=0)
    return np.where(np.isfinite(peaks), peaks, np.nan)


def _table(recipe: Recipe, groups: dict[str, Group]) -> str:
    rows = []
    for number, (black, white) in enumerate(recipe.ranges):
        name = recipe.channel_names[number] if recipe.channel_names else ""
        files = len(groups[name if name in groups else ""].peaks)
        unnamed = "(unnamed)" if len(recipe.ranges) == 1 or recipe.channel_names else number + 1
        rows.append([printable(name) or unnamed, files, black, white])
    return tabulate(
        rows, ["channel", "files", "black", "white"], floatfmt=".6g", disable_numparse=[0]
    )
