"""What stands in for each of the networks' layers on a CPU."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from lowlight_ext.engine import kernels, workspace
from lowlight_ext.networks.layers import Conv, Join, SideBySide
from lowlight_ext.networks.merge import CELL, Differences, WeightedMean


class FrozenConv(nn.Module):
    """All that a `Conv` does, in one pass."""

    def __init__(self, conv: Conv) -> None:
        super().__init__()
        self.outputs, self.downsample, self.upsample = (
            len(conv.weight),
            conv.downsample,
            conv.upsample,
        )
        self._packed = (
            kernels.pack_filters(conv.filters()),
            kernels.pack_bias(conv.bias, self.outputs),
        )
        self._options = conv.slope, conv.zero_padding, conv.downsample, conv.upsample

    def forward(
        self, x: Tensor, residual: Tensor | None = None, out: Tensor | None = None
    ) -> Tensor:
        height, width = (side >> self.downsample << self.upsample for side in x.shape[2:])
        out = workspace.empty((len(x), self.outputs, height, width)) if out is None else out
        added = None if residual is None else kernels.channels_last(residual)
        kernels.call("conv", kernels.channels_last(x), *self._packed, added, out, *self._options)
        return out


class FrozenJoin(nn.Module):
    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        shape = (len(first), first.shape[1] + second.shape[1], *first.shape[2:])
        return torch.cat([first, second], dim=1, out=workspace.empty(shape))


class FrozenSideBySide(nn.Module):
    def forward(self, *pairs: tuple[FrozenConv, Tensor]) -> Tensor:
        widths, like = [conv.outputs for conv, _ in pairs], pairs[0][1]
        joined = workspace.empty((len(like), sum(widths), *like.shape[2:]))
        for (conv, x), part in zip(pairs, joined.split(widths, dim=1), strict=True):
            conv(x, out=part)
        return joined


class NativeDifferences(nn.Module):
    """Training uses it too, as planes need no gradient."""

    def forward(self, planes: Tensor, around: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        (count, depth), (height, width) = around.shape, (side // CELL for side in planes.shape[2:])
        features, trust = (
            workspace.empty((count, n, height, width)) for n in (3 * depth, depth - 1)
        )
        given = planes.contiguous(), around.flatten().tolist(), noise.flatten().contiguous()
        kernels.call("differences", *given, features, trust)
        return features, trust


class FrozenWeightedMean(nn.Module):
    def forward(self, planes: Tensor, around: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        height, width = (side // 2 for side in planes.shape[2:])
        mean, pairs = (
            workspace.empty((len(around), n, height, width)) for n in (4, 2 * weights.shape[1])
        )
        given = planes.contiguous(), around.flatten().tolist(), kernels.channels_last(weights)
        kernels.call("weighted_mean", *given, mean, pairs)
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
        x, outputs = kernels.channels_last(x), len(filters)
        height, width = (side >> conv.downsample for side in x.shape[2:])
        out = workspace.empty((len(x), outputs, height, width))
        packed = kernels.pack_filters(filters), kernels.pack_bias(bias, outputs)
        context.options = conv.slope, conv.zero_padding, conv.downsample
        kernels.call("conv", x, *packed, None, out, *context.options, False)
        context.save_for_backward(x, filters, out)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, filters, out = context.saved_tensors
        outputs, inputs = filters.shape[:2]
        parts, padded = min(torch.get_num_threads(), len(x)), outputs + -outputs % kernels.GROUP
        of_x = workspace.empty(x.shape).zero_() if context.needs_input_grad[0] else None
        of_filters, of_bias = x.new_zeros(parts, 36 * padded * inputs), x.new_zeros(parts, padded)
        given = (
            x,
            out,
            kernels.channels_last(gradient),
            kernels.pack_filters(filters.transpose(0, 1)),
        )
        sums = of_filters.flatten(), of_bias.flatten()
        kernels.call("conv_backward", *given, of_x, *sums, parts, *context.options)
        for part in of_filters[1:]:
            of_filters[0] += part
        return (
            of_x,
            kernels.unpack_gradient(of_filters[0], outputs, inputs),
            of_bias.sum(0)[:outputs] if context.needs_input_grad[2] else None,
            None,
        )


StandIns = dict[type[nn.Module], Callable[[Any], nn.Module]]
FROZEN: StandIns = {
    Conv: FrozenConv,
    Join: lambda _: FrozenJoin(),
    SideBySide: lambda _: FrozenSideBySide(),
    Differences: lambda _: NativeDifferences(),
    WeightedMean: lambda _: FrozenWeightedMean(),
}
LEARNING: StandIns = {Conv: LearningConv, Differences: lambda _: NativeDifferences()}
