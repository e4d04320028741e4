"""Takes pixels to an accelerator and back. Integers of up to 16 bits travel as they are."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lowlight_ext.engine import kernels
from lowlight_ext.engine.pixels import Pixels, is_native
from lowlight_ext.image import ranges
from lowlight_ext.image.ranges import Range
from lowlight_ext.numeric import sent

# torch can do little with uint16, and on some devices nothing, so its bits travel as int16.
_CARRIERS = {"uint8": torch.uint8, "int8": torch.int8, "uint16": torch.int16, "int16": torch.int16}
_WRAP = 2**16


def lent(pixels: NDArray[Any], limits: Sequence[Range], device: torch.device) -> Tensor | Pixels:
    """Return the pixels as they are if native passes read them, and else `normalised`."""
    if kernels.are_faster_on(device):
        return Pixels.of(ranges.fill_gaps(pixels), limits)
    return normalised(pixels, limits, device)


def native_output(
    shape: tuple[int, ...], dtype: np.dtype[Any], limits: Sequence[Range], device: torch.device
) -> Pixels | None:
    """Return empty pixels, if a native pass is to write them."""
    suits = is_native(dtype) and kernels.are_faster_on(device)
    return Pixels.empty(shape, dtype, limits) if suits else None


def normalised(pixels: NDArray[Any], limits: Sequence[Range], device: torch.device) -> Tensor:
    """Return `ranges.normalise` of the pixels, on `device`."""
    if kernels.are_faster_on(device):
        return Pixels.of(ranges.fill_gaps(pixels), limits).values()
    if device.type != "cpu":
        black, span = ranges.black_and_span(limits, pixels.dtype)
        if black.dtype == np.float32:
            return _upload(pixels, device).sub_(_upload(black, device)).div_(_upload(span, device))
    return sent(torch.from_numpy(ranges.normalise(pixels, limits)), device)


def together(values: Tensor | NDArray[Any], *arrays: NDArray[Any]) -> Sequence[Any]:
    """Return all on the accelerator of `values` if float32 holds them, and else as arrays."""
    if not isinstance(values, Tensor):
        return values, *arrays
    if values.is_cpu or not all(np.can_cast(each.dtype, np.float32) for each in arrays):
        return values.cpu().numpy(), *arrays
    return values, *(_upload(each, values.device) for each in arrays)


def cast(values: Tensor | NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return `ranges.cast` of the values, which are rounded before they leave a device."""
    if not isinstance(values, Tensor):
        return ranges.cast(values, dtype)
    if dtype.name not in _CARRIERS:
        return ranges.cast(values.cpu().numpy(), dtype)
    whole = values.nan_to_num(0, 0, 0).round_().clamp_(np.iinfo(dtype).min, np.iinfo(dtype).max)
    if dtype.name == "uint16":
        whole = whole.where(whole < _WRAP // 2, whole - _WRAP)
    return whole.to(_CARRIERS[dtype.name]).cpu().numpy().view(dtype.name).astype(dtype, copy=False)


def comparable(values: Tensor) -> Any:
    """On a CPU, NumPy compares far faster."""
    return values.numpy() if values.is_cpu else values


def count(found: Tensor | NDArray[np.bool_], missing: NDArray[np.bool_] | None) -> Tensor | int:
    """Count where a comparison holds, of the values that are not `missing`. This does not wait."""
    if missing is not None:
        found = found & (
            sent(torch.from_numpy(~missing), found.device)
            if isinstance(found, Tensor)
            else ~missing
        )
    return found.sum() if isinstance(found, Tensor) else int(np.count_nonzero(found))


def _upload(array: NDArray[Any], device: torch.device) -> Tensor:
    """Return a copy in float32."""
    # torch takes no foreign byte order, no negative strides, and nothing that is read-only.
    own = array.astype(array.dtype.name)
    if own.dtype == np.uint16:
        return sent(torch.from_numpy(own.view(np.int16)), device).float().remainder_(_WRAP)
    return sent(torch.from_numpy(own), device).float()
