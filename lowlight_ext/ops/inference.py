"""The CPU kernels behind trained networks. They have no gradients, and are not public."""

from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext.ops.native import core
from lowlight_ext.ops.workspace import empty

# Those on which the kernels were measured to beat torch's convolutions.
FASTER_ON = {"avx2", "avx512"}
_GROUP = 16
# The filter transform of Winograd's F(4×4, 3×3), for the points 0, ±1, ±2 and infinity.
_TRANSFORM = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]


class Packed(NamedTuple):
    """A convolution's parameters, in the layout of csrc/cpu/inference.h."""

    filters: NDArray[Any]
    bias: NDArray[Any]
    outputs: int


def serves(x: Tensor) -> bool:
    """Return whether the kernels can take `x`, and gain by it."""
    return x.is_cpu and not x.requires_grad and core.instruction_set() in FASTER_ON


def pack(filters: Tensor, bias: Tensor | None) -> Packed:
    outputs, inputs = filters.shape[:2]
    spare = -outputs % _GROUP
    transform = filters.new_tensor(_TRANSFORM, dtype=torch.float64) / 24
    points = transform @ F.pad(filters.double(), (0, 0, 0, 0, 0, 0, 0, spare)) @ transform.T
    points = points.view(-1, _GROUP, inputs, 36).permute(3, 0, 2, 1)
    bias = filters.new_zeros(outputs) if bias is None else bias
    return Packed(
        points.float().flatten().contiguous().numpy(), F.pad(bias, (0, spare)).numpy(), outputs
    )


def buffer(images: Tensor) -> NDArray[Any]:
    """Return N×C×H×W images as the kernels take them, which copies unless channels are last."""
    if images.stride(1) != 1 and images.shape[1] != 1:
        images = empty(images.shape, images.dtype).copy_(images)
    return images.numpy().transpose(0, 2, 3, 1)


def conv(
    x: Tensor,
    packed: Packed,
    residual: Tensor | None,
    slope: float,
    zero_padding: bool,
    halve: bool,
    twice: bool,
    out: Tensor | None = None,
) -> Tensor:
    """Do what `models.layers.Conv` describes, in one pass."""
    height, width = (side >> halve << twice for side in x.shape[2:])
    out = empty((len(x), packed.outputs, height, width)) if out is None else out
    added = None if residual is None else buffer(residual)
    parameters = packed.filters, packed.bias
    core.conv(buffer(x), *parameters, added, buffer(out), slope, zero_padding, halve, twice)
    return out


def photo_input(pixels: Tensor, step: int, scale: float, gain: float, cues: list[float]) -> Tensor:
    """Return the photo network's input, for RGB pixels padded to a multiple of `step`."""
    height, width = (-(-side // step) * step // 2 for side in pixels.shape[2:])
    blocks = empty((len(pixels), 14, height, width))
    if pixels.stride(3) != 3:
        pixels = pixels.contiguous(memory_format=torch.channels_last)
    core.photo_input(buffer(pixels), buffer(blocks), scale, gain, cues)
    return blocks


def photo_output(
    blocks: Tensor,
    advice: Tensor,
    region: tuple[slice, slice],
    dtype: torch.dtype,
    numbers: tuple[float, ...],
    log2_balance: list[float],
) -> Tensor:
    """Return the finished pixels of `region`. `numbers` are those of PhotoOutput in csrc."""
    rows, columns = region
    pixels = empty((len(blocks), 3, rows.stop - rows.start, columns.stop - columns.start), dtype)
    buffers = buffer(blocks), buffer(advice), buffer(pixels)
    core.photo_output(*buffers, rows.start, columns.start, *numbers, log2_balance)
    return pixels
