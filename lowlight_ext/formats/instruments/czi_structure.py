"""The segments of a CZI, for what libCZI does not check or does not give."""

import contextlib
import math
import os
import struct
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from lowlight_ext.formats.errors import ContentError
from lowlight_ext.formats.views import check_stored, too_small

_SEGMENT = struct.Struct("<16sqq")  # Its kind, the room that it has, and how much of that is used.
_ENTRY = struct.Struct(
    "<2s4xq4xi6xi"
)  # Its schema, its tile's place and compression, and its axes.
_TILE = struct.Struct("<iiq")  # The sizes of a tile's metadata, attachment and pixels.
_AXIS = struct.Struct("<4sii4xi")  # Its letter, the tile's start and size, and its stored size.
_ATTACHMENT = struct.Struct("<12xq20x8s80x")  # Where it lies, and its type.
_LINK, _COUNT = struct.Struct("<q"), struct.Struct("<I")
_DIRECTORY_LINK, _METADATA_LINK, _ATTACHMENTS_LINK = 84, 92, 104
_DIRECTORY_HEADER, _OTHER_HEADERS, _MOST_AXES = 128, 256, 40


class _Entry(NamedTuple):
    tile: int
    length: int
    is_compressed: bool
    rectangle: set[Any]


class _Segments:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self.size = file, file.seek(0, os.SEEK_END)

    def fields(self, layout: struct.Struct, at: int) -> tuple[Any, ...]:
        _require(0 <= at <= self.size - layout.size, at)
        self._file.seek(at)
        return layout.unpack(self._file.read(layout.size))

    def content(self, kind: bytes, at: int) -> int:
        _require(self.fields(_SEGMENT, at)[0].rstrip(b"\0") == kind, at)
        return at + _SEGMENT.size

    def linked(self, kind: bytes, link: int) -> tuple[int, int]:
        """Return where the content of a segment starts, and the count that it starts with."""
        start = self.content(kind, *self.fields(_LINK, link))
        return start, self.fields(_COUNT, start)[0]

    def entry(self, at: int) -> _Entry:
        schema, tile, compression, count = self.fields(_ENTRY, at)
        _require(schema == b"DV" and 0 < count <= _MOST_AXES, at)
        axes = (self.fields(_AXIS, at + _ENTRY.size + n * _AXIS.size) for n in range(count))
        rectangle = {axis for axis in axes if axis[0][:1] in b"XY"}
        return _Entry(tile, _ENTRY.size + count * _AXIS.size, bool(compression), rectangle)


def check(path: Path) -> None:
    """libCZI trusts the counts in the file, and crashes on wrong ones."""
    with path.open("rb") as file:
        segments = _Segments(file)
        start, length = segments.linked(b"ZISRAWMETADATA", _METADATA_LINK)
        _require(start + length <= segments.size, start)
        start, count = segments.linked(b"ZISRAWDIRECTORY", _DIRECTORY_LINK)
        at = start + _DIRECTORY_HEADER
        for _ in range(count):
            entry = segments.entry(at)
            at += entry.length
            # Each tile repeats its entry. A wrong size would keep libCZI busy for hours.
            content = segments.content(b"ZISRAWSUBBLOCK", entry.tile)
            repeated = segments.entry(content + _TILE.size)
            parts = (repeated.length, *segments.fields(_TILE, content))
            fits = min(parts) >= 0 and content + sum(parts) <= segments.size
            _require(fits and repeated.rectangle == entry.rectangle, entry.tile)
            shape = [stored for *_, stored in sorted(entry.rectangle, reverse=True)]
            check_stored(shape, np.dtype(np.uint8), parts[-1])
            if not entry.is_compressed and math.prod(shape) > parts[-1]:
                raise too_small(shape)


def time_stamps(path: Path) -> list[float]:
    """Return the seconds that are attached to the file, if it has any attachments."""
    with path.open("rb") as file, contextlib.suppress(ContentError):
        segments = _Segments(file)
        start, count = segments.linked(b"ZISRAWATTDIR", _ATTACHMENTS_LINK)
        for number in range(count):
            at, kind = segments.fields(
                _ATTACHMENT, start + _OTHER_HEADERS + number * _ATTACHMENT.size
            )
            if kind.rstrip(b"\0") == b"CZTIMS":
                at = segments.content(b"ZISRAWATTACH", at) + _OTHER_HEADERS + _COUNT.size
                stamps = struct.Struct(f"<{segments.fields(_COUNT, at)[0]}d")
                return list(segments.fields(stamps, at + _COUNT.size))
    return []


def _require(condition: bool, at: int) -> None:
    if not condition:
        raise ContentError(f"it is cut short or damaged, at byte {at:,}")
