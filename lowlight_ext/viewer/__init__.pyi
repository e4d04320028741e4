from .constants import AXIS_LETTERS, CHANNEL_KEY, CONTRAST_LIMITS, MODELS, RECORD_KEY
from .layer import Layer
from .reading import read_layers
from .recipes import Assigned, analyze_layers, load_for_layers, one_recipe
from .results import Enhanced, Previewer, enhance_layer
from .saving import save_layers

__all__ = [
    "AXIS_LETTERS",
    "CHANNEL_KEY",
    "CONTRAST_LIMITS",
    "MODELS",
    "RECORD_KEY",
    "Assigned",
    "Enhanced",
    "Layer",
    "Previewer",
    "analyze_layers",
    "enhance_layer",
    "load_for_layers",
    "one_recipe",
    "read_layers",
    "save_layers",
]
