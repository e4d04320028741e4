"""Reads AVIF. libavif decodes the pixels, and leaves it to its caller to crop and turn them."""

import struct
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray

from lowlight_ext.formats import colour
from lowlight_ext.formats.document import Document
from lowlight_ext.formats.errors import ContentError
from lowlight_ext.formats.meaning import Encoding
from lowlight_ext.formats.photos import attachments, av1
from lowlight_ext.formats.photos.boxes import Items, first
from lowlight_ext.formats.photos.picture import Stored, described, lacks_pixels, space_of

_DEEP, _TWELVE_BITS, _MONOCHROME = 0x40, 0x20, 0x10
_MOST_PADDING = 15  # Some encoders fill up the last block.
# Exif's orientation for each number of quarter turns to the left, by the mirroring that follows.
_ORIENTATIONS = {None: (1, 8, 3, 6), 0: (4, 5, 2, 7), 1: (2, 7, 4, 5)}


def read(path: Path, resources: ExitStack) -> Document:
    content = path.read_bytes()
    if first(content, b"moov"):
        raise ContentError("it has several frames, and only a still AVIF is read")
    items = Items(content)
    codes = _checked_colour_codes(items)
    stored = _stored(content, items)
    profile = items.of_primary(b"colr", (b"prof", b"rICC"))
    info = {
        "icc_profile": colour.of_codes(codes, profile and profile[4:], stored.samples),
        "xmp": items.metadata(b"mime"),
    }
    if block := items.metadata(b"Exif"):
        info["exif"] = block[4 + int.from_bytes(block[:4]) :]
    own = dict(items.properties(items.primary))
    mirroring = own[b"imir"][0] & 1 if b"imir" in own else None
    series = described(stored, info, _ORIENTATIONS[mirroring][own.get(b"irot", b"\0")[0] & 3])
    return Document("picture", [series], {}, left_out=attachments.of_items(content, items))


def _stored(content: bytes, items: Items) -> Stored:
    flags = (items.of_primary(b"av1C") or b"")[2]
    bits = 8 if not flags & _DEEP else 12 if flags & _TWELVE_BITS else 10
    samples, size = (1 if flags & _MONOCHROME else 3) + items.has_alpha, items.size(items.primary)
    rows, columns = _crop(dict(items.properties(items.primary)).get(b"clap"), size)

    def decode() -> NDArray[Any]:
        pixels = imagecodecs.avif_decode(content)
        if pixels.shape[1::-1] != size:
            raise lacks_pixels(size)
        return pixels[rows, columns]

    encoding = Encoding(space_of(samples), bits=bits, counts=False)
    shown = columns.stop - columns.start, rows.stop - rows.start
    return Stored(shown, samples, np.uint8 if bits == 8 else np.uint16, encoding, decode)


def _checked_colour_codes(items: Items) -> tuple[int, int] | None:
    """Refuse a size that the coded image lacks, to which libavif would stretch it."""
    codes = items.colour_codes
    for tile in items.tiles:
        if items.kinds[tile] == b"av01" and (found := av1.sequence_of(items.data(tile))):
            spare = np.subtract(found.size, items.size(tile))
            if spare.min() < 0 or (found.is_still and spare.max() > _MOST_PADDING):
                raise lacks_pixels(items.size(tile))
            codes = codes or found.colour_codes
    return codes


def _crop(aperture: bytes | None, size: tuple[int, int]) -> list[slice]:
    """Return rows and columns. It comes before any turning, and is ignored if it does not fit."""
    whole = [slice(0, side) for side in size[::-1]]
    numbers = struct.unpack_from(">4IiIiI", aperture) if aperture else (0, 0)
    if not all(numbers[1::2]):
        return whole
    width, height, across, down = map(Fraction, numbers[::2], numbers[1::2])
    spans = []
    for side, length, shift in ((size[1], height, down), (size[0], width, across)):
        start = int((side - length) / 2 + shift)
        if not 0 <= start < start + round(length) <= side:
            return whole
        spans.append(slice(start, start + round(length)))
    return spans
