"""Between an image's own values and the networks', in which black is 0 and white is 1."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowlight_ext.numeric import Value, most, where

Range = tuple[float, float]

_OVERSHOOT = 1.25
_DEEP = 16  # Pixels from the edge of a gap.
_FARTHEST = 1e6  # From black, in ranges. Beyond it the networks' arithmetic could overflow.


def dtype_white(dtype: np.dtype[Any]) -> float:
    return 1.0 if dtype.kind == "f" else float(np.iinfo(dtype).max)


def photo_white(dtype: np.dtype[Any], sample: Callable[[], NDArray[Any]]) -> float:
    """Return what means white in a photo. `sample` is called only if the dtype does not say."""
    if dtype.kind != "f" and dtype.itemsize <= 2:
        return dtype_white(dtype)
    values = sample()
    values = values[np.isfinite(values)]
    top = most = float(values.max(initial=0))
    if dtype.kind != "f":
        # Wide integers are mostly narrow ones that arithmetic has promoted.
        return next((white for white in (255.0, 65535.0) if top <= white), dtype_white(dtype))
    # A few pixels may overshoot by any amount, unless all are whole numbers, and so were integers.
    if top > _OVERSHOOT and (values != values.round()).any():
        most = float(np.percentile(values, 99))
    return next((white for white in (1.0, 255.0, 65535.0) if most <= white * _OVERSHOOT), top)


def result_dtype(given: np.dtype[Any], asked: str | None, preserve_range: bool) -> np.dtype[Any]:
    if asked is not None:
        return np.dtype(asked)
    too_wide = given.kind != "f" and given.itemsize > 2 and not preserve_range
    return np.dtype(np.float32) if too_wide else given


def black_and_span(ranges: Sequence[Range], *dtypes: np.dtype[Any]) -> NDArray[Any]:
    """Return both as C×1×1 arrays, precise enough for arithmetic on pixels of `dtypes`."""
    numbers = np.array([(black, white - black) for black, white in ranges]).T[..., None, None]
    narrow = all(dtype.kind != "f" and dtype.itemsize <= 2 for dtype in dtypes)
    modest = abs(numbers).max() < 1e6 and numbers[1].min() > 1e-3
    return numbers.astype(np.float32) if narrow and modest else numbers


def normalise(batch: NDArray[Any], ranges: Sequence[Range]) -> NDArray[np.float32]:
    """Map N×C×H×W pixels so that black is 0 and white 1. The result is always finite."""
    black, span = black_and_span(ranges, batch.dtype)
    if len(set(ranges)) == 1:
        black, span = black.flat[0], span.flat[0]  # Much faster on interleaved channels.
    with np.errstate(over="ignore"):
        values = np.subtract(fill_gaps(batch), black, dtype=black.dtype)
        values /= span
    if values.dtype != np.float32:
        values = values.clip(-_FARTHEST, _FARTHEST, out=values).astype(np.float32)
    return values


def unmasked(pixels: NDArray[Any]) -> NDArray[Any]:
    """Return a plain array, which has NaN wherever a masked one is masked."""
    if not np.ma.is_masked(pixels):
        return np.asarray(pixels)
    return np.ma.filled(pixels.astype(np.result_type(pixels, np.float32)), np.nan)


def joined(parts: Sequence[NDArray[Any]], axis: int) -> NDArray[Any]:
    """Concatenate, keeping any masks."""
    if len(parts) == 1:
        return parts[0]
    masked = any(np.ma.isMaskedArray(part) for part in parts)
    return np.ma.concatenate(parts, axis) if masked else np.concatenate(parts, axis)


def gaps(batch: NDArray[Any]) -> NDArray[np.bool_] | None:
    """Return where pixels are NaN or infinite, if any are."""
    if batch.dtype.kind != "f":
        return None
    finite = np.isfinite(batch)
    return None if finite.all() else ~finite


def fill_gaps(
    batch: NDArray[Any], *, mirrored: bool = False, far: float | None = None
) -> NDArray[Any]:
    """Give each NaN or infinite pixel the nearest value in its plane, so that no edge appears.

    `mirrored` takes the value as far beyond that one, so that the noise does not form streaks.
    Deep within a gap pixels become `far`, if that is given, as a tile may not see the nearest.
    """
    missing = gaps(batch)
    if missing is None:
        return batch
    from scipy import ndimage  # Slow to import, and seldom needed.

    batch, sources = batch.copy(), np.empty(0, np.intp)
    known = deep = np.empty(0, bool)
    for plane in map(tuple, np.argwhere(missing.any(axis=(-2, -1)))):
        holes = missing[plane]
        if holes.all():
            batch[plane] = far or 0
            continue
        if not np.array_equal(holes, known):
            nearest = ndimage.distance_transform_edt(
                holes, return_distances=False, return_indices=True
            )
            known, sources = holes, nearest[:, holes]
            deep = np.hypot(*(sources - np.nonzero(holes))) > _DEEP
            if mirrored:
                beyond = (2 * sources - np.nonzero(holes)).clip(
                    0, np.array(holes.shape)[:, None] - 1
                )
                sources = np.where(holes[tuple(beyond)], sources, beyond)
        taken = batch[plane][tuple(sources)]
        batch[plane][holes] = taken if far is None else np.where(deep, far, taken)
    return batch


def cast(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Round and saturate. NaN and infinity stay in a float, and are 0 in an integer."""
    if values.dtype == dtype:
        return values
    missing = gaps(values)
    if dtype.kind == "f":
        if values.dtype.kind == "f" and values.dtype.itemsize <= dtype.itemsize:
            return values.astype(dtype)
        limit = np.float64(np.finfo(dtype).max)
        held = values.clip(-limit, limit)
        return (held if missing is None else np.where(missing, values, held)).astype(dtype)
    lowest, highest = np.iinfo(dtype).min, np.iinfo(dtype).max
    if values.dtype.kind != "f":
        own = np.iinfo(values.dtype)
        return values.clip(max(lowest, own.min), min(highest, own.max)).astype(dtype)
    values = np.rint(values, dtype=np.result_type(values, dtype, np.float32))
    if missing is not None:
        values[missing] = 0
    # The largest 64-bit integers round up to a float that no longer fits.
    top = np.nextafter(float(highest), 0) if dtype.itemsize == 8 else highest
    return values.clip(lowest, top, out=values).astype(dtype)


def unclipped_limits(limits: Range, noise: float) -> Range:
    """Return the normalised values beyond which a pixel counts as clipped.

    Black lies at the background, so the lower half of the background's noise does not count.
    """
    return -1 / 255 - 3 * noise / (limits[1] - limits[0]), 1 + 1 / 255


def widened(black: Value, white: Value) -> tuple[Value, Value]:
    """Give a constant image a range, in which it is black."""
    flat = white - black <= 1e-14 * abs(black) + 1e-300
    return black, where(flat, black + most(abs(black), 1), white)


def share_outside(values: NDArray[Any], limits: Range) -> float:
    return np.count_nonzero((values < limits[0]) | (values > limits[1])) / max(values.size, 1)
