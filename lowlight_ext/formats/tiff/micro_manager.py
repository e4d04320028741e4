"""Micro-Manager's stacks and NDTiff, whose index says where each plane belongs."""

import glob
import json
import math
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile

from lowlight_ext.formats import units
from lowlight_ext.formats.document import Series
from lowlight_ext.formats.errors import ContentError
from lowlight_ext.formats.scenes import split, timed
from lowlight_ext.formats.views import OnDemand

KINDS = ("mmstack", "ndtiff")
_COUNTS = ("Channels", "Slices", "Frames", "Positions")
_MOST_PLANNED = 2**24
# Tiles that were picked by hand leave gaps, and so do channels that are taken only now and then.
_SPARSEST, _FEW_PLANES = 64, 2**15


class _Entry(NamedTuple):
    """A plane of an NDTiff."""

    axes: dict[str, int | str]
    file: Path
    metadata_offset: int
    metadata_length: int

    def number(self, key: str) -> float:
        with self.file.open("rb") as file:
            file.seek(self.metadata_offset)
            text = file.read(min(self.metadata_length, self.file.stat().st_size))
        return float(json.loads(text).get(key, math.nan))


def check_index(file: tifffile.TiffFile) -> None:
    """tifffile makes a list of all the planes that the index or the plan of a run spans."""
    index: list[list[Any]]
    if file.is_ndtiff:
        places = [entry.axes for entry in _entries(file).values()]
        index = [[place.get(axis, 0) for place in places] for axis in places[0]]
    elif file.is_mmstack:
        metadata = file.micromanager_metadata or {}
        places = metadata.get("IndexMap", ())
        index = np.transpose(places)[:4].tolist()
        planned = math.prod(int(metadata.get("Summary", {}).get(key, 1)) for key in _COUNTS)
        pattern = f"{glob.escape(file.filename.partition('_MMStack')[0])}_MMStack*.tif"
        # It follows the plan only for a run in several files.
        if planned > _MOST_PLANNED and len([*Path(file.filehandle.dirname).glob(pattern)]) > 1:
            raise ContentError(
                f"its run of {planned:,} planes is past the limit of {_MOST_PLANNED:,}"
            )
    else:
        return
    spans = (len({*a}) if isinstance(a[0], str) else max(a) - min(a) + 1 for a in index if a)
    if (spanned := math.prod(spans)) > max(len(places) * _SPARSEST, _FEW_PLANES):
        raise ContentError(
            f"it is damaged: its index spans {spanned:,} planes, but lists {len(places):,}"
        )


def planes_listed(file: tifffile.TiffFile) -> int:
    """Return how many its index has in this file. After a crash, zeros follow them."""
    if file.is_ndtiff:
        return sum(name == file.filename for name, _ in _entries(file))
    return len((file.micromanager_metadata or {}).get("IndexMap", ()))


def describe(
    file: tifffile.TiffFile, stored: tifffile.TiffPageSeries, whole: Series
) -> list[Series]:
    """Return a series for each position, as far as the run went."""
    whole = _summarised((file.micromanager_metadata or {}).get("Summary", {}), whole)
    outer = whole.axes[: -len(stored.keyframe.shape)]
    entries = _entries(file) if stored.kind == "ndtiff" else {}
    planes = np.empty(len(stored), object)
    for number, page in enumerate(stored):
        if page is not None:
            planes[number] = entries.get((page.parent.filename, page.dataoffsets[0]), page)
    planes = planes.reshape(stored.shape[: len(outer)])
    within = [axis for axis, letter in enumerate(outer) if letter in "TZCQ"]
    by_position = np.moveaxis(planes, within, range(-len(within), 0))
    by_position = by_position.reshape(-1, *(planes.shape[axis] for axis in within))
    letters = [outer[axis] for axis in within]
    found = []
    for number, series in enumerate(split(whole)):
        own = by_position[number, ...]
        taken = np.not_equal(own, np.array(None))
        if taken.any():
            # A run that was stopped early promises times and positions that it never took.
            firsts = {a: _first_planes(own, taken, at) for at, a in enumerate(letters)}
            series = _until(series, len(firsts["T"])) if "T" in series.axes else series
            found.append(_from_entries(series, firsts, own[taken][0]) if entries else series)
    return found


def _entries(file: tifffile.TiffFile) -> dict[tuple[str, int], _Entry]:
    """Return an NDTiff's index, by the file and the offset of each plane's pixels."""
    folder = Path(file.filehandle.dirname)
    return {
        (name, offset): _Entry(dict(axes), folder / name, at, length)
        for axes, name, offset, *_, at, length, _ in tifffile.read_ndtiff_index(
            folder / "NDTiff.index"
        )
    }


def _summarised(summary: dict[str, Any], series: Series) -> Series:
    side = summary.get("PixelSize_um")
    steps = series.steps | units.steps("µm", X=side, Y=side, Z=summary.get("z-step_um"))
    steps |= units.steps("ms", T=summary.get("Interval_ms") or summary.get("WaitInterval"))
    colours = [code for code in summary.get("ChColors") or () if isinstance(code, int)]
    return replace(
        series,
        steps=steps,
        channel_names=tuple(map(str, summary.get("ChNames") or ())),
        channel_colours=tuple((code >> 16 & 255, code >> 8 & 255, code & 255) for code in colours),
    )


def _first_planes(planes: Any, taken: Any, axis: int) -> list[Any]:
    """Return the first plane at each place along an axis, or None, up to the last that has one."""
    rows, present = (np.moveaxis(a, axis, 0).reshape(a.shape[axis], -1) for a in (planes, taken))
    count = np.flatnonzero(present.any(axis=1))[-1] + 1
    return list(rows[np.arange(count), present[:count].argmax(axis=1)])


def _until(series: Series, times: int) -> Series:
    shape, source = list(series.pixels.shape), series.pixels
    shape[series.axes.index("T")] = times
    return replace(series, pixels=OnDemand(tuple(shape), source.dtype, source.__getitem__))


def _from_entries(series: Series, firsts: dict[str, list[Any]], first: _Entry) -> Series:
    """An NDTiff names channels and positions in its index, and has the rest with each plane."""

    def numbers(entries: list[_Entry | None], key: str) -> list[float]:
        return [entry.number(key) if entry else math.nan for entry in entries]

    channels = [entry and entry.axes.get("channel") for entry in firsts.get("C", [first])]
    if any(isinstance(channel, str) for channel in channels):
        series = replace(series, channel_names=tuple(channel or "" for channel in channels))
    if isinstance(position := first.axes.get("position"), str):
        others = [label for label in (series.name or "").split() if not label.startswith("R")]
        series = replace(series, name=" ".join([position, *others]))
    if len(depths := numbers(firsts.get("Z", [])[:2], "ZPosition_um_Intended")) == 2:
        series = replace(series, steps=units.steps("µm", Z=depths[1] - depths[0]) | series.steps)
    return timed(series, np.divide(numbers(firsts.get("T", []), "ElapsedTime-ms"), 1000))
