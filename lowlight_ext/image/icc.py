"""Makes ICC profiles, and converts between them with Little CMS."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Chromaticities = Sequence[float]
"""The x and y of white, red, green and blue."""
Curve = tuple[float, ...]
"""A gamma, or ICC's g, a, b, c and d: light is (ax + b)**g from x = d upwards, and cx below."""

D65 = (0.3127, 0.329)
SRGB_PRIMARIES = (*D65, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06)
SRGB_CURVE: Curve = (2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)
_HEADER_BYTES, _ENTRY_BYTES = 128, 12
_DATE = struct.pack(">6H", 2022, 1, 1, 0, 0, 0)  # Fixed, so that outputs can be reproduced.
_VERSION = b"\4\x40\0\0"  # 4.4 added the tag cicp.


def power(gamma: float) -> Curve:
    return (gamma,)


def channels(profile: bytes) -> int | None:
    return {b"GRAY": 1, b"RGB ": 3}.get(profile[16:20])


def tags(profile: bytes) -> dict[bytes, bytes]:
    start = _HEADER_BYTES + 4
    table = profile[start : start + int.from_bytes(profile[_HEADER_BYTES:start]) * _ENTRY_BYTES]
    entries = struct.iter_unpack(">4sII", table[: len(table) // _ENTRY_BYTES * _ENTRY_BYTES])
    return {name: profile[at : at + size] for name, at, size in entries}


def cicp(profile: bytes | None) -> bytes:
    """Return the four codes of ITU-T H.273 in a profile, or none."""
    return tags(profile or b"").get(b"cicp", b"")[8:12]


def make(
    primaries: Chromaticities | None, curve: Curve | NDArray[Any], codes: bytes = b""
) -> bytes:
    """Return a profile, which is for grey if there are no primaries. A curve may be a table."""
    import imagecodecs  # As below: arrays need no profile, and a GPU's machine may lack it.

    white, *colours = [(x, y, 1.0) for x, y in np.reshape(primaries or D65, (-1, 2)).tolist()]
    given: dict[str, Any] = {"primaries": sum(colours, ())} if colours else {}
    base = imagecodecs.cms_profile("rgb" if colours else "gray", whitepoint=white, gamma=1, **given)
    if isinstance(curve, tuple):
        tone = struct.pack(">4s4xH2x", b"para", 0 if len(curve) == 1 else 3)
        tone += struct.pack(f">{len(curve)}i", *(round(each * 2**16) for each in curve))
    else:
        tone = struct.pack(">4s4xI", b"curv", len(curve))
        tone += (curve * 65535).round().astype(">u2").tobytes()
    content = {name: tone if name.endswith(b"TRC") else tag for name, tag in tags(base).items()}
    if codes:
        content[b"cicp"] = b"cicp" + bytes(4) + codes
    return _assembled(base[:8] + _VERSION + base[12:24] + _DATE + base[36:_HEADER_BYTES], content)


def convert(values: NDArray[Any], source: bytes, target: bytes) -> NDArray[np.float32]:
    """Convert samples from 0 to 1, with their channels first. Light is not clipped."""
    import imagecodecs

    given = np.nan_to_num(values.reshape(len(values), -1).T.astype(np.float32))
    space = "rgb" if len(values) == 3 else "gray"
    result = imagecodecs.cms_transform(
        np.ascontiguousarray(given[None] if space == "rgb" else given),
        source,
        target,
        colorspace=space,
        outcolorspace=space,
        intent=imagecodecs.CMS.INTENT.RELATIVE_COLORIMETRIC,
        flags=imagecodecs.CMS.FLAGS.BLACKPOINTCOMPENSATION,
    )
    return np.where(np.isnan(values), np.nan, result.reshape(given.shape).T.reshape(values.shape))


def _assembled(header: bytes, content: dict[bytes, bytes]) -> bytes:
    start = _HEADER_BYTES + 4 + len(content) * _ENTRY_BYTES
    table, body, places = b"", b"", {}
    for name, tag in content.items():
        if tag not in places:  # The three curves share their bytes.
            places[tag] = start + len(body)
            body += tag + bytes(-len(tag) % 4)
        table += struct.pack(">4sII", name, places[tag], len(tag))
    return (start + len(body)).to_bytes(4) + header[4:] + len(content).to_bytes(4) + table + body
