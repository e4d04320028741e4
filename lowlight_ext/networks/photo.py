"""The networks of the `photo` model."""

from lowlight_ext.networks.base import Network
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
