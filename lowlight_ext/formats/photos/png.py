"""The chunks of a PNG. Pillow neither reads nor writes colour of 16 bits, nor keeps them all."""

import io
import os
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

from lowlight_ext.formats.errors import ContentError

Chunk = tuple[bytes, bytes]

COLOUR_CHUNKS = (b"gAMA", b"cHRM", b"sRGB", b"cICP", b"mDCV")
TEXT_CHUNKS = (b"tEXt", b"zTXt", b"iTXt")
XMP_KEY = b"XML:com.adobe.xmp\0"
_SIGNATURE_BYTES, _HEADER_BYTES = 8, 33  # The second includes IHDR.
_EFFORT = 3  # Of 9. More takes far longer, for a few percent.


def chunks(path: Path) -> list[Chunk]:
    """Return all but the pixels, wherever they stand."""
    found, size = [], path.stat().st_size
    with path.open("rb") as file:
        file.seek(_SIGNATURE_BYTES)
        while len(head := file.read(8)) == 8 and head[4:] != b"IEND":
            length, kind = struct.unpack(">I4s", head)
            if file.tell() + length > size:
                raise ContentError("it is cut short")
            if kind != b"IDAT":
                found.append((kind, file.read(length)))
            file.seek(4 + length * (kind == b"IDAT"), os.SEEK_CUR)
    return found


def encode(pixels: NDArray[Any], palette: NDArray[np.uint8] | None, more: Iterable[Chunk]) -> bytes:
    file = io.BytesIO()
    if palette is None:
        # Searching a photo for more than runs takes three times as long, and finds nothing.
        encoded = bytes(
            imagecodecs.png_encode(
                pixels,
                level=_EFFORT,
                strategy=imagecodecs.PNG.STRATEGY.RLE,
                filter=imagecodecs.PNG.FILTER.PAETH,
            )
        )
    else:
        picture = Image.fromarray(pixels)
        picture.putpalette(palette.tobytes())
        picture.save(file, "PNG", compress_level=_EFFORT)
        encoded, file = file.getvalue(), io.BytesIO()
    file.write(encoded[:_HEADER_BYTES])
    for kind, content in more:
        PngImagePlugin.putchunk(file, kind, content)
    file.write(encoded[_HEADER_BYTES:])
    return file.getvalue()
