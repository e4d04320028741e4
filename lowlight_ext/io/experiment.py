"""Analyses many files together, and tells which of them stand out."""

import logging
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tabulate import tabulate

from lowlight_ext.image.axes import Index
from lowlight_ext.io import formats
from lowlight_ext.io.failures import Failures, some_of
from lowlight_ext.io.inventory import Entry, Inventory
from lowlight_ext.io.settings import Settings, Settled
from lowlight_ext.io.text import printable
from lowlight_ext.io.views import OnDemand
from lowlight_ext.methods import METHODS
from lowlight_ext.pipeline import channels, sampling
from lowlight_ext.pipeline.analysis import Input, make_recipe
from lowlight_ext.pipeline.recipe import Recipe

Members = list[tuple[Entry, list[int]]]
"""Files, each with the numbers of its series that belong to a group."""

_NEARLY_BLACK = 0.05  # Of the range. No curve lifts less than this far enough to be read.
_FAR_BRIGHTER = 4  # Times the typical file, which is more than wells of one plate mostly differ.
_CELLS_FOR_A_PEAK = 16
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


def analyze_together(found: Inventory, settings: Settings, advance: Callable[[], Any]) -> Recipe:
    """Make one recipe for all files. If each has one channel, there is a range for each name."""
    orders = list(dict.fromkeys(kind.channels for entry in found.entries for kind in entry.kinds))
    separate = all(len(each) == 1 for each in orders)
    members = group_by(
        found.entries, lambda entry, number: entry.kinds[number].channels[0] if separate else ""
    )
    groups = {
        name: group
        for name, each in members.items()
        if (group := analyze_group(each, orders[0], settings, found.failures, advance))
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
    advance: Callable[[], Any],
) -> Group | None:
    """Files that fail are noted and left out. If all do, there is no group.

    Channels that have the names in `order` are taken in that order.
    """
    peaks: dict[Path, NDArray[Any]] = {}
    suspects: list[Path] = []

    def inputs(count: int) -> Iterator[Input]:
        for entry, numbers in members:
            suspects[:] = [entry.path]
            advance()
            with failures.noting(entry.path), formats.opened(entry.path) as document:
                images = settings.settle(entry.path, document)
                own = [_in_order(images[number], order) for number in numbers]
                # Most damage shows here, before any of the file is in the analysis.
                peaks[entry.path] = np.fmax.reduce([_peak(image, count) for image in own])
                yield from ((image.series.pixels, image.layout) for image in own)
        suspects[:] = peaks

    while members := [member for member in members if member[0].path not in failures]:
        count = sum(len(numbers) for _, numbers in members)
        peaks.clear()
        try:
            recipe = make_recipe(inputs(count), count, settings.options, settings.chosen_device)
        except Exception as error:
            for path in suspects:
                with failures.noting(path):
                    raise error
        else:
            return Group(recipe, peaks)
    return None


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
        warnings.warn(
            f"the shared range leaves {len(dark)} of {len(files)} files nearly black: "
            f"{some_of(dark)}. If they show another channel or experiment, {advice}",
            stacklevel=1,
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


def _peak(image: Settled, count: int) -> NDArray[Any]:
    found = []
    for cell in sampling.sample(image.series.pixels, image.layout, count, _CELLS_FOR_A_PEAK):
        values = np.nan_to_num(
            cell.pixels.reshape(len(cell.pixels), -1), nan=-np.inf, posinf=-np.inf
        )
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
