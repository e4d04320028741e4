"""One exposure and colour balance for a photo, and a local network for its noise and tones."""

from typing import TypeVar

import torch
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext.networks.balance import Balance
from lowlight_ext.networks.base import Network, crop
from lowlight_ext.networks.layers import pad_to_multiple
from lowlight_ext.networks.meter import Meter
from lowlight_ext.networks.unet import UNet

Gain = TypeVar("Gain", Tensor, float)


class Photo(Network):
    architecture = "photo"
    alignment, halo = UNet.ALIGNMENT, UNet.HALO

    def __init__(self) -> None:
        super().__init__()
        self.config = {}
        # In: a 2×2 block and two functions of the gain. Out: its changes and three log exponents.
        self.network = UNet(14, 15, equivariant=False)
        self.meter = Meter()
        self.balance = Balance()

    def forward(self, exposed: Tensor, gain: Tensor) -> tuple[Tensor, Tensor]:
        """Return denoised pixels and their exponents, for images exposed by N×1×1×1 gains."""
        blocks = F.pixel_unshuffle(pad_to_multiple(exposed, self.alignment) * 4 - 1.5, 2)
        of_gain = conditioning(gain).expand(-1, -1, *blocks.shape[2:])
        inputs = torch.cat([blocks, of_gain], dim=1).contiguous(memory_format=torch.channels_last)
        residual, weight = self.network(inputs).float(), residual_weight(gain)
        whole = (slice(exposed.shape[2]), slice(exposed.shape[3]))
        change = F.pixel_shuffle(_without_pattern(residual[:, :12], blocks) * weight, 2)
        exponent = F.interpolate((residual[:, 12:] * weight).exp(), scale_factor=2)
        return exposed + crop(change, whole), crop(exponent, whole)


def _without_pattern(changes: Tensor, blocks: Tensor) -> Tensor:
    """Let a block's pixels change unequally only as far as they differ.

    Each has its own output of the network, which could draw a checkerboard on a smooth area.
    """
    changes, blocks = (each.unflatten(1, (3, 4)) for each in (changes, blocks))
    most = (blocks - blocks.mean(2, keepdim=True)).abs().sum((1, 2), keepdim=True) / 2
    common = changes.mean(2, keepdim=True)
    return (common + (changes - common).clamp(-most, most)).flatten(1, 2)


def conditioning(gain: Tensor) -> Tensor:
    return torch.cat([gain.log() / 2 - 1.5, 2 * gain.rsqrt() - 0.5], dim=1)


def residual_weight(gain: Gain) -> Gain:
    """A photo that needs no gain takes none of the residual."""
    return (1 - 1 / gain) / 4
