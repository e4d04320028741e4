"""What stands in for each of the networks' layers on a CPU."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lowlight_ext.engine import calls, workspace
from lowlight_ext.engine import filters as packing
from lowlight_ext.engine.pixels import Pixels
from lowlight_ext.engine.program import Convolution, Program, Value, lend_floats
from lowlight_ext.engine.tracing import Traced
from lowlight_ext.networks import photo_denoiser
from lowlight_ext.networks.estimator import FEATURES, Features, Filters
from lowlight_ext.networks.fluorescence import AGREEMENT, INPUTS, FromBlocks, Hints, Mean, ToBlocks
from lowlight_ext.networks.layers import Chain, Conv
from lowlight_ext.networks.merge import CELL, Differences, WeightedMean
from lowlight_ext.networks.photo_denoiser import ColourHints, Planes, ToPlanes
from lowlight_ext.networks.unet import UNet
from lowlight_ext.noise.bound import ACTED, LARGEST, Bound, Limits
from lowlight_ext.noise.spectrum import STEP
from lowlight_ext.ops.native import to_dlpack

# The shape of the bound's scratch memory, as csrc/cpu/inference.h has it.
_BOUND_RUNS, _BOUND_SLACK = 36, 18


class FrozenChain(nn.Module):
    """Records each function the first time that it is given."""

    def __init__(self) -> None:
        super().__init__()
        self._programs: dict[tuple[Callable[..., Any], int, int], Program] = {}

    def forward(self, function: Callable[..., Any], *inputs: Any, overwritten: int = 0) -> Any:
        if isinstance(inputs[0], Value):  # It is a part of a longer chain.
            return function(*inputs)
        key = function, len(inputs), packing.side_for(*inputs[0].shape[2:])
        if key not in self._programs:
            self._programs[key] = Program(*key)
        return self._programs[key](inputs, overwritten)


class FrozenConv(nn.Module):
    """All that a `Conv` does: as a layer of a chain, or else as a chain of its own."""

    def __init__(self, conv: Conv) -> None:
        super().__init__()
        self._settings = functools.cache(
            lambda side: _settings(conv, conv.filters(), conv.bias, side)
        )
        self.chain = FrozenChain()

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Any:
        return self.chain(self._record, x, *([] if residual is None else [residual]))

    def _record(self, x: Value, residual: Value | None = None) -> Value:
        return x.convolve(self._settings(x.program.side), residual)


def _settings(conv: Conv, filters: Tensor, bias: Tensor | None, side: int) -> Convolution:
    outputs, options = len(conv.weight), (conv.zero_padding, conv.downsample, conv.upsample)
    lent = to_dlpack(packing.pack(filters, side)), to_dlpack(packing.pack_bias(bias, outputs))
    return Convolution(*lent, side, outputs, conv.slope, *options)


class FrozenToBlocks(nn.Module):
    def forward(self, planes: Tensor) -> Tensor:
        blocks = workspace.empty((len(planes), 4, planes.shape[2] // 2, planes.shape[3] // 2))
        calls.call("to_blocks", planes.contiguous(), blocks)
        return blocks


class FrozenFromBlocks(nn.Module):
    def forward(self, blocks: Tensor, change: Tensor) -> Tensor:
        planes = workspace.empty((len(blocks), 1, 2 * blocks.shape[2], 2 * blocks.shape[3]))
        calls.call("from_blocks", blocks, change, planes)
        return planes


class FrozenHints(nn.Module):
    def forward(
        self, blocks: Tensor, noise: Tensor, left: Tensor | None, mean: Mean | None
    ) -> Tensor:
        inputs = workspace.empty((len(blocks), INPUTS, *blocks.shape[2:]))
        cells = (x if x is None else x.contiguous() for x in (left, *(mean or [None] * 3)))
        calls.call("hints", blocks, noise.flatten().contiguous(), *cells, AGREEMENT, inputs)
        return inputs


class NativeColourHints(nn.Module):
    def forward(
        self, images: Tensor | Pixels, noise: Tensor, scale: float
    ) -> tuple[Tensor, Tensor]:
        sides = [-(-side // UNet.ALIGNMENT) * UNet.ALIGNMENT // 2 for side in images.shape[2:]]
        inputs, of_blocks = (
            workspace.empty((len(images), n, *sides)) for n in (photo_denoiser.INPUTS, 3)
        )
        given = Pixels.of_values(images).lent, noise.flatten().contiguous()
        calls.call("colour_hints", *given, inputs, of_blocks, scale, photo_denoiser.CLIPPING)
        return inputs, of_blocks


class NativeToPlanes(nn.Module):
    def forward(self, changes: Tensor, of_blocks: Tensor) -> Planes:
        count, _, height, width = changes.shape
        planes = Planes(*(workspace.empty((3 * count, 1, 2 * height, 2 * width)) for _ in range(2)))
        calls.call("colour_planes", changes, of_blocks, *planes)
        return planes


class NativeBound(nn.Module):
    def forward(self, noisy: Tensor, denoised: Tensor, limits: Limits) -> tuple[Tensor, Tensor]:
        count, (down, across) = len(noisy), (-(-side // STEP) + 1 for side in noisy.shape[2:])
        report = workspace.empty((count, 3, down, across))
        scratch = workspace.empty((count, 1, (down + 2) * _BOUND_RUNS, across + _BOUND_SLACK))
        numbers = (np.asarray(each).tolist() for each in limits)
        calls.call("bound", noisy, denoised, report, scratch, *numbers, LARGEST, ACTED)
        return denoised, report


class NativeFeatures(nn.Module):
    def forward(
        self, patches: Tensor, filters: Filters, least_unit: float
    ) -> tuple[Tensor, Tensor]:
        given = patches.contiguous()[:, None], *(each.flatten() for each in filters), least_unit
        shape = len(patches), FEATURES + 1
        if isinstance(patches, Traced):
            out = patches.step("patch_features", given, shape[:1], shape)
        else:
            calls.call("patch_features", *given, (out := patches.new_empty(shape))[..., None, None])
        return out[:, :-1], out[:, -1:]


class NativeDifferences(nn.Module):
    """Training uses it too, as planes need no gradient."""

    def forward(self, planes: Tensor, around: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        (count, depth), (height, width) = around.shape, (side // CELL for side in planes.shape[2:])
        features, trust = (
            workspace.empty((count, n, height, width)) for n in (3 * depth, depth - 1)
        )
        given = planes.contiguous(), around.flatten().tolist(), noise.flatten().contiguous()
        calls.call("differences", *given, features, trust)
        return features, trust


class FrozenWeightedMean(nn.Module):
    def forward(self, planes: Tensor, around: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        height, width = (side // 2 for side in planes.shape[2:])
        mean, pairs = (
            workspace.empty((len(around), n, height, width)) for n in (4, 2 * weights.shape[1])
        )
        given = planes.contiguous(), around.flatten().tolist(), calls.channels_last(weights)
        calls.call("weighted_mean", *given, mean, pairs)
        return mean, pairs


class LearningConv(Conv):
    """Shares the parameters of a `Conv`, under the same names."""

    def __init__(self, conv: Conv) -> None:
        vars(self).update(vars(conv))

    def convolve(self, x: Tensor) -> Tensor:
        if torch.is_autocast_enabled("cpu") or x.dtype != torch.float32:
            return super().convolve(x)
        return _Convolution.apply(x, self.filters(), self.bias, self)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, x: Tensor, filters: Tensor, bias: Tensor | None, conv: Conv
    ) -> Tensor:
        x, side = calls.channels_last(x), packing.LEARNING_SIDE
        settings = _settings(conv, filters, bias, side)._replace(upsample=False)
        out: Tensor = Program(lambda value: value.convolve(settings, None), 1, side)([x])
        context.options = conv.slope, conv.zero_padding, conv.downsample
        context.save_for_backward(x, filters, out)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, filters, out = context.saved_tensors
        outputs, inputs = filters.shape[:2]
        parts, padded = min(torch.get_num_threads(), len(x)), outputs + -outputs % packing.GROUP
        of_x = workspace.empty(x.shape).zero_() if context.needs_input_grad[0] else None
        of_filters = x.new_zeros(parts, packing.packed_size(outputs, inputs, packing.LEARNING_SIDE))
        of_bias = x.new_zeros(parts, padded)
        given = (
            x,
            out,
            calls.channels_last(gradient),
            packing.pack(filters.transpose(0, 1), packing.LEARNING_SIDE),
        )
        sums = of_filters.flatten(), of_bias.flatten()
        calls.call("conv_backward", *given, of_x, *sums, parts, *context.options, lend_floats)
        for part in of_filters[1:]:
            of_filters[0] += part
        return (
            of_x,
            packing.unpack_gradient(of_filters[0], outputs, inputs),
            of_bias.sum(0)[:outputs] if context.needs_input_grad[2] else None,
            None,
        )


StandIns = dict[type[nn.Module], Callable[[Any], nn.Module]]
FROZEN: StandIns = {
    Conv: FrozenConv,
    ToBlocks: lambda _: FrozenToBlocks(),
    FromBlocks: lambda _: FrozenFromBlocks(),
    Hints: lambda _: FrozenHints(),
    ColourHints: lambda _: NativeColourHints(),
    ToPlanes: lambda _: NativeToPlanes(),
    Bound: lambda _: NativeBound(),
    Features: lambda _: NativeFeatures(),
    Chain: lambda _: FrozenChain(),
    Differences: lambda _: NativeDifferences(),
    WeightedMean: lambda _: FrozenWeightedMean(),
}
LEARNING: StandIns = {Conv: LearningConv, Differences: lambda _: NativeDifferences()}
