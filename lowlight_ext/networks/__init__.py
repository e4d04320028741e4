"""The networks, and their weights files."""

from lowlight_ext.networks.base import Model
from lowlight_ext.networks.fluorescence import Fluorescence
from lowlight_ext.networks.photo import Photo
from lowlight_ext.networks.polynet import PolyNet
from lowlight_ext.networks.selfennet import SelfEnNet
from lowlight_ext.networks.store import ARCHITECTURES, load_model

__all__ = ["ARCHITECTURES", "Fluorescence", "Model", "Photo", "PolyNet", "SelfEnNet", "load_model"]
