"""JPEG 2000, with the colour space that its container states."""

import struct
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray

from lowlight_ext.formats.errors import ContentError
from lowlight_ext.formats.meaning import Encoding
from lowlight_ext.formats.photos.boxes import Fields, first
from lowlight_ext.formats.photos.picture import Stored, lacks_pixels, space_of
from lowlight_ext.image import icc

_START, _TILE_PART = b"\xff\x4f\xff\x51", 0xFF90
_ENUMERATED = b"\1"
_CMYK, _SRGB, _ROMM = 12, 16, 21
_UNREAD = (1, 3, 4, 9, 11, 13, 14, 19, 22, 23, 24)  # Lab, CMY, and other kinds of YCbCr.
_PROPHOTO = (0.3457, 0.3585, 0.7347, 0.2653, 0.1596, 0.8404, 0.0366, 0.0001)
_SIGNED = 0x80


def stored(content: bytes, size: tuple[int, int]) -> Stored:
    """`size` is what the container states."""
    stream = content if content.startswith(_START) else first(content, b"jp2c")
    fields = Fields(stream[8:])
    right, bottom, left, top, across, down, tile_left, tile_top = map(fields.bits, [32] * 8)
    components = [tuple(map(fields.bits, (8, 8, 8))) for _ in range(fields.bits(16))]
    if size != (right - left, bottom - top) or not (across and down and components):
        raise lacks_pixels(size)
    if _count_tiles(stream) < -(-(right - tile_left) // across) * -(-(bottom - tile_top) // down):
        raise lacks_pixels(size)
    depths = [depth for depth, *_ in components]
    if palette := first(first(content, b"jp2h"), b"pclr"):
        depths = list(palette[3 : 3 + palette[2]])
    if len(set(depths)) > 1:
        raise ContentError("its channels differ in depth, which cannot be read")
    bits, samples = depths[0] % _SIGNED + 1, len(depths)
    width = 1 if bits <= 8 else 2 if bits <= 16 else 4
    dtype = np.dtype(f"{'i' if depths[0] & _SIGNED else 'u'}{width}")
    if _number(content) in _UNREAD:
        raise ContentError("its colour space is none of grey, RGB, sYCC and CMYK")
    in_inks = _number(content) == _CMYK or (profile(content) or b"")[16:20] == b"CMYK"
    encoding = Encoding("cmyk" if in_inks else space_of(samples), bits=bits)
    return Stored(size, samples, dtype.type, encoding, lambda: _decoded(content))


def profile(content: bytes) -> bytes | None:
    if _number(content) == _ROMM:
        return icc.make(_PROPHOTO, (1.8, 1, 0, 1 / 16, 1 / 32))
    return None if _number(content) else _specification(content)[3:] or None


def _decoded(content: bytes) -> NDArray[Any]:
    # Some builds of the decoder apply a profile, and round and clip the result to sRGB.
    if not _number(content) and len(stated := _specification(content)) > 7:
        content = content.replace(stated, _ENUMERATED + _SRGB.to_bytes(6) + stated[7:], 1)
    try:
        return imagecodecs.jpeg2k_decode(content, planar=False)
    except NotImplementedError as error:
        raise ContentError("its channels differ in size, which is read only for YCbCr") from error


def _count_tiles(stream: bytes | memoryview) -> int:
    """The decoder would leave missing ones black."""
    at, tiles = 2, set()
    while at + 12 <= len(stream):
        marker, length, tile, part_length = struct.unpack_from(">HHHI", stream, at)
        if marker == _TILE_PART:
            tiles.add(tile)
            at += part_length or len(stream)
        elif tiles:
            break
        else:
            at += 2 + length
    return len(tiles)


def _specification(content: bytes) -> bytes:
    return bytes(first(first(content, b"jp2h"), b"colr"))


def _number(content: bytes) -> int:
    """Return that of a standard colour space, or 0."""
    stated = _specification(content)
    return int.from_bytes(stated[3:7]) if stated.startswith(_ENUMERATED) else 0
