"""What the sequence header of an AV1 image states."""

from typing import NamedTuple

from lowlight_ext.formats.photos.boxes import Fields

_SEQUENCE_HEADER = 1


class Sequence(NamedTuple):
    size: tuple[int, int]
    """The largest width and height of a frame."""
    is_still: bool
    """Whether it has one frame, which then has that size."""
    colour_codes: tuple[int, int] | None


def sequence_of(data: bytes) -> Sequence | None:
    """Find AV1's sequence header among the units of an image."""
    fields = Fields(data)
    while fields.bits_read < 8 * len(data):
        _, kind, extended, sized, _ = map(fields.bits, (1, 4, 1, 1, 1))
        fields.bits(8 * extended)
        length = shift = 0
        while sized:
            sized = fields.bits(1)
            length, shift = length | fields.bits(7) << shift, shift + 7
        if kind == _SEQUENCE_HEADER:
            return _parsed(fields)
        if not shift:
            break
        fields.bits_read += 8 * length
    return None


def _parsed(fields: Fields) -> Sequence | None:
    """Follows section 5.5 of AV1's specification. Only videos state their timing."""
    read = fields.bits
    profile, _, reduced = map(read, (3, 1, 1))
    if reduced:
        read(5)
    elif read(1):
        return None
    else:
        has_delays = read(1)
        for _ in range(read(5) + 1):  # Operating points, each with its level and tier.
            read(12)
            read(read(5) > 7)
            read(4 * read(has_delays))
    width_bits, height_bits = read(4) + 1, read(4) + 1
    size = read(width_bits) + 1, read(height_bits) + 1
    read(7 * read(not reduced))  # Numbering of frames.
    read(3)
    if not reduced:  # Tools for prediction between frames.
        read(4)
        has_order = read(1)
        read(2 * has_order)
        if (read(1) or read(1)) and not read(1):
            read(1)
        read(3 * has_order)
    read(3)
    read(read(1) and profile == 2)  # The depth.
    read(profile != 1)  # Whether it is monochrome.
    return Sequence(size, bool(reduced), (read(8), read(8)) if read(1) else None)
