"""The networks of the `photo` model."""

import torch
from torch import Tensor

from lowlight_ext.networks.base import Network, grown
from lowlight_ext.networks.meter import Meter
from lowlight_ext.networks.photo_denoiser import PhotoDenoiser
from lowlight_ext.networks.unet import UNet


class Photo(Network):
    """A denoiser, and a meter that chooses the tones. Neither depends on the other."""

    architecture = "photo"
    alignment, halo = UNet.ALIGNMENT, UNet.HALO

    def __init__(self) -> None:
        super().__init__()
        self.config = {}
        self.denoiser, self.meter = PhotoDenoiser(), Meter()

    def migrated(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """A meter from before there were filters ignores them."""
        if "meter.scenery.weight" in weights or "meter.last.bias" not in weights:
            return weights
        own = self.meter.state_dict(prefix="meter.")
        last = {name: grown(weights[name], own[name].shape) for name in own if ".last." in name}
        return {name: torch.zeros_like(each) for name, each in own.items()} | weights | last
