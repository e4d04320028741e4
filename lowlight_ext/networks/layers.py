"""The one convolution of which every network is made, and changes of resolution."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lowlight_ext.ops import inference, workspace


class Conv(nn.Module):
    """A 3×3 convolution that keeps the size, then a leaky ReLU, then an optional residual.

    Parameters
    ----------
    slope
        Of the activation below 0: 0 is a ReLU, and 1 no activation at all.
    zero_padding
        Pad with zeros, where the default repeats the border.
    zero_sum
        Make each filter sum to 0, and so blind to an offset of its input.
    halve
        First average the input over 2×2 pixels.
    twice
        Repeat the result over 2×2 pixels, before the residual.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        slope: float = 0.0,
        bias: bool = True,
        zero_padding: bool = False,
        zero_sum: bool = False,
        halve: bool = False,
        twice: bool = False,
    ) -> None:
        super().__init__()
        self.slope, self.zero_padding, self.zero_sum = slope, zero_padding, zero_sum
        self.halve, self.twice = halve, twice
        self.packed: inference.Packed | None = None
        self.weight = nn.Parameter(torch.empty(outputs, inputs, 3, 3))
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None
        # Half of He's variance, as skip connections add to the signal.
        nn.init.normal_(self.weight, std=(9 * inputs) ** -0.5)

    def filters(self) -> Tensor:
        if self.zero_sum:
            return self.weight - self.weight.mean(dim=(1, 2, 3), keepdim=True)
        return self.weight

    def freeze(self) -> None:
        """Give up learning, and use the fused kernel wherever it is faster than torch."""
        self.requires_grad_(False)
        if self.weight.is_cpu:
            self.packed = inference.pack(self.filters(), self.bias)

    def fuses(self, x: Tensor) -> bool:
        return self.packed is not None and inference.serves(x)

    def fused(self, x: Tensor, residual: Tensor | None = None, out: Tensor | None = None) -> Tensor:
        assert self.packed is not None
        options = (self.slope, self.zero_padding, self.halve, self.twice)
        return inference.conv(x, self.packed, residual, *options, out)

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if self.fuses(x):
            return self.fused(x, residual)
        if self.halve:
            x = F.avg_pool2d(x, 2)
        if not self.zero_padding:
            x = F.pad(x, (1, 1, 1, 1), mode="replicate")
        filters = self.filters().to(memory_format=torch.channels_last)
        x = F.conv2d(x, filters, self.bias, padding=int(self.zero_padding))
        if self.slope != 1:
            x = F.leaky_relu_(x, self.slope) if self.slope else x.relu_()
        if self.twice:
            x = F.interpolate(x, scale_factor=2)
        return x if residual is None else x + residual

    def start_quiet(self) -> None:
        """Shrink the initial weights, so that the network starts close to doing nothing."""
        with torch.no_grad():
            self.weight.mul_(0.05)


def join(first: Tensor, second: Tensor) -> Tensor:
    """Concatenate channels."""
    if not torch.is_inference_mode_enabled() or not first.is_cpu:
        return torch.cat([first, second], dim=1)
    shape = (len(first), first.shape[1] + second.shape[1], *first.shape[2:])
    return torch.cat([first, second], dim=1, out=workspace.empty(shape))


def side_by_side(*pairs: tuple[Conv, Tensor]) -> Tensor:
    """Apply each convolution to its input, and concatenate the channels."""
    if not all(conv.fuses(x) for conv, x in pairs):
        return torch.cat([conv(x) for conv, x in pairs], dim=1)
    widths, like = [len(conv.weight) for conv, _ in pairs], pairs[0][1]
    joined = workspace.empty((len(like), sum(widths), *like.shape[2:]))
    for (conv, x), part in zip(pairs, joined.split(widths, dim=1), strict=True):
        conv.fused(x, out=part)
    return joined


def box_blur(images: Tensor) -> Tensor:
    """Average over 3×3 pixels. On few channels this is much faster than pooling."""
    padded = F.pad(images, (1, 1, 1, 1), mode="replicate")
    rows = padded[:, :, :-2] + padded[:, :, 1:-1] + padded[:, :, 2:]
    return (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9


def shrink(images: Tensor, factor: int) -> Tensor:
    """Average over squares. Those cut by the border average what they hold."""
    return F.avg_pool2d(images, factor, ceil_mode=True) if factor > 1 else images


def enlarge(images: Tensor, factor: int, shape: tuple[int, ...]) -> Tensor:
    """Interpolate back onto the grid of `shape`, from which `shrink` came."""
    if factor > 1:
        images = F.interpolate(images, scale_factor=factor, mode="bilinear")
    return images[..., : shape[-2], : shape[-1]]


def pad_to_multiple(images: Tensor, step: int) -> Tensor:
    rows, columns = -images.shape[2] % step, -images.shape[3] % step
    if not rows and not columns:
        return images
    # A mirror keeps the noise independent, where repeating the border would draw streaks.
    fits = rows < images.shape[2] and columns < images.shape[3]
    return F.pad(images, (0, columns, 0, rows), mode="reflect" if fits else "replicate")
