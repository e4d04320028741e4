"""A denoiser for one channel that is told its noise, and draws on other planes along Z and time."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lowlight_ext.networks.base import Network, Region, check_option, grown
from lowlight_ext.networks.layers import (
    Chain,
    Conv,
    box_blur,
    cut,
    pad_to_multiple,
    pad_with_mirror,
    shrink,
)
from lowlight_ext.networks.merge import CELL, Merge
from lowlight_ext.networks.unet import WIDTHS, UNet

MEAN_CELL = 8  # The side of the squares of pixels for which the frames of a mean are counted.
_MOST_UNREST = 100  # Beyond it, each frame shows the change by itself.
BLOCK, INPUTS = 4, 14  # The channels of a 2×2 block, alone and with its hints.
_EARLIER_INPUTS = BLOCK, 13, INPUTS


class Agreement(NamedTuple):
    """Mean squares of a frame's difference from its mean, over 3×3 cells, against the noise's."""

    fine: float
    """Of pixels: what noise alone stays under."""
    slow: float
    """The same for the means of cells."""
    half: float
    """So much more halves the trust."""
    copy: float
    """Frames that differ by less are copies, whose mean has no less noise."""
    calm: float
    restless: float
    """Between these two of `Mean.unrest` the trust falls to 0, as the mean is only a smear."""


AGREEMENT = Agreement(fine=1.6, slow=2.5 / CELL**2, half=0.4, copy=1e-3, calm=0.3, restless=0.6)


def compress(values: Tensor, knee: float) -> Tensor:
    """Continue along a logarithm beyond ±`knee`."""
    excess = (values.abs() / knee).clamp_min(1).log()
    return values.clamp(-knee, knee) * (1 + excess)


def expand(values: Tensor, knee: float) -> Tensor:
    """Undo `compress`."""
    return values.clamp(-knee, knee) * (values.abs() / knee - 1).clamp(0, 50).exp()


def median_of_neighbours(images: Tensor) -> Tensor:
    """Take the median of three along Y, then along X, which removes lone pixels."""
    images = pad_with_mirror(images, 1, 1, 1, 1)
    for axis in (2, 3):
        a, b, c = (images.narrow(axis, start, images.shape[axis] - 2) for start in range(3))
        images = c.clamp(a.minimum(b), a.maximum(b))
    return images


class ToBlocks(nn.Module):
    """Moves the 2×2 blocks of planes into channels."""

    def forward(self, planes: Tensor) -> Tensor:
        return F.pixel_unshuffle(planes, 2).contiguous(memory_format=torch.channels_last)


class FromBlocks(nn.Module):
    def forward(self, blocks: Tensor, change: Tensor) -> Tensor:
        return F.pixel_shuffle(blocks + change, 2)


class Stack(NamedTuple):
    """Has a row for each plane that is to be denoised."""

    around: Tensor
    """The numbers of the plane and of its neighbours on both sides, in order."""
    noise: Tensor
    """Its variance at 0 and below, and by how much that grows with the value."""
    present: Tensor | None = None
    """For all planes, the share of each cell of `Merge` that is data, and not a gap."""
    once: bool = False
    """Whether a plane that mirroring repeats counts only once."""


class Mean(NamedTuple):
    """Of many frames, for each plane that is to be denoised. The plane itself is among them."""

    values: Tensor
    share: Tensor
    """Of one frame's variance that is left in each of its cells."""
    unrest: Tensor
    """`unrest_of` each of its cells. One frame is too noisy to show that a dim scene moves."""


def unrest_of(variances: Tensor) -> Tensor:
    """Take those of cells' means along time, over what noise gives. A still scene gets about 0."""
    return box_blur((variances.clamp(0, _MOST_UNREST) / 2 + 0.5).log() / 2)


class Hints(nn.Module):
    """Adds to each block what the denoiser is told, in the pixels' units.

    That is how the `mean` differs from it, the noise's deviation times each of the four factors of
    its spectrum, by how much the mean has less, and the deviation times the mean's unrest. `left`
    is the share of the variance that neighbouring planes have left in each of their cells.
    """

    def forward(
        self, blocks: Tensor, noise: Tensor, left: Tensor | None, mean: Mean | None
    ) -> Tensor:
        floor, gain, factors = noise[..., None, None].split([1, 1, 4], dim=1)
        deviation = (floor + gain * blocks.detach().mean(1, keepdim=True).relu()).sqrt()
        own = deviation if left is None else deviation * _spread(left.sqrt(), CELL)
        difference, told = torch.zeros_like(blocks), torch.zeros_like(blocks[:, :2])
        if mean is not None:
            difference = F.pixel_unshuffle(mean.values, 2) - blocks
            trust, fresh = _trust(blocks.detach(), difference.detach(), floor, gain, factors[:, :1])
            share, unrest = (F.interpolate(each, scale_factor=2) for each in mean[1:])
            rest = (AGREEMENT.restless - unrest) / (AGREEMENT.restless - AGREEMENT.calm)
            trust = trust * rest.clamp(0, 1)
            saved = 1 - (1 - trust * (2 - trust) * fresh * (1 - share)).sqrt()
            difference = difference * _spread(trust, CELL)
            told = deviation * _spread(torch.cat([saved, trust * fresh * unrest], dim=1), CELL)
        inputs = torch.cat([blocks, difference, own * factors, told], dim=1)
        return inputs.contiguous(memory_format=torch.channels_last)


def _trust(
    blocks: Tensor, difference: Tensor, floor: Tensor, gain: Tensor, coarse: Tensor
) -> tuple[Tensor, Tensor]:
    """Return how far each cell may draw on the mean, and whether its frames are more than copies.

    Where the mean differs by more than the noise, the frame stands alone. So whatever the network
    does, it never sees much of what happened in other frames.
    """
    level, shift, squares = (
        shrink(each.mean(1, keepdim=True), CELL // 2)
        for each in (blocks, difference, difference**2)
    )
    variance = box_blur(floor + gain * (level + shift.relu()).relu()) + 1e-20
    fine, slow = box_blur(squares) / variance, box_blur(shift**2) / (variance * coarse**2 + 1e-20)
    change = (fine - AGREEMENT.fine).maximum(slow - AGREEMENT.slow).clamp(0, 1e6)
    return 1 / (1 + (change / AGREEMENT.half) ** 2), (fine / AGREEMENT.copy).clamp_max(1)


def _spread(cells: Tensor, side: int) -> Tensor:
    """Repeat each cell over its blocks."""
    return F.interpolate(cells, scale_factor=side // 2)


class Fluorescence(Network):
    """The denoiser commutes with any gain, so it needs no calibration."""

    architecture = "fluorescence"
    alignment, halo = UNet.ALIGNMENT, UNet.HALO
    halo_in_stacks = UNet.HALO + Merge.REACH

    def __init__(self, neighbours: int = 0) -> None:
        super().__init__()
        self.config = {"neighbours": check_option("neighbours", neighbours, 0, 8)}
        self.neighbours, self.is_blind = neighbours, False
        self.to_blocks, self.hints, self.from_blocks = ToBlocks(), Hints(), FromBlocks()
        self.network = UNet(INPUTS, BLOCK, equivariant=True)
        if neighbours:
            self.merge = Merge(neighbours)
            self.borrowed = Conv(BLOCK * neighbours, WIDTHS[0], slope=1, bias=False)
            self.borrowed.start_quiet()
            self.chain = Chain()

    def migrated(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Weights from before there was a hint ignore it."""
        first, shape = weights.get("network.first.weight"), self.network.first.weight.shape
        if first is None or first.shape not in [(shape[0], n, 3, 3) for n in _EARLIER_INPUTS]:
            return weights
        self.is_blind, self.has_new_inputs = not first[:, BLOCK:].any(), first.shape != shape
        return weights | {"network.first.weight": grown(first, shape)}

    def forward(
        self,
        planes: Tensor,
        noise: Tensor,
        stack: Stack | None = None,
        mean: Mean | None = None,
        part: Region | None = None,
    ) -> Tensor:
        """Denoise N×1×H×W planes, or those that `stack` names, perhaps in an aligned `part`.

        `noise` has a row of `NoiseModel.told` for each result. The `mean` is that of the `part`.
        """
        height, width = planes.shape[2:]
        planes = pad_to_multiple(planes, self.alignment)
        if mean is not None:
            mean = mean._replace(values=pad_to_multiple(mean.values, self.alignment))
            if self.has_new_inputs:  # Such weights have always had their means in full.
                mean = mean._replace(unrest=torch.zeros_like(mean.unrest))
        if stack is None:
            blocks = self.to_blocks(planes)
            change = self.network(self.hints(blocks, noise, None, mean))
        else:
            blocks, borrowed, left = self.merge(planes, *stack)
            if part:
                blocks, borrowed = (_within(each, part, 2) for each in (blocks, borrowed))
                left = _within(left, part, CELL)
            inputs = self.hints(blocks, noise, left, mean)
            change = self.chain(self._change_in_stack, inputs, borrowed)
        return cut(self.from_blocks(blocks, change), (height, width))

    def _change_in_stack(self, inputs: Tensor, borrowed: Tensor) -> Tensor:
        return self.network(inputs, self.borrowed(borrowed))


def _within(cells: Tensor, part: Region, side: int) -> Tensor:
    rows, columns = (slice(span.start // side, span.stop // side) for span in part)
    return cells[..., rows, columns]
