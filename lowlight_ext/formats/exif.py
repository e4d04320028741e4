"""Edits Exif blocks without moving what is in them.

Makers' notes point into the block by absolute offsets, so a library that writes it anew breaks
them. A block here starts with its TIFF header.
"""

import struct
from typing import IO, Literal, NamedTuple

from PIL import Image
from PIL.ExifTags import IFD, Base

from lowlight_ext.formats.quiet import quietly

PREFIX = b"Exif\0\0"
DESCRIPTIVE = (Base.Make, Base.Model, Base.DateTime, Base.Artist, Base.Copyright)
_POINTERS = (IFD.Exif, IFD.GPSInfo)
_ASCII, _SHORT = 2, 3
_ENTRY_BYTES = 12
_UNCALIBRATED = 0xFFFF
_FARTHEST_NOTE = 2**15  # Cameras put it near the start, and a JPEG has room for 64 kB in all.


class _Entry(NamedTuple):
    at: int
    kind: int
    size: int
    value: int


class _Block:
    def __init__(self, content: bytes) -> None:
        self.content = bytearray(content)
        self.order = byte_order(content)

    def get(self, layout: str, at: int) -> tuple[int, ...]:
        return struct.unpack_from(self.order + layout, self.content, at)

    def put(self, layout: str, at: int, *values: int) -> None:
        struct.pack_into(self.order + layout, self.content, at, *values)

    def entries(self, directory: int) -> dict[int, _Entry]:
        places = range(directory + 2, self.end(directory), _ENTRY_BYTES)
        return {self.get("H", at)[0]: _Entry(at, *self.get("HII", at + 2)) for at in places}

    def end(self, directory: int) -> int:
        """Return where a directory has the offset of the next."""
        return directory + 2 + self.get("H", directory)[0] * _ENTRY_BYTES

    def swap(self, entries: dict[int, _Entry], first: int, second: int) -> None:
        if first in entries and second in entries:
            one, other = (
                slice(entries[tag].at + 2, entries[tag].at + _ENTRY_BYTES)
                for tag in (first, second)
            )
            self.content[one], self.content[other] = self.content[other], self.content[one]

    @property
    def first(self) -> int:
        return self.get("I", 4)[0]


def byte_order(block: bytes) -> Literal["<", ">"]:
    return "<" if block.startswith(b"II") else ">"


def parsed(block: bytes | None) -> dict[int, object]:
    """Return the tags of the first directory, or none if the block is damaged."""
    tags = Image.Exif()
    try:
        with quietly():
            tags.load(block or b"")
            return dict(tags)
    except (SyntaxError, struct.error):  # Pillow's way to say that a header is wrong.
        return {}


def settled(content: bytes | None, *, transposed: bool) -> bytes | None:
    """Return the block for pixels that are upright, without the thumbnail of the dark original."""
    block = _Block((content or b"").removeprefix(PREFIX))
    try:
        entries = block.entries(block.first)
        if orientation := entries.get(Base.Orientation):
            block.put("HIHH", orientation.at + 2, _SHORT, 1, 1, 0)
        if transposed:
            block.swap(entries, Base.ImageWidth, Base.ImageLength)
            block.swap(entries, Base.XResolution, Base.YResolution)
            if IFD.Exif in entries:
                details = block.entries(entries[IFD.Exif].value)
                block.swap(details, Base.ExifImageWidth, Base.ExifImageHeight)
        _drop_thumbnail(block)
    except struct.error:
        return None  # An offset leads out of it, which harms no pixel.
    return bytes(block.content)


def says_adobe_rgb(content: bytes | None) -> bool:
    """DCF marks it by the index R03 and an uncalibrated colour space."""
    block = _Block(content or b"")
    try:
        details = block.entries(block.entries(block.first)[IFD.Exif].value)
        index = block.entries(details[IFD.Interop].value)[Base.InteropIndex]
        (space,) = block.get("H", details[Base.ColorSpace].at + 8)
    except (struct.error, KeyError):
        return False
    return space == _UNCALIBRATED and block.content.startswith(b"R03", index.at + 8)


def with_text(content: bytes | None, tag: int, text: str) -> bytes:
    """Add a tag, in a copy of the first directory at the end of the block."""
    block = _Block(content or b"II*\0\x08\0\0\0" + bytes(6))
    entries = {
        code: bytes(block.content[entry.at : entry.at + _ENTRY_BYTES])
        for code, entry in block.entries(block.first).items()
    }
    value = text.encode("ascii") + b"\0"
    entries[tag] = struct.pack(f"{block.order}HHII", tag, _ASCII, len(value), len(block.content))
    block.content += value + bytes((len(block.content) + len(value)) % 2)
    block.put("I", 4, len(block.content))
    block.content += struct.pack(f"{block.order}H", len(entries))
    return bytes(block.content) + b"".join(entries[code] for code in sorted(entries)) + bytes(4)


def pointers(content: bytes) -> dict[int, int]:
    """Return where the directories of camera settings and of the location lie."""
    block = _Block(content)
    return {tag: e.value for tag, e in block.entries(block.first).items() if tag in _POINTERS}


def from_tiff(file: IO[bytes], page_offset: int, order: str, *, bigtiff: bool) -> bytes | None:
    """Gather the Exif of a TIFF's page in a block, with any maker's note at its old offset."""
    source, tags = Image.Exif(), Image.Exif()
    source.endian, source.bigtiff, tags.endian = order, bigtiff, order
    try:
        with quietly():
            source.load_from_fp(file, page_offset)
            tags.update({tag: source[tag] for tag in DESCRIPTIVE if tag in source})
            tags.update({tag: dict(source.get_ifd(tag)) for tag in _POINTERS if tag in source})
            if not tags:
                return None
            details = tags.get(IFD.Exif, {})
            if IFD.Interop in details:
                details[IFD.Interop] = source.get_ifd(IFD.Interop)
            note = details.get(Base.MakerNote)
            file.seek(0)
            head = file.read(_FARTHEST_NOTE + len(note)) if isinstance(note, bytes) else b""
            if not head or (place := head.find(note, 8)) < 0:
                return tags.tobytes().removeprefix(PREFIX)
            details[Base.MakerNote] = b"\0"
            start = place + len(note) + (place + len(note)) % 2
            written = tags.tobytes(start).removeprefix(PREFIX)
    except (OSError, ValueError, TypeError, KeyError, struct.error):
        return None  # Damaged Exif harms no pixel.
    block = _Block((written[:8].ljust(place, b"\0") + note).ljust(start, b"\0") + written[8:])
    block.put("I", 4, start)
    entry = block.entries(block.entries(start)[IFD.Exif].value)[Base.MakerNote]
    block.put("II", entry.at + 4, len(note), place)
    return bytes(block.content)


def _drop_thumbnail(block: _Block) -> None:
    link = block.end(block.first)
    if link + 4 > len(block.content) or not (directory := block.get("I", link)[0]):
        return
    block.put("I", link, 0)
    entries = block.entries(directory) if directory < len(block.content) else {}
    if Base.JpegIFOffset in entries and Base.JpegIFByteCount in entries:
        start = entries[Base.JpegIFOffset].value
        rest = block.content[start + entries[Base.JpegIFByteCount].value :]
        # As it mostly comes last, this makes room for the record.
        if block.content[start : start + 2] == b"\xff\xd8" and not rest.strip(b"\0\xff"):
            del block.content[start:]
