"""What a video's writer has to know of its input."""

from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

from av.video.reformatter import Interpolation

# The faster conversions are a level or two too dark, which a dark video's gain would multiply.
EXACTLY = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
RECORD_TAG = "comment"  # The one that all containers have. The record is its last line.


class Clip(NamedTuple):
    path: Path
    stamps: list[int]
    """Of each frame, and of the end of the last."""
    time_base: Fraction
    rate: Fraction
    aspect: Fraction
    """The width of an upright pixel over its height."""
    tags: dict[str, str] | None
    """None if all text is to be left out."""
