"""Finds a JPEG that holds fewer pixels than it states, which libjpeg would fill up with grey."""

import io
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lowlight_ext.formats.photos.picture import lacks_pixels
from lowlight_ext.formats.quiet import quietly

_FILL = 128
_CHECKED_FIRST = 25_000_000  # Pixels. More would take too much memory before the refusal.
_BITS_PER_BLOCK = 1  # The least that Huffman's codes allow.
_START_OF_SCAN, _ARITHMETIC = 0xDA, range(0xC9, 0xCC)
_MARKER = re.compile(rb"\xff[^\0\xff\xd0-\xd7]")
_END = b"\xff\xd9"
_NOISE = bytes(range(1, 255, 3))
_MORE = _NOISE + b"".join(bytes([0xFF, restart]) + _NOISE for restart in range(0xD0, 0xD8))


def decode(content: bytes, picture: Image.Image) -> NDArray[Any]:
    if picture.width * picture.height > _CHECKED_FIRST or _ends_in_grey(picture):
        _check(content, picture.size)
    return np.asarray(picture)


def _ends_in_grey(picture: Image.Image) -> bool:
    return bool(np.abs(np.array(picture.getpixel((-1, -1))) - _FILL).max() <= 1)


def _check(content: bytes, size: tuple[int, int]) -> None:
    """More data after the first scan change the picture only if that scan was too short."""
    at, kind = 2, 0
    while kind != _START_OF_SCAN:
        if not (marker := _MARKER.search(content, at)):
            raise lacks_pixels(size)
        if (kind := marker[0][1]) in _ARITHMETIC:
            return  # Such a scan may end early by design.
        at = marker.end() + int.from_bytes(content[marker.end() : marker.end() + 2])
    end = marker.start() if (marker := _MARKER.search(content, at)) else len(content)
    if 8 * (end - at) < size[0] * size[1] // 64 * _BITS_PER_BLOCK:
        raise lacks_pixels(size)
    if _eighth(content[:end] + _END) != _eighth(content[:end] + _MORE + _END):
        raise lacks_pixels(size)


def _eighth(content: bytes) -> bytes:
    with quietly():
        picture = Image.open(io.BytesIO(content), formats=["JPEG"])
    picture.draft(None, (1, 1))
    return picture.tobytes()
