"""The boxes of which HEIC, AVIF and JPEG 2000 are made, for what their decoders do not tell."""

import functools
import struct
from collections import defaultdict
from collections.abc import Iterator

from lowlight_ext.formats.errors import ContentError

_FULL_BOX = 4  # Bytes of version and flags.
_IMAGES = (b"av01", b"hvc1", b"grid", b"iden", b"iovl", b"jpeg", b"unci")


def boxes(content: bytes | memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """Yield each box's type and content. Phones append data that are no boxes, which end it."""
    rest = memoryview(content)
    while len(rest) >= 8:
        size, kind = struct.unpack_from(">I4s", rest)
        start = 16 if size == 1 else 8
        size = int.from_bytes(rest[8:16]) if size == 1 else size or len(rest)
        if size < start:
            return
        yield kind, rest[start:size]
        rest = rest[size:]


def first(content: bytes | memoryview, kind: bytes) -> memoryview:
    return next((own for name, own in boxes(content) if name == kind), memoryview(b""))


class Fields:
    """Reads big-endian numbers in turn."""

    def __init__(self, content: bytes | memoryview) -> None:
        self._value, self.bits_read = content, 0

    def bits(self, count: int) -> int:
        start, end = self.bits_read // 8, -(-(self.bits_read + count) // 8)
        if end > len(self._value):
            raise ContentError("its header is cut short")
        self.bits_read += count
        return int.from_bytes(self._value[start:end]) >> (-self.bits_read % 8) & (2**count - 1)


class Items:
    """The images of a HEIC or AVIF, and their properties."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        self._meta = dict(boxes(first(content, b"meta")[_FULL_BOX:]))
        self.primary = int.from_bytes(self._meta.get(b"pitm", b"")[_FULL_BOX:])
        self.kinds = dict(self._kinds())
        self._links = list(self._references())
        self._properties = self._associations()

    def properties(self, item: int) -> list[tuple[bytes, bytes]]:
        return self._properties.get(item, [])

    def of_primary(self, kind: bytes, start: bytes | tuple[bytes, ...] = b"") -> bytes | None:
        """Return a property of the primary image, or else of its first tile."""
        own = self.properties(self.primary) + self.properties(self.tiles[0])
        return next((value for k, value in own if k == kind and value.startswith(start)), None)

    @property
    def tiles(self) -> list[int]:
        """The coded images of which the primary one is made."""
        own = [to for kind, item, to in self._links if (kind, item) == (b"dimg", self.primary)]
        return own or [self.primary]

    @property
    def colour_codes(self) -> tuple[int, int] | None:
        """The primaries and the transfer curve, as ITU-T H.273 numbers them."""
        nclx = self.of_primary(b"colr", b"nclx")
        return (int.from_bytes(nclx[4:6]), int.from_bytes(nclx[6:8])) if nclx else None

    def further_images(self) -> int:
        """Count those that stand on their own, as in a burst or a stereo pair."""
        parts = {to for kind, _, to in self._links if kind == b"dimg"}
        parts |= {item for kind, item, _ in self._links if kind in (b"thmb", b"auxl")}
        images = {item for item, kind in self.kinds.items() if kind in _IMAGES}
        return len(images - parts - {self.primary})

    @property
    def has_alpha(self) -> bool:
        """That of a grid may be given for each tile."""
        return any(_is_alpha(each) for each in self._auxiliaries({self.primary, *self.tiles}))

    def auxiliaries(self) -> list[bytes]:
        """Return the type of each image that goes with the primary one and is not its alpha."""
        return [each for each in self._auxiliaries({self.primary}) if not _is_alpha(each)]

    def size(self, item: int) -> tuple[int, int]:
        return struct.unpack_from(">4xII", dict(self.properties(item))[b"ispe"])

    def metadata(self, kind: bytes) -> bytes | None:
        """Return the primary image's item of a kind, which is `Exif`, or `mime` for XMP."""
        own = (item for link, item, to in self._links if (link, to) == (b"cdsc", self.primary))
        return next((self.data(item) for item in own if self.kinds.get(item) == kind), None)

    def data(self, item: int) -> bytes:
        store, spans = self._places[item]
        if max(start + length for start, length in spans) > len(store):
            raise ContentError("it is cut short")
        if sum(length or len(store) for _, length in spans) > len(store):
            raise ContentError("its header lists more data than it holds")
        return b"".join(memoryview(store)[start:][: length or None] for start, length in spans)

    @functools.cached_property
    def _places(self) -> dict[int, tuple[bytes | memoryview, list[tuple[int, int]]]]:
        """For each item, what it lies in, and the start and length of each of its pieces."""
        fields, found = Fields(self._meta[b"iloc"]), {}
        version, _, *sizes = map(fields.bits, (8, 24, 4, 4, 4, 4))
        offset_bits, length_bits, base_bits, index_bits = (8 * size for size in sizes)
        wide, is_new = 32 if version == 2 else 16, version > 0
        for _ in range(fields.bits(wide)):
            item, method, _, base, count = map(fields.bits, (wide, 16 * is_new, 16, base_bits, 16))
            layout = (index_bits * is_new, offset_bits, length_bits)
            pieces = [tuple(map(fields.bits, layout)) for _ in range(count if any(layout) else 1)]
            store = self._meta[b"idat"] if method else self._content
            found[item] = store, [(base + offset, length) for _, offset, length in pieces]
        return found

    def _auxiliaries(self, owners: set[int]) -> list[bytes]:
        own = [item for kind, item, to in self._links if kind == b"auxl" and to in owners]
        return [dict(self.properties(item)).get(b"auxC", b"")[_FULL_BOX:] for item in own]

    def _kinds(self) -> Iterator[tuple[int, bytes]]:
        listing = self._meta.get(b"iinf", bytes(1))
        for _, entry in boxes(listing[_FULL_BOX + (4 if listing[0] else 2) :]):
            fields = Fields(entry)
            version, _ = fields.bits(8), fields.bits(24)
            item, _, kind = map(fields.bits, (32 if version > 2 else 16, 16, 32))
            yield item, kind.to_bytes(4)

    def _references(self) -> Iterator[tuple[bytes, int, int]]:
        listing = self._meta.get(b"iref", bytes(1))
        wide = 32 if listing[0] else 16
        for kind, entry in boxes(listing[_FULL_BOX:]):
            fields = Fields(entry)
            item = fields.bits(wide)
            yield from ((kind, item, fields.bits(wide)) for _ in range(fields.bits(16)))

    def _associations(self) -> dict[int, list[tuple[bytes, bytes]]]:
        container = self._meta.get(b"iprp", b"")
        found: dict[int, list[tuple[bytes, bytes]]] = defaultdict(list)
        known = [(kind, bytes(value)) for kind, value in boxes(first(container, b"ipco"))]
        for fields in (Fields(value) for kind, value in boxes(container) if kind == b"ipma"):
            version, flags = fields.bits(8), fields.bits(24)
            for _ in range(fields.bits(32)):
                item = fields.bits(32 if version else 16)
                for _ in range(fields.bits(8)):
                    _, number = fields.bits(1), fields.bits(15 if flags & 1 else 7)
                    found[item] += known[number - 1 : number]
        return found


def _is_alpha(auxiliary: bytes) -> bool:
    return b"auxiliary:alpha" in auxiliary or b"auxid:1" in auxiliary
