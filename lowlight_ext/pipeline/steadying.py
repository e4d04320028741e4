"""Keeps a region of a stream's result steady while it is so in the input.

A steep curve makes a visible jump of a fraction of a level, such as a codec's error. The result
takes the least smooth correction that spreads such jumps over a few frames.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext.image import ranges
from lowlight_ext.image.ranges import Range
from lowlight_ext.networks.layers import enlarge, shrink
from lowlight_ext.pipeline.following import cell_side, small_copy

_REGION = 4  # Its side, in cells of the small copy. There is one at each cell.
_UNSEEN = 1.6 / 255  # A steady region may move so far in one frame.
_STEADY = 0.3 / 255  # Beyond this change of the input, it soon moves freely.
_LARGEST = 16 / 255  # Of a correction. A curve of slope 50 makes that of a steady change.
_KEPT = 0.5  # The share of it that lasts into the next frame.
_ROUNDS = 16


class Steadying:
    def __init__(self) -> None:
        self._before: tuple[Tensor, Tensor, Tensor] | None = None

    def apply(
        self,
        small: NDArray[Any],
        given: Sequence[Range],
        result: NDArray[Any],
        shown: Sequence[Range],
    ) -> None:
        """Correct a 1×C×H×W `result` in place. `small` is the input's `small_copy`.

        Each has its ranges from black to white.
        """
        black, span = ranges.black_and_span(shown, result.dtype)
        source, means = torch.from_numpy(small)[None], torch.from_numpy(small_copy(result))[None]
        unit = means.new_tensor(span)
        correction = torch.zeros_like(means[:, :1])
        if self._before:
            earlier, seen, corrected = self._before
            moved = (source - earlier) / means.new_tensor(ranges.black_and_span(given)[1])
            moved, jumps = (x.mean(1, keepdim=True) for x in (moved, (means - seen) / unit))
            correction = _correction(moved, jumps, _KEPT * corrected)
        if correction.abs().max() > 0.5 / 255:
            pixels = np.ma.getdata(result)
            added = enlarge(correction * unit, cell_side(result.shape), result.shape).numpy()
            # Black and white stay, and so do the bars round a picture.
            room = (span / 2 - np.abs(pixels - (black + span / 2))).clip(0) / 2
            added = np.where(room > 0, added.clip(-room, room), 0)
            np.copyto(
                pixels, ranges.cast(pixels + added, result.dtype), where=~np.ma.getmask(result)
            )
            means = torch.from_numpy(small_copy(result))[None]
        self._before = source, means, correction


def _correction(moved: Tensor, jumps: Tensor, correction: Tensor) -> Tensor:
    """Take each cell's change in the input and in the result, and a first guess."""
    sides = [min(_REGION, each) for each in moved.shape[2:]]
    border = [side - 1 for side in reversed(sides) for _ in range(2)]
    allowed = _UNSEEN * (1 + (F.avg_pool2d(moved, sides, 1) / _STEADY) ** 4)
    for _ in range(_ROUNDS):
        as_applied = shrink(F.interpolate(correction, scale_factor=2, mode="bilinear"), 2)
        regions = F.avg_pool2d(jumps + as_applied, sides, 1)
        if not (excess := regions - regions.clamp(-allowed, allowed)).any():
            break
        correction = correction - 2 * F.avg_pool2d(F.pad(excess, border), sides, 1)
        correction = correction.clamp(-_LARGEST, _LARGEST)
    return correction
