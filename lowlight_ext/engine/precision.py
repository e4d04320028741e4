"""Keeps torch from rounding float32 to TF32 or bfloat16 in convolutions and matrix products.

Its own switches for that hold for the whole process, so they are only read.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

_PRODUCTS = {Tensor.matmul, Tensor.__matmul__, torch.matmul, torch.einsum, F.linear}
# The switches of products and of convolutions. Apple's devices have none.
_SWITCHES: dict[str, tuple[Any, Any]] = {
    "cpu": (torch.backends.mkldnn.matmul, torch.backends.mkldnn.conv),  # type: ignore[attr-defined]
    "cuda": (torch.backends.cuda.matmul, torch.backends.cudnn.conv),  # type: ignore[attr-defined]
}


def may_round(device: torch.device) -> bool:
    """Return whether work on `device`, with what the CPU does for it, needs `FullPrecision`."""
    # Without cuDNN a convolution is a product, so either switch counts for both.
    return any(_rounds(kind) for kind in {"cpu", device.type})


class FullPrecision(TorchFunctionMode):
    """cuDNN can be told call by call. The rest goes through float64, as our products are small."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func is F.conv2d or func in _PRODUCTS:
            given = *args, *kwargs.values()
            first = next(each for each in given if isinstance(each, Tensor))
            if first.dtype == torch.float32 and _rounds(first.device.type):
                padding_by_name = any(isinstance(each, str) for each in given)
                if func is F.conv2d and not (first.is_cpu or padding_by_name):
                    return _conv2d_without_tf32(*args, **kwargs)
                named = {name: _widened(each) for name, each in kwargs.items()}
                return func(*map(_widened, args), **named).float()
        return func(*args, **kwargs)


def _rounds(kind: str) -> bool:
    return any(each.fp32_precision in ("tf32", "bf16") for each in _SWITCHES.get(kind, ()))


def _widened(value: Any) -> Any:
    return value.double() if isinstance(value, Tensor) else value


def _conv2d_without_tf32(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    pairs = (
        (each, each) if isinstance(each, int) else each for each in (stride, padding, dilation)
    )
    # Private, but all that conv2d does is to call it with the global switches. A search for the
    # fastest algorithm would start again for every shape of tile.
    switches = {"benchmark": False, "deterministic": True, "cudnn_enabled": True}
    return torch.ops.aten._convolution(
        input, weight, bias, *pairs, False, (0, 0), groups, **switches, allow_tf32=False
    )
