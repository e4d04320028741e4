"""What a widget shows before torch has loaded."""

from lowlight_ext.catalogue import MODELS
from lowlight_ext.io.document import RECORD_KEY

__all__ = ["MODELS", "RECORD_KEY"]
