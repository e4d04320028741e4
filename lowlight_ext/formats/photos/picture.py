"""From what a reader has found in a picture's file to an upright series."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lowlight_ext.formats import colour, exif, units, xmp
from lowlight_ext.formats.document import Series
from lowlight_ext.formats.errors import ContentError
from lowlight_ext.formats.meaning import Encoding, Space, interpret
from lowlight_ext.formats.photos.planes import TRANSPOSING, upright
from lowlight_ext.formats.views import OnDemand

MOST_PIXELS = 178_956_970  # Pillow's own limit.


class Stored(NamedTuple):
    """A picture's pixels before they are decoded."""

    size: tuple[int, int]
    """Width and height."""
    samples: int
    dtype: type[np.generic]
    encoding: Encoding
    decode: Callable[[], NDArray[Any]]
    """Returns memory that the array owns."""


def space_of(samples: int) -> Space:
    return "rgb" if samples >= 3 else "grey"


def lacks_pixels(size: tuple[int, int]) -> ContentError:
    return ContentError(
        f"it is cut short or damaged, and does not hold the {size[0]}×{size[1]} pixels that its "
        "header states"
    )


def too_large() -> ContentError:
    return ContentError(f"its header states more than the limit of {MOST_PIXELS:,} pixels")


def described(stored: Stored, info: dict[Any, Any], orientation: object) -> Series:
    """Make an upright series from metadata under Pillow's names. Its pixels are decoded once."""
    size = stored.size
    if size[0] * size[1] > MOST_PIXELS:
        raise too_large()
    transposed = orientation in TRANSPOSING
    plane = size if transposed else size[::-1]
    shape = (*plane, stored.samples) if stored.samples > 1 else plane

    @functools.cache
    def decoded() -> NDArray[Any]:
        try:
            pixels = upright(stored.decode(), orientation)
        except (ContentError, MemoryError):
            raise
        except Exception as error:  # The decoders raise all kinds, in their own jargon.
            raise lacks_pixels(size) from error
        if pixels.shape != shape or pixels.dtype != stored.dtype:
            raise lacks_pixels(size)
        return pixels

    dpi = info.get("dpi", ())[:: -1 if transposed else 1]
    inches = {axis: 1 / float(count) for axis, count in zip("XY", dpi, strict=False) if count > 0}
    block = exif.settled(info.get("exif"), transposed=transposed)
    series = Series(
        OnDemand(shape, np.dtype(stored.dtype), lambda index: decoded()[index]),
        "YXS"[: len(shape)],
        steps=units.steps("in", **inches),
        profile=info.get("icc_profile") or colour.of_exif(block, stored.encoding.space),
        exif=block,
        xmp=xmp.settled(info.get("xmp") or info.get("XML:com.adobe.xmp")),
    )
    return interpret(series, stored.encoding)
