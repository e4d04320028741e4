"""The options that decide a result, checked once."""

import functools
import math
import numbers
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from lowlight_ext.image.axes import ChannelAxis, StackAxis
from lowlight_ext.image.ranges import Range

InRange = Literal["auto", "dtype", "image"] | Sequence[float] | Sequence[Sequence[float]]
Noise = Literal["auto"] | float | Sequence[float | Sequence[float]]
ModelName = str | os.PathLike[str]
TileSize = int | Literal["auto"]


@dataclass(frozen=True)
class Options:
    """`enhance` describes them. Build these with `checked`."""

    model: str = "auto"
    channel_axis: ChannelAxis = "auto"
    in_range: str | tuple[Range, ...] = "auto"
    strength: float = 1.0
    denoise: float = 1.0
    preserve_range: bool = False
    dtype: str | None = None
    stack_axis: StackAxis = "auto"
    shadows: float = 1.0
    noise: str | tuple[tuple[float, float], ...] = "auto"

    @property
    def keeps_tones(self) -> bool:
        """Whether the result is the input, less any noise."""
        return self.preserve_range and not self.strength

    def noise_of(self, channel: int) -> tuple[float, float] | None:
        """Return the deviation and the gain that were given for it, if any."""
        return None if isinstance(self.noise, str) else self.noise[channel % len(self.noise)]

    @classmethod
    def checked(cls, **given: Any) -> "Options":
        if unknown := given.keys() - _CHECKS.keys():
            raise TypeError(f"unknown option {min(unknown)}: pass any of {', '.join(_CHECKS)}")
        return cls(**{name: _CHECKS[name](name, value) for name, value in given.items()})


def check_tile_size(value: TileSize) -> int | None:
    if _is_auto(value):
        return None
    advice = f"tile_size must be 'auto' or a number of pixels from 1 up, not {value!r}"
    if not _is_integer(value):
        raise TypeError(advice)
    if int(value) < 1:
        raise ValueError(advice)
    return int(value)


def _is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def _is_integer(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def _model(name: str, value: ModelName) -> str:
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"{name} must be a name or a path, not {type(value).__name__}")
    return value if isinstance(value, str) else os.path.abspath(value)  # noqa: PTH100


def _axis(name: str, value: Any) -> ChannelAxis:
    if value is None or isinstance(value, str):
        return value
    if not _is_integer(value):
        raise TypeError(
            f"{name} must be an axis's number, letter or name, None or 'auto', not {value!r}"
        )
    return int(value)


def _in_range(name: str, value: Any) -> str | tuple[Range, ...]:
    if isinstance(value, str) and value in ("auto", "dtype", "image"):
        return value
    try:
        pairs = np.array(value, dtype=float, ndmin=2)
    except (TypeError, ValueError):
        pairs = np.empty(0)
    if pairs.shape[1:] != (2,) or not pairs.size:
        raise ValueError(
            f"{name} must be 'auto', 'dtype', 'image', a pair (black, white) or a pair per "
            f"channel, not {value!r}"
        )
    ranges = tuple((black, white) for black, white in pairs.tolist())
    if not all(0 < white - black < math.inf for black, white in ranges):
        raise ValueError(f"{name} must be finite, with black below white, not {value!r}")
    return ranges


def _noise(name: str, value: Any) -> str | tuple[tuple[float, float], ...]:
    if _is_auto(value) or (isinstance(value, list) and len(value) == 1 and _is_auto(value[0])):
        return "auto"
    advice = (
        f"{name} must be 'auto', a standard deviation, a tuple (deviation, counts per photon), or "
        f"a list with one of either for each channel, not {value!r}"
    )
    is_pair = isinstance(value, tuple) and len(value) == 2 and all(map(np.isscalar, value))
    try:
        entries = [value] if is_pair or not np.iterable(value) else list(value)
        given = [np.array(each, ndmin=1) for each in entries]
    except ValueError:
        raise ValueError(advice) from None
    if any(each.dtype.kind not in "uif" for each in given):
        raise TypeError(advice)
    if not given or any(each.shape not in ((1,), (2,)) for each in given):
        raise ValueError(advice)
    if not all(((each >= 0) & (each < math.inf)).all() for each in given):
        raise ValueError(f"{name} must be finite, and 0 or more, not {value!r}")
    return tuple((float(each[0]), float(each[1:].sum())) for each in given)


def _number(name: str, value: Any, most: float) -> float:
    advice = f"{name} must be a number from 0 to {most}, not {value!r}"
    if not isinstance(value, numbers.Real | np.bool_):
        raise TypeError(advice)
    if not 0 <= float(value) <= most:
        raise ValueError(advice)
    return float(value)


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def _dtype(name: str, value: DTypeLike | None) -> str | None:
    if value is None:
        return None
    advice = f"{name} must be an integer or float type, such as 'uint16', not {value!r}"
    try:
        dtype = np.dtype(value)
    except (TypeError, ValueError):
        raise TypeError(advice) from None
    if dtype.kind not in "uif":
        raise TypeError(advice)
    return str(dtype)


_CHECKS: dict[str, Any] = {
    "model": _model,
    "channel_axis": _axis,
    "in_range": _in_range,
    "strength": functools.partial(_number, most=100),
    "denoise": functools.partial(_number, most=1),
    "shadows": functools.partial(_number, most=2),
    "stack_axis": _axis,
    "noise": _noise,
    "preserve_range": _flag,
    "dtype": _dtype,
}
