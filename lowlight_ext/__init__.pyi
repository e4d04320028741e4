from . import metrics, ops
from .module.enhancer import Enhancer
from .module.export import export
from .pipeline.api import analyze, enhance
from .pipeline.recipe import Recipe
from .pipeline.stream import Stream
from .runs.api import analyze_files, enhance_file, read_record
from .training import train, verdict
from .version import __version__

__all__ = [
    "Enhancer",
    "Recipe",
    "Stream",
    "__version__",
    "analyze",
    "analyze_files",
    "enhance",
    "enhance_file",
    "export",
    "metrics",
    "ops",
    "read_record",
    "train",
    "verdict",
]
