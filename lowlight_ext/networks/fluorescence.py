"""A blind denoiser for one channel, with or without neighbouring planes."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lowlight_ext.networks.base import Network, Region, check_option
from lowlight_ext.networks.layers import Chain, Conv, pad_to_multiple
from lowlight_ext.networks.merge import Merge
from lowlight_ext.networks.unet import WIDTHS, UNet


def compress(values: Tensor, knee: float) -> Tensor:
    """Continue along a logarithm beyond ±`knee`."""
    excess = (values.abs() / knee).clamp_min(1).log()
    return values.clamp(-knee, knee) * (1 + excess)


def expand(values: Tensor, knee: float) -> Tensor:
    """Undo `compress`."""
    return values.clamp(-knee, knee) * (values.abs() / knee - 1).clamp(0, 50).exp()


def median_of_neighbours(images: Tensor) -> Tensor:
    """Take the median of three along Y, then along X, which removes lone pixels."""
    mirror = min(images.shape[2:]) > 1
    images = F.pad(images, (1, 1, 1, 1), mode="reflect" if mirror else "replicate")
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


class Fluorescence(Network):
    """The denoiser commutes with any gain and offset, so it needs no calibration."""

    architecture = "fluorescence"
    alignment, halo = UNet.ALIGNMENT, UNet.HALO
    halo_in_stacks = UNet.HALO + Merge.REACH

    def __init__(self, neighbours: int = 0) -> None:
        super().__init__()
        self.config = {"neighbours": check_option("neighbours", neighbours, 0, 8)}
        self.neighbours = neighbours
        self.to_blocks, self.from_blocks = ToBlocks(), FromBlocks()
        self.network = UNet(4, 4, equivariant=True)
        if neighbours:
            self.merge = Merge(neighbours)
            self.borrowed = Conv(4 * neighbours, WIDTHS[0], slope=1, bias=False)
            self.borrowed.start_quiet()
            self.chain = Chain()

    def forward(
        self, planes: Tensor, stack: Stack | None = None, part: Region | None = None
    ) -> Tensor:
        """Denoise N×1×H×W planes, or those that `stack` names, perhaps in an aligned `part`."""
        height, width = planes.shape[2:]
        planes = pad_to_multiple(planes, self.alignment)
        if stack is None:
            blocks = self.to_blocks(planes)
            change = self.network(blocks)
        else:
            blocks, borrowed = self.merge(planes, *stack)
            if part:
                rows, columns = (slice(span.start // 2, span.stop // 2) for span in part)
                blocks, borrowed = blocks[..., rows, columns], borrowed[..., rows, columns]
            change = self.chain(self._change_in_stack, blocks, borrowed)
        return self.from_blocks(blocks, change)[..., :height, :width]

    def _change_in_stack(self, blocks: Tensor, borrowed: Tensor) -> Tensor:
        return self.network(blocks, self.borrowed(borrowed))
