"""The one convolution of which every network is made, and changes of resolution."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Conv(nn.Module):
    """A 3×3 convolution that keeps the size, then a leaky ReLU, then an optional residual.

    Parameters
    ----------
    slope
        Of the activation below 0: 0 is a ReLU, and 1 no activation at all.
    zero_padding
        Pad with zeros, where the default repeats the border.
    zero_sum
        So many of the first inputs are 2×2 blocks of planes. Each filter sums to 0 over each plane,
        and so is blind to its offset.
    downsample
        First average the input over 2×2 pixels.
    upsample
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
        zero_sum: int = 0,
        downsample: bool = False,
        upsample: bool = False,
    ) -> None:
        super().__init__()
        self.slope, self.zero_padding, self.zero_sum = slope, zero_padding, zero_sum
        self.downsample, self.upsample = downsample, upsample
        self.weight = nn.Parameter(torch.empty(outputs, inputs, 3, 3))
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None
        # Half of He's variance, as skip connections add to the signal.
        nn.init.normal_(self.weight, std=(9 * inputs) ** -0.5)

    def filters(self) -> Tensor:
        if not self.zero_sum:
            return self.weight
        first, rest = self.weight[:, : self.zero_sum], self.weight[:, self.zero_sum :]
        planes = (each - each.mean((1, 2, 3), keepdim=True) for each in first.split(4, dim=1))
        return torch.cat([*planes, rest], dim=1)

    def convolve(self, x: Tensor) -> Tensor:
        """Do all but the upsampling and the residual."""
        if self.downsample:
            x = F.avg_pool2d(x, 2)
        if not self.zero_padding:
            x = F.pad(x, (1, 1, 1, 1), mode="replicate")
        filters = self.filters().to(memory_format=torch.channels_last)
        x = F.conv2d(x, filters, self.bias, padding=int(self.zero_padding))
        if self.slope == 1:
            return x
        return F.leaky_relu_(x, self.slope) if self.slope else x.relu_()

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        x = self.convolve(x)
        if self.upsample:
            x = F.interpolate(x, scale_factor=2)
        return x if residual is None else x + residual

    def start_quiet(self) -> None:
        """Shrink the initial weights, so that the network starts close to doing nothing."""
        with torch.no_grad():
            self.weight.mul_(0.05)


class Chain(nn.Module):
    """Calls a method that an engine may record once, and then run as a whole, band by band.

    The method may apply `Conv`s, join two inputs of one with ``torch.cat``, scale a change by a
    gate with ``addcmul``, and take the means of rows. Its first results may be written over as
    many inputs as are `overwritten`, if those are read by nothing but one ``addcmul``.
    """

    def forward(self, method: Callable[..., Any], *inputs: Tensor, overwritten: int = 0) -> Any:
        return method(*inputs)


def box_blur(images: Tensor) -> Tensor:
    """Average over 3×3 pixels. On few channels this is much faster than pooling."""
    padded = F.pad(images, (1, 1, 1, 1), mode="replicate")
    rows = padded[:, :, :-2] + padded[:, :, 1:-1] + padded[:, :, 2:]
    return (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9


def shrink(images: Tensor, factor: int) -> Tensor:
    """Average over squares. Those cut by the border average what they hold."""
    if factor == 1:
        return images
    return F.avg_pool2d(images, factor, ceil_mode=True, count_include_pad=False)


def enlarge(images: Tensor, factor: int, shape: tuple[int, ...]) -> Tensor:
    """Interpolate back onto the grid of `shape`, from which `shrink` came."""
    if factor > 1:
        images = F.interpolate(images, scale_factor=factor, mode="bilinear")
    return cut(images, shape)


def cut(images: Tensor, shape: Sequence[int]) -> Tensor:
    """Keep the first rows and columns. A trace sees that there are just so many."""
    return (
        F.pad(images, (0, shape[-1] - images.shape[-1], 0, shape[-2] - images.shape[-2]))
        if torch.compiler.is_compiling()
        else images[..., : shape[-2], : shape[-1]]
    )


def in_order(rows: Tensor) -> Tensor:
    """Sort what needs no gradient, along the last axis. On a CPU, NumPy is ten times as fast."""
    if rows.is_cpu and not torch.compiler.is_compiling():
        return torch.from_numpy(np.sort(rows.numpy()))
    return rows.sort().values


def dct_matrix(side: int) -> Tensor:
    """Return the orthonormal cosines of so many samples, one in each row."""
    steps = torch.arange(side, dtype=torch.float64, device="cpu")
    cosines = (torch.pi / side * steps[:, None] * (steps + 0.5)).cos()
    return F.normalize(cosines, dim=1).float()


def rounded_up(size: int, step: int) -> int:
    return (size + step - 1) // step * step


def mirrored(places: Tensor, size: int) -> Tensor:
    """Return where places along an axis lie, if it goes on in mirrors."""
    last = places.new_zeros(()) + size - 1  # ONNX takes no remainder by a plain size.
    period = (2 * last).clamp_min(1)
    places = places.abs() % period
    return places.minimum(period - places)


def pad_with_mirror(images: Tensor, left: int, right: int, top: int, bottom: int) -> Tensor:
    """A mirror keeps the noise independent, where repeating the border would draw streaks."""
    height, width = images.shape[-2:]
    if torch.compiler.is_compiling():  # A trace has to serve any size.
        for axis, first, stop in ((-2, -top, height + bottom), (-1, -left, width + right)):
            places = torch.arange(first, stop, device=images.device)
            images = images.index_select(axis, mirrored(places, images.shape[axis]))
        return images
    fits = max(top, bottom) < height and max(left, right) < width
    return F.pad(images, (left, right, top, bottom), mode="reflect" if fits else "replicate")


def pad_to_multiple(images: Tensor, step: int) -> Tensor:
    rows, columns = (rounded_up(side, step) - side for side in images.shape[2:])
    if not torch.compiler.is_compiling() and not rows and not columns:
        return images
    return pad_with_mirror(images, 0, columns, 0, rows)
