"""Calls the kernels of csrc/cpu/inference.h, and lays out their arguments."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext.engine import workspace
from lowlight_ext.ops.native import core, to_dlpack

# Those on which the kernels were measured to beat torch's convolutions.
FASTER_ON = {"avx2", "avx512"}
GROUP = 16
# The filter transform of Winograd's F(4×4, 3×3), for the points 0, ±1, ±2 and infinity.
_LINE = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]
_SQUARE = torch.kron(*[torch.tensor(_LINE, dtype=torch.float32, device="cpu")] * 2) / 24**2


def are_faster_on(device: torch.device) -> bool:
    return device.type == "cpu" and core.instruction_set() in FASTER_ON


def call(name: str, *arguments: Any) -> None:
    lent = (to_dlpack(each) if isinstance(each, Tensor) else each for each in arguments)
    getattr(core, name)(*lent)


def channels_last(images: Tensor) -> Tensor:
    """Return N×C×H×W images as the kernels take them, which copies unless channels are last."""
    if images.stride(1) == 1 or images.shape[1] == 1:
        return images
    return workspace.empty(images.shape, images.dtype).copy_(images)


def pack_filters(filters: Tensor) -> Tensor:
    grouped = F.pad(filters.flatten(2), (0, 0, 0, 0, 0, -len(filters) % GROUP))
    taps = grouped.unflatten(0, (-1, GROUP)).permute(3, 0, 2, 1).reshape(9, -1)
    return (_SQUARE @ taps).flatten()


def unpack_gradient(packed: Tensor, outputs: int, inputs: int) -> Tensor:
    """Return the gradient of filters, from that of their packed form."""
    taps = (_SQUARE.T @ packed.view(len(_SQUARE), -1)).view(9, -1, inputs, GROUP)
    return taps.permute(1, 3, 2, 0).reshape(-1, inputs, 3, 3)[:outputs]


def pack_bias(bias: Tensor | None, outputs: int) -> Tensor:
    zeros = torch.zeros(outputs, dtype=torch.float32, device="cpu")
    return F.pad(zeros if bias is None else bias, (0, -outputs % GROUP))
