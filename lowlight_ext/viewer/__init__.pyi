from .constants import MODELS, RECORD_KEY
from .layer import Layer
from .results import Enhanced, Previewer, analyze_layers, enhance_layer

__all__ = [
    "MODELS",
    "RECORD_KEY",
    "Enhanced",
    "Layer",
    "Previewer",
    "analyze_layers",
    "enhance_layer",
]
