"""The networks, and their weights files."""

from lowlight_ext.models.base import Model
from lowlight_ext.models.fluorescence import Fluorescence
from lowlight_ext.models.photo import Photo
from lowlight_ext.models.polynet import PolyNet
from lowlight_ext.models.selfennet import SelfEnNet
from lowlight_ext.models.store import ARCHITECTURES, load_model

__all__ = ["ARCHITECTURES", "Fluorescence", "Model", "Photo", "PolyNet", "SelfEnNet", "load_model"]
