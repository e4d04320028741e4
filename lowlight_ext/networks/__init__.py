"""The networks, and their weights files."""

from lowlight_ext.networks.base import ARCHITECTURES, Network
from lowlight_ext.networks.estimator import ColourEstimator, Estimator
from lowlight_ext.networks.fluorescence import Fluorescence
from lowlight_ext.networks.photo import Photo
from lowlight_ext.networks.polynet import PolyNet
from lowlight_ext.networks.selfennet import SelfEnNet
from lowlight_ext.networks.store import load_network

__all__ = [
    "ARCHITECTURES",
    "ColourEstimator",
    "Estimator",
    "Fluorescence",
    "Network",
    "Photo",
    "PolyNet",
    "SelfEnNet",
    "load_network",
]
