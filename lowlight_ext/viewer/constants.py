"""What a widget needs before torch has loaded."""

from lowlight_ext.catalogue import MODELS
from lowlight_ext.formats.document import RECORD_KEY

__all__ = ["AXIS_LETTERS", "CHANNEL_KEY", "CONTRAST_LIMITS", "MODELS", "RECORD_KEY"]

CHANNEL_KEY = "channel"  # In a layer's metadata.
CONTRAST_LIMITS = "contrast limits"  # As `in_range`: the widest of the layers' own.
AXIS_LETTERS = {
    "t": "T",
    "time": "T",
    "z": "Z",
    "c": "C",
    "channel": "C",
    "channels": "C",
    "p": "P",
}
