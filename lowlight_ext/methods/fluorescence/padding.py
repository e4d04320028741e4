"""Finds pixels that are not data though nothing marks them: padding, and values such as -9999."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_SAMPLE = 4096
_GAP = 6  # Times the spread of the darkest data, which makes it five deviations of a background.
RIM = 2  # How far interpolation mixes padding into the data.


def floor_above(value: float, pixels: NDArray[Any]) -> float | None:
    """Return a level between `value` and nearly all other pixels, if they stand clear of it."""
    rest = pixels[pixels > value]
    rest = np.sort(rest[:: len(rest) // _SAMPLE | 1]).astype(np.float64)
    distinct = np.unique(rest[len(rest) // 20 :])
    if len(distinct) < 3:
        return None
    spread = max(rest[len(rest) // 5], distinct[1]) - distinct[0]
    floor = distinct[0] - _GAP * spread
    return float(floor) if floor > value else None


def padding_in(plane: NDArray[Any]) -> tuple[float, NDArray[np.bool_]] | None:
    """Return the value that a plane is padded with, and where that and its rim are."""
    lowest = np.fmin.reduce(plane, axis=None)
    if not -np.inf < lowest <= 0 or (floor := floor_above(lowest, plane[::3, ::3])) is None:
        return None
    padding = plane == lowest
    if lowest < 0 and np.count_nonzero(padding) < 4:
        return None
    return float(lowest), with_rim(padding, plane < floor)


def with_rim(padding: NDArray[np.bool_], too_dark: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Add the pixels beside padding that are `too_dark` to be data."""
    near = padding
    for _ in range(RIM):
        near = near | beside(near)
    return padding | (near & too_dark)


def beside(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return where one of the four nearest pixels is in `mask`."""
    near = np.zeros_like(mask)
    near[..., 1:, :] |= mask[..., :-1, :]
    near[..., :-1, :] |= mask[..., 1:, :]
    near[..., 1:] |= mask[..., :-1]
    near[..., :-1] |= mask[..., 1:]
    return near
