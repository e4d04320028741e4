"""Names the files that a shared range does not suit."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowlight_ext.formats.quiet import warn
from lowlight_ext.image.cells import Cell
from lowlight_ext.methods import METHODS
from lowlight_ext.pipeline.recipe import Recipe
from lowlight_ext.runs.failures import some_of

# All but the last are shares of the range.
_NEARLY_BLACK = 0.05  # No curve lifts less than this far enough to be read.
_WASHED_OUT = 0.15  # A curve lifts a background that high to a plain grey.
_SATURATED = 1.25  # Up to here, a curve's shoulder keeps bright things apart.
_FAR_BRIGHTER = 4  # Times the typical file, which is more than wells of one plate mostly differ.
_MOST_CELLS = 16
_PEAK_RANK = 16  # A few hot pixels are passed over, and a few spots are not.
_log = logging.getLogger(__name__)


def levels_of(cells: Sequence[Cell]) -> NDArray[Any]:
    """Return the floor, the median and the peak of each channel, as 3×C."""
    found = np.full((3, len(cells[0].pixels)), np.nan)
    for cell in cells[:: -(-len(cells) // _MOST_CELLS)]:
        for channel, pixels in enumerate(cell.pixels):
            values = pixels[np.isfinite(pixels)] if pixels.dtype.kind == "f" else pixels.ravel()
            if count := len(values):
                ranks = [count // 100, count // 2, max(count - _PEAK_RANK, count * 9 // 10)]
                own = np.partition(values, ranks)[ranks].astype(float)
                found[:, channel] = merged([found[:, channel], own])
    return found


def merged(levels: Sequence[NDArray[Any]]) -> NDArray[Any]:
    return np.concatenate([np.fmin.reduce(levels)[:2], np.fmax.reduce(levels)[2:]])


def report(recipe: Recipe, levels: Mapping[Path, NDArray[Any]], *, is_new: bool = True) -> None:
    """A recipe that `is_new` was made from these files, and else from earlier ones."""
    is_measured = recipe.options.in_range in ("auto", "image") and not recipe.options.keeps_tones
    if (is_new and len(levels) < 2) or not is_measured or METHODS[recipe.architecture].colour:
        return
    black, white = np.transpose(recipe.ranges)
    shares = (np.array(list(levels.values())) - black) / (white - black)
    floors, medians, peaks = shares.swapaxes(0, 1)

    def among(marks: NDArray[np.bool_]) -> list[Path]:
        return [file for file, mark in zip(levels, marks, strict=True) if mark]

    def tell(marks: NDArray[np.bool_], effect: str, advice: str) -> None:
        if files := among(marks):
            count = f"{len(files)} of {len(levels)} {'' if is_new else 'added '}files"
            warn(f"the shared range {effect.format(count)}: {some_of(files)}. {advice}")

    tell(
        (peaks < _NEARLY_BLACK).all(axis=1),
        "leaves {} nearly black",
        "If they show another channel or experiment, name the channels with --channel-pattern, or "
        "pass --each to enhance",
    )
    # In transmitted light the background is meant to be bright, and lies nearer the peak.
    has_dark_ground = 2 * (medians - floors) < peaks - medians
    tell(
        ((floors > _WASHED_OUT) & has_dark_ground).any(axis=1),
        "shows the background of {} as grey",
        "If they come from another camera or offset, enhance them into a folder of their own",
    )
    if not is_new:
        advice = "For a range that suits all, enhance all files again with --overwrite alone"
        tell((peaks > _SATURATED).any(axis=1), "saturates {}", advice)
        return
    typical = np.maximum(np.median(np.nan_to_num(peaks), axis=0), _NEARLY_BLACK)
    if bright := among((peaks > _FAR_BRIGHTER * typical).any(axis=1)):
        _log.info("Far brighter than the others of their channel: %s", some_of(bright))
