"""Reads Nikon ND2: a series for each position of the stage."""

import math
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import nd2
import numpy as np

from lowlight_ext.formats import units
from lowlight_ext.formats.document import Document, Series, Step
from lowlight_ext.formats.quiet import quietly
from lowlight_ext.formats.scenes import split
from lowlight_ext.formats.views import stacked, too_small
from lowlight_ext.image.axes import Index

_IN_A_FRAME = "CYXS"
_BEST_COMPRESSION = 1100  # Of deflate, which no real image reaches.


def read(path: Path, resources: ExitStack) -> Document:
    # A handle of our own is closed even if the library gives up half-way.
    handle = resources.enter_context(path.open("rb"))
    with quietly():
        file = resources.enter_context(nd2.ND2File(handle))
        loops = {axis: size for axis, size in file.sizes.items() if axis not in _IN_A_FRAME}
        frame = {axis: file.sizes.get(axis, 1) for axis in _IN_A_FRAME}
        attributes, experiment, dtype = file.attributes, file.experiment, np.dtype(file.dtype)
        channels = file.metadata.channels or [] if not file.is_legacy else []
    counts, frame_shape = list(loops.values()), tuple(frame.values())
    if counts:
        # A run that was stopped early still lists all the rounds that were planned.
        counts[0] = min(counts[0], -(-attributes.sequenceCount // math.prod(counts[1:])))
    shape = (*counts, *frame_shape)
    packed = file.is_legacy or attributes.compressionType not in (None, "none")
    room = path.stat().st_size * (_BEST_COMPRESSION if packed else 1)
    if attributes.sequenceCount * math.prod(frame_shape) * dtype.itemsize > room:
        raise too_small(shape)

    def read_frame(position: tuple[int, ...], index: Index) -> Any:
        number = np.ravel_multi_index(position, counts) if position else 0
        return file.read_frame(number).reshape(frame_shape)[..., ::-1][index]  # Colour is BGR.

    is_line = frame["Y"] == 1 and bool(loops)
    whole = Series(
        stacked(shape, dtype, len(counts), read_frame),
        "".join(loops).replace("U", "Q") + _IN_A_FRAME.replace("Y", "L" if is_line else "Y"),
        colour=frame["S"] == 3,
        steps=_steps(channels, experiment),
        channel_names=tuple(each.channel.name for each in channels),
        channel_colours=tuple(tuple(each.channel.color[:3]) for each in channels),
        bits=attributes.bitsPerComponentSignificant,
        chunks=(*[1] * len(counts), *frame_shape) if packed else None,
    )
    series = split(whole)
    places = [loop.parameters.points for loop in experiment if loop.type == "XYPosLoop"]
    if places and len(places[0]) == len(series):
        series = [replace(s, name=p.name or s.name) for s, p in zip(series, places[0], strict=True)]
    return Document("instrument", series)


def _steps(channels: list[Any], experiment: list[Any]) -> dict[str, Step]:
    steps = {}
    if channels:
        volume = channels[0].volume
        sizes = zip("XYZ", volume.axesCalibration, volume.axesCalibrated, strict=True)
        steps = units.steps("µm", **{axis: size for axis, size, known in sizes if known})
    for loop in experiment:
        if loop.type == "TimeLoop":
            steps |= units.steps("ms", T=loop.parameters.periodMs or loop.parameters.periodDiff.avg)
        elif loop.type == "NETimeLoop" and loop.parameters.periods:
            steps |= units.steps("ms", T=loop.parameters.periods[0].periodMs)
    return steps
