"""Checks the arguments of each op, for the fused version and the reference alike."""

import math
from numbers import Real
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

SSIM_WINDOW = 11
# Where some pixels start in their frame, and its size: top, left, height and width.
Place = tuple[float, float, float, float]
Reduction = Literal["mean", "sum", "none"]
_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def power_map(x: Tensor, eta: Tensor | float, eps: float) -> tuple[Tensor, Tensor, float]:
    _check_images("x", x)
    if not isinstance(eta, Tensor):
        eta = x.new_full((), _as_float("eta", eta))
    x, eta = _matched(x, "eta", eta)
    axes = range(-eta.ndim, 0)
    if eta.ndim > 4 or any(eta.shape[i] != 1 and eta.shape[i] != x.shape[i] for i in axes):
        raise ValueError(f"eta of shape {_shape(eta)} does not broadcast to x of shape {_shape(x)}")
    return x, eta, _number("eps", eps, zero_allowed=True)


def polynomial(x: Tensor, coeffs: Tensor) -> tuple[Tensor, Tensor]:
    _check_images("x", x)
    x, coeffs = _matched(x, "coeffs", coeffs)
    batched, channels = _batched(coeffs), x.shape[1]
    degree = batched.shape[1] // channels if batched.ndim == 4 and channels else 1
    if degree < 1 or not _spans(batched, x, (0, 2, 3)) or batched.shape[1] != degree * channels:
        raise ValueError(
            f"coeffs of shape {_shape(coeffs)} do not fit x of shape {_shape(x)}: they must be "
            "N×(n·C)×H×W for a degree n of 1 or more, or have 1 in place of N, H or W"
        )
    return x, batched


def log_gradient_loss(x: Tensor, delta: float, eps: float) -> tuple[Tensor, float, float]:
    _check_images("x", x)
    return _for_a_loss(x), _number("delta", delta), _number("eps", eps, zero_allowed=True)


def ssim(
    x: Tensor, y: Tensor, data_range: float, reduction: Reduction
) -> tuple[Tensor, Tensor, float]:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    _check_images("x", x)
    x, y = _matched(x, "y", y)
    if x.shape != y.shape:
        raise ValueError(f"x has shape {_shape(x)} but y has shape {_shape(y)}")
    if x.shape[2] < SSIM_WINDOW or x.shape[3] < SSIM_WINDOW:
        raise ValueError(f"ssim needs at least 11×11 pixels, but x has shape {_shape(x)}")
    return _for_a_loss(x), _for_a_loss(y), _number("data_range", data_range)


def tone_grid(x: Tensor, grid: Tensor, place: Place | None) -> tuple[Tensor, Tensor, Place]:
    _check_images("x", x)
    x, grid = _matched(x, "grid", grid)
    if x.shape[1] != 3:
        raise ValueError(f"x must have three colours, but has shape {_shape(x)}")
    given, grid = grid, _batched(grid)
    if not _spans(grid, x, (0,)) or grid.shape[1] % 2 or 0 in grid.shape[1:]:
        raise ValueError(
            f"grid of shape {_shape(given)} does not fit x of shape {_shape(x)}: it must be "
            "N×(2·depth)×rows×columns with at least one node, or have 1 in place of N"
        )
    if place is None:
        # float() would fix the sizes in an exported graph.
        return x, grid, (0.0, 0.0, x.shape[2], x.shape[3])
    if len(place) != 4 or not (math.isfinite(place[0]) and math.isfinite(place[1])):
        raise ValueError(f"place must be a finite top, left, height and width, not {place}")
    height, width = (_number("place's height and width", side) for side in place[2:])
    return x, grid, (float(place[0]), float(place[1]), height, width)


def _shape(tensor: Tensor) -> tuple[int, ...]:
    return tuple(tensor.shape)


def _check_tensor(name: str, tensor: Tensor) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    if tensor.dtype not in _DTYPES:
        raise TypeError(f"{name} must be float16, bfloat16, float32 or float64, not {tensor.dtype}")


def _check_images(name: str, tensor: Tensor) -> None:
    _check_tensor(name, tensor)
    if tensor.ndim != 4:
        raise ValueError(f"{name} must be N×C×H×W, but has shape {_shape(tensor)}")


def _matched(x: Tensor, name: str, other: Tensor) -> tuple[Tensor, Tensor]:
    _check_tensor(name, other)
    if other.device != x.device:
        raise ValueError(f"x is on {x.device} but {name} is on {other.device}")
    if other.dtype == x.dtype:
        return x, other
    if not _is_autocast(x):
        raise TypeError(f"x is {x.dtype} but {name} is {other.dtype}; cast one, or use autocast")
    # Autocast never narrows float64.
    dtype = torch.float64 if torch.float64 in (x.dtype, other.dtype) else torch.float32
    return x.to(dtype), other.to(dtype)


def _is_autocast(x: Tensor) -> bool:
    return not x.is_meta and torch.is_autocast_enabled(x.device.type)


def _for_a_loss(x: Tensor) -> Tensor:
    """Autocast runs torch's own losses in float32 too."""
    return x.float() if x.dtype != torch.float64 and _is_autocast(x) else x


def _batched(parameters: Tensor) -> Tensor:
    return parameters[None] if parameters.ndim == 3 else parameters


def _spans(parameters: Tensor, x: Tensor, axes: tuple[int, ...]) -> bool:
    """Return whether they have four axes, of which these broadcast to those of `x`."""
    return parameters.ndim == 4 and all(
        parameters.shape[axis] == x.shape[axis] or parameters.shape[axis] == 1 for axis in axes
    )


def _as_float(name: str, value: Any) -> float:
    # torch.compile sees a NumPy scalar as an array with no axes.
    if isinstance(value, Real) or (isinstance(value, np.ndarray) and value.ndim == 0):
        return float(value)
    raise TypeError(f"{name} must be a tensor or a number, not {type(value).__name__}")


def _number(name: str, value: float, *, zero_allowed: bool = False) -> float:
    if not (0 < value < math.inf or (zero_allowed and value == 0)):
        lowest = "0 or more" if zero_allowed else "above 0"
        raise ValueError(f"{name} must be finite and {lowest}, not {value}")
    return float(value)
