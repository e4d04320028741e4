"""One native pass from pixels to the photo network's input, and one from its output to pixels."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from lowlight_ext.engine import kernels, workspace
from lowlight_ext.methods.photo.analysis import Exposure
from lowlight_ext.networks import Photo
from lowlight_ext.networks.base import Region
from lowlight_ext.networks.photo import conditioning, residual_weight


class Blocks(NamedTuple):
    """The network's input and output as they are."""

    inputs: Tensor
    residual: Tensor
    core: Region


def infer(network: Photo, pixels: Tensor, core: Region, exposure: Exposure) -> Blocks:
    step, gain = network.alignment, exposure.gain
    height, width = (-(-side // step) * step // 2 for side in pixels.shape[2:])
    inputs = workspace.empty((len(pixels), 14, height, width))
    if pixels.stride(3) != 3:
        pixels = pixels.contiguous(memory_format=torch.channels_last)
    given = conditioning(inputs.new_tensor([[gain]]))[0].tolist()
    kernels.call("photo_input", kernels.channels_last(pixels), inputs, exposure.scale, gain, given)
    return Blocks(inputs, network.network(inputs), core)


def finish(
    blocks: Blocks,
    exposure: Exposure,
    dtype: torch.dtype,
    *,
    denoise: float,
    share: float,
    new_gain: float,
    scale: float,
) -> Tensor:
    rows, columns = blocks.core
    shape = (len(blocks.inputs), 3, rows.stop - rows.start, columns.stop - columns.start)
    pixels, weight = workspace.empty(shape, dtype), residual_weight(exposure.gain)
    tensors = blocks.inputs, blocks.residual, pixels
    weights, gains = (weight * denoise, weight * share), (exposure.gain, new_gain, scale)
    balance = [share * math.log2(exponent) for exponent in exposure.balance]
    kernels.call("photo_output", *tensors, rows.start, columns.start, *weights, *gains, balance)
    return pixels
