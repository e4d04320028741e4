"""A denoiser for the three opponent planes of a photo, which is told the noise of each."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lowlight_ext.networks.layers import pad_to_multiple
from lowlight_ext.networks.light import light_slope, to_light, to_opponents
from lowlight_ext.networks.unet import UNet

SAMPLES, INPUTS = 12, 19  # The channels of a 2×2 block, alone and with its hints.
CLIPPING = 3  # So many deviations above black, no noise is cut off.


def spreads(colours: Tensor) -> tuple[Tensor, Tensor]:
    """Return the variances that read noise and shot noise of 1 leave in N×3×H×W colours."""
    flatness = light_slope(colours) ** -2
    return flatness.mean(1, keepdim=True), (to_light(colours) * flatness).mean(1, keepdim=True)


def variances(colours: Tensor, noise: Tensor) -> Tensor:
    """Return those of the three planes. `noise` is as `PhotoNoise.told` gives it."""
    (even, floor, gain), (read, shot) = noise[..., :3, None, None].unbind(2), spreads(colours)
    return even + floor * read + gain * shot


class ColourHints(nn.Module):
    def forward(self, images: Tensor, noise: Tensor, scale: Any) -> tuple[Tensor, Tensor]:
        """Return the denoiser's input for RGB or grey pixels, and each block's `variances`.

        After its samples, a block has the deviation of its brightness and of its colour, each at
        three scales, and how much of that black cuts off.
        """
        images = pad_to_multiple((images * scale).clamp(0, 1), UNet.ALIGNMENT).expand(-1, 3, -1, -1)
        means = F.avg_pool2d(images.detach(), 2)  # The root below has no slope at 0.
        of_blocks = variances(means, noise)
        deviations = of_blocks.sqrt()
        bright, first, second = (deviations[:, :, None] * noise[..., 3:, None, None]).unbind(1)
        darkest = means.amin(1, keepdim=True)
        cut_off = (deviations.mean(1, keepdim=True) - darkest / CLIPPING).relu()
        parts = F.pixel_unshuffle(to_opponents(images), 2), bright, (first + second) / 2, cut_off
        inputs = torch.cat(parts, dim=1).contiguous(memory_format=torch.channels_last)
        return inputs, of_blocks


class Planes(NamedTuple):
    """3N×1×H×W, first the brightness of all images. They suit the bound as noisy and denoised."""

    variances: Tensor
    changed: Tensor
    """The variances plus the denoiser's changes."""


class ToPlanes(nn.Module):
    def forward(self, changes: Tensor, of_blocks: Tensor) -> Planes:
        both = F.interpolate(of_blocks, scale_factor=2), F.pixel_shuffle(changes, 2)
        expected, changes = (each.transpose(0, 1).flatten(0, 1)[:, None] for each in both)
        return Planes(expected, expected + changes)


class PhotoDenoiser(nn.Module):
    """It commutes with any gain, so it does not matter how far the photo will be lifted."""

    def __init__(self) -> None:
        super().__init__()
        self.hints, self.network = ColourHints(), UNet(INPUTS, SAMPLES, equivariant=True)
        self.to_planes = ToPlanes()

    def forward(self, images: Tensor, noise: Tensor) -> Tensor:
        """Return the change of each opponent plane, for N×3×H×W pixels from 0 to 1."""
        changes = F.pixel_shuffle(self.network(self.hints(images, noise, 1)[0]), 2)
        return changes[..., : images.shape[2], : images.shape[3]]

    def planes(self, images: Any, noise: Tensor, scale: Any) -> Planes:
        """Do the same for pixels times `scale`. On the engine they may be `Pixels`."""
        inputs, of_blocks = self.hints(images, noise, scale)
        return self.to_planes(self.network(inputs), of_blocks)
