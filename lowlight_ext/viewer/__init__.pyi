from .adapting import Adapted, adapt_to_layers, sample_layers
from .constants import AXIS_LETTERS, CHANNEL_KEY, CONTRAST_LIMITS, MODELS, RECORD_KEY
from .folders import enhance_files
from .layer import Layer
from .reading import read_layers
from .recipes import Assigned, analyze_layers, describe_groups, load_for_layers, one_recipe
from .results import Enhanced, Previewer, enhance_layer
from .saving import save_layers

__all__ = [
    "AXIS_LETTERS",
    "CHANNEL_KEY",
    "CONTRAST_LIMITS",
    "MODELS",
    "RECORD_KEY",
    "Adapted",
    "Assigned",
    "Enhanced",
    "Layer",
    "Previewer",
    "adapt_to_layers",
    "analyze_layers",
    "describe_groups",
    "enhance_files",
    "enhance_layer",
    "load_for_layers",
    "one_recipe",
    "read_layers",
    "sample_layers",
    "save_layers",
]
