"""Reads a Pillow image as it shows, where NumPy would give palette indices or inks."""

import io
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

_AS_STORED = ("L", "I", "F", "RGBA")


def is_pillow(image: object) -> bool:
    return "PIL.Image" in sys.modules and isinstance(image, sys.modules["PIL.Image"].Image)


def as_shown(image: Any) -> NDArray[Any]:
    """Return grey, RGB or RGBA pixels."""
    if image.mode.partition(";")[0] in _AS_STORED:
        return np.asarray(image)
    profile = image.info.get("icc_profile")
    if image.mode == "CMYK" and profile:
        from PIL import ImageCms  # Slow to import.

        srgb = ImageCms.createProfile("sRGB")
        image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB")
    elif image.mode == "La":  # Pillow has no direct way from it.
        image = image.convert("LA")
    mode = "L" if image.mode == "1" else "RGBA" if image.has_transparency_data else "RGB"
    return np.asarray(image.convert(mode))
