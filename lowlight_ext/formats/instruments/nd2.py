"""Reads Nikon ND2: a series for each position of the stage."""

import contextlib
import math
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import nd2
import numpy as np
from numpy.typing import NDArray

from lowlight_ext.formats import units
from lowlight_ext.formats.document import Colour, Document, Series, Step
from lowlight_ext.formats.quiet import quietly
from lowlight_ext.formats.scenes import split
from lowlight_ext.formats.views import stacked, too_small
from lowlight_ext.image.axes import Index

_IN_A_FRAME = "CYXS"
_BEST_COMPRESSION = 1100  # Of deflate, which no real image reaches.
_MOST_GAPS = 1000  # Times the frames that it holds, in a run that stopped within its first round.
_MOST_PLANNED = 100_000  # To give time stamps, the library lists even frames that were never taken.


class _Metadata(NamedTuple):
    steps: dict[str, Step]
    names: tuple[str, ...]
    colours: tuple[Colour, ...]


def read(path: Path, resources: contextlib.ExitStack) -> Document:
    # A handle of our own is closed even if the library gives up half-way.
    handle = resources.enter_context(path.open("rb"))
    with quietly():
        file = resources.enter_context(nd2.ND2File(handle))
        loops = {axis: size for axis, size in file.sizes.items() if axis not in _IN_A_FRAME}
        frame = {axis: file.sizes.get(axis, 1) for axis in _IN_A_FRAME}
        attributes, experiment, dtype = file.attributes, file.experiment, np.dtype(file.dtype)
        described = _legacy_metadata(file) if file.is_legacy else _metadata(file)
    counts, frame_shape = list(loops.values()), tuple(frame.values())
    planned = math.prod(counts)
    if counts:
        # A run that was stopped early still lists all the rounds that were planned.
        counts[0] = min(counts[0], -(-attributes.sequenceCount // math.prod(counts[1:])))
    shape = (*counts, *frame_shape)
    packed = file.is_legacy or attributes.compressionType not in (None, "none")
    room = path.stat().st_size * (_BEST_COMPRESSION if packed else 1)
    frames = max(attributes.sequenceCount, 1)
    if (
        frames * math.prod(frame_shape) * dtype.itemsize > room
        or math.prod(counts) > frames * _MOST_GAPS
    ):
        raise too_small(shape)

    def read_frame(position: tuple[int, ...], index: Index) -> Any:
        number = np.ravel_multi_index(position, counts) if position else 0
        return file.read_frame(number).reshape(frame_shape)[..., ::-1][index]  # Colour is BGR.

    is_line = frame["Y"] == 1 and bool(loops)
    whole = Series(
        stacked(shape, dtype, len(counts), read_frame),
        "".join(loops).replace("U", "Q") + _IN_A_FRAME.replace("Y", "L" if is_line else "Y"),
        colour=frame["S"] == 3,
        steps=_planned_steps(experiment) | described.steps,
        channel_names=described.names,
        channel_colours=described.colours,
        bits=attributes.bitsPerComponentSignificant,
        chunks=(*[1] * len(counts), *frame_shape) if packed else None,
    )
    has_stamps = "T" in loops and planned <= max(frames, _MOST_PLANNED)
    series = split(whole, _seconds(file, counts) if has_stamps else None)
    places = [loop.parameters.points for loop in experiment if loop.type == "XYPosLoop"]
    if places and len(places[0]) == len(series):
        series = [replace(s, name=p.name or s.name) for s, p in zip(series, places[0], strict=True)]
    return Document("instrument", series)


def _metadata(file: Any) -> _Metadata:
    channels, sizes = file.metadata.channels or [], {}
    for volume in (each.volume for each in channels[:1]):
        stated = zip("XYZ", volume.axesCalibration, volume.axesCalibrated, strict=True)
        sizes = {axis: size for axis, size, known in stated if known}
    return _Metadata(
        units.steps("µm", **sizes),
        tuple(each.channel.name for each in channels),
        tuple(tuple(each.channel.color[:3]) for each in channels),
    )


def _legacy_metadata(file: Any) -> _Metadata:
    first = file.frame_metadata(0)
    side = max(first.get("Calibration", 0), 0)  # It is negative if unknown.
    planes = first.get("PicturePlanes", {}).get("Plane", {}).values()
    codes = (plane.get("Color", 0xFFFFFF) for plane in planes)
    return _Metadata(
        units.steps("µm", X=side, Y=side),
        tuple(plane.get("OpticalConfigName", "") for plane in planes),
        tuple((code & 255, code >> 8 & 255, code >> 16 & 255) for code in codes),
    )


def _planned_steps(experiment: list[Any]) -> dict[str, Step]:
    steps: dict[str, Step] = {}
    for loop in experiment:
        if loop.type == "ZStackLoop":
            steps |= units.steps("µm", Z=loop.parameters.stepUm)
        elif loop.type == "TimeLoop":
            steps |= units.steps("ms", T=loop.parameters.periodMs or loop.parameters.periodDiff.avg)
        elif loop.type == "NETimeLoop" and loop.parameters.periods:
            steps |= units.steps("ms", T=loop.parameters.periods[0].periodMs)
    return steps


def _seconds(file: Any, counts: list[int]) -> NDArray[np.float64]:
    """Return when each frame was taken, or NaN."""
    seconds = np.full(math.prod(counts), np.nan)
    # The library reads all of a run's log for this, and a flaw in that does not harm the pixels.
    with quietly(), contextlib.suppress(Exception):
        if file.is_legacy:
            for number in range(min(len(seconds), file.attributes.sequenceCount)):
                seconds[number] = file.frame_metadata(number)["TimeMSec"] / 1000
        for event in file.events():
            if event.get("Index", math.inf) < len(seconds):
                seconds[event["Index"]] = event.get("Time [s]", math.nan)
    return seconds.reshape(counts)
