"""Whether a CZI is whole. libCZI trusts the counts in its directory, and crashes on wrong ones."""

import struct
from pathlib import Path
from typing import Any

from lowlight_ext.formats.errors import ContentError

_SEGMENT = struct.Struct("<16sqq")  # Its kind, the room that it has, and how much of that is used.
_ENTRY = struct.Struct("<2s4xq14xi")  # Its schema, where its tile lies, and how many axes it has.
_TILE = struct.Struct("<iiq")  # The sizes of a tile's metadata, attachment and pixels.
_AXIS = struct.Struct("<4sii4xi")  # Its letter, the tile's start and size, and its stored size.
_DIRECTORY_LINK, _DIRECTORY_HEADER, _MOST_AXES = 84, 128, 40


def check(path: Path) -> None:
    size = path.stat().st_size
    with path.open("rb") as file:

        def fields(layout: struct.Struct, at: int) -> tuple[Any, ...]:
            _require(0 <= at <= size - layout.size, at)
            file.seek(at)
            return layout.unpack(file.read(layout.size))

        def segment(kind: bytes, at: int) -> int:
            _require(fields(_SEGMENT, at)[0].rstrip(b"\0") == kind, at)
            return at + _SEGMENT.size

        def entry(at: int) -> tuple[int, int, set[Any]]:
            """Return where its tile lies, its own length, and the tile's rectangle."""
            schema, tile, count = fields(_ENTRY, at)
            _require(schema == b"DV" and 0 < count <= _MOST_AXES, at)
            axes = (fields(_AXIS, at + _ENTRY.size + n * _AXIS.size) for n in range(count))
            rectangle = {axis for axis in axes if axis[0][:1] in b"XY"}
            return tile, _ENTRY.size + count * _AXIS.size, rectangle

        start = segment(b"ZISRAWDIRECTORY", *fields(struct.Struct("<q"), _DIRECTORY_LINK))
        (count,), at = fields(struct.Struct("<I"), start), start + _DIRECTORY_HEADER
        for _ in range(count):
            tile, length, rectangle = entry(at)
            at += length
            # Each tile repeats its entry. A wrong size would keep libCZI busy for hours.
            content = segment(b"ZISRAWSUBBLOCK", tile)
            _, length, repeated = entry(content + _TILE.size)
            parts = (*fields(_TILE, content), length)
            _require(
                min(parts) >= 0 and content + sum(parts) <= size and repeated == rectangle, tile
            )


def _require(condition: bool, at: int) -> None:
    if not condition:
        raise ContentError(f"it is cut short or damaged, at byte {at:,}")
