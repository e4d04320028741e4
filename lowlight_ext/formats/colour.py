"""Which colour space a file states, and in which one its result is written."""

import functools
import itertools
import struct
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lowlight_ext.formats import exif
from lowlight_ext.formats.document import Document, Series
from lowlight_ext.formats.meaning import Space
from lowlight_ext.formats.registry import format_for
from lowlight_ext.formats.views import OnDemand, blocks
from lowlight_ext.image import icc
from lowlight_ext.image.colour_space import ColourSpace, profile_for
from lowlight_ext.image.managed import InSrgb, peak_of

_ADOBE_RGB = (*icc.D65, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06), icc.power(563 / 256)
_WITHOUT_PROFILE = ("BMP", "OME-Zarr")
_PNG_UNIT = 100_000
_GAMMAS = (0.1, 10)


class Written(NamedTuple):
    space: ColourSpace
    profile: bytes | None
    notes: tuple[str, ...] = ()


def of_codes(codes: Sequence[int] | None, profile: bytes | None, samples: int) -> bytes | None:
    """Settle a container's profile and its nclx. Beside HDR, a profile is only a fallback."""
    coded = profile_for(codes[0], codes[1], _channels(samples)) if codes else None
    return coded if not profile or (icc.cicp(coded) and not icc.cicp(profile)) else profile


def of_png(chunks: Mapping[bytes, bytes], profile: bytes | None, samples: int) -> bytes | None:
    """The chunks rank as in the standard: cICP, iCCP, sRGB, and then gAMA with cHRM."""
    if len(codes := chunks.get(b"cICP", b"")) == 4 and codes != icc.cicp(profile):
        return profile_for(codes[0], codes[1], _channels(samples))
    if profile or b"sRGB" in chunks:
        return profile
    exponent = int.from_bytes(chunks.get(b"gAMA", b"")) / _PNG_UNIT
    places = chunks.get(b"cHRM", b"")
    corners = [n / _PNG_UNIT for n in struct.unpack(">8I", places)] if len(places) == 32 else None
    return of_primaries(corners, exponent and 1 / exponent, samples)


def of_primaries(corners: icc.Chromaticities | None, gamma: float, samples: int) -> bytes | None:
    """`gamma` is 0 if it is not stated. With sRGB's primaries, programs write 2.2 for sRGB."""
    are_plain = corners is None or np.allclose(corners, icc.SRGB_PRIMARIES, atol=0.002)
    is_plain = not _GAMMAS[0] < gamma < _GAMMAS[1] or (are_plain and abs(gamma - 2.2) < 0.05)
    if is_plain and (are_plain or samples < 3):
        return None
    from imagecodecs import CmsError  # Training on arrays imports this module, and may lack it.

    curve = icc.SRGB_CURVE if is_plain else icc.power(gamma)
    try:
        profile = icc.make((corners or icc.SRGB_PRIMARIES) if samples >= 3 else None, curve)
    except (CmsError, ValueError):
        return None  # They span no gamut, and viewers ignore them too.
    return profile if ColourSpace.of(profile) else None


def of_exif(block: bytes | None, space: Space) -> bytes | None:
    """Cameras that are set to Adobe RGB embed no profile."""
    return icc.make(*_ADOBE_RGB) if space == "rgb" and exif.says_adobe_rgb(block) else None


def with_spaces(document: Document) -> Document:
    """In formats for science and in maps, samples are counts whatever profile comes with them."""
    if document.kind not in ("picture", "tiff"):
        return document
    return replace(document, series=[replace(s, space=_space(s)) for s in document.series])


def as_shown(series: Series) -> Series:
    """Return colour as sRGB, for a viewer that knows no other. Grey may be counts, and stays."""
    if series.space is None or not series.colour:
        return series
    stored = series.pixels
    # In 8 bits, the shadows of a dark photo would lose levels.
    dtype = np.dtype(np.float32 if stored.dtype.kind == "f" else np.uint16)
    seen = InSrgb(stored, series.space, series.axes.index("S"), dtype)
    peak = functools.cache(
        lambda: peak_of(seen, itertools.product(*blocks(stored.shape, series.axes)))
    )
    pixels = OnDemand(seen.shape, dtype, lambda at: replace(seen, peak=peak())[at], seen.chunks)
    return replace(series, pixels=pixels, profile=None, space=None)


def written_in(series: Series, dtype: np.dtype[Any], target: Path) -> Written:
    """Keep the input's space if the output can state it, and has the depth for it."""
    space, name = series.space, format_for(target).name
    assert space is not None
    if not _can_state(space, target) or not space.is_writable:
        note = f"{target}: {name} cannot keep the input's colour space, so the result is in sRGB"
        return Written(ColourSpace.srgb(space.channels), None, (note,))
    if dtype.itemsize > 1 or series.pixels.dtype.itemsize == 1 or space.suits_8_bits:
        return Written(space, space.profile)
    note = f"{target}: 8 bits cannot hold HDR, so highlights are compressed; 16 bits keep them"
    plain = space.with_srgb_curve()
    return Written(plain, plain.profile, (note,) if space.hdr else ())


def unconverted(series: Series, target: Path) -> tuple[str, ...]:
    """Return what to tell the user if the samples stay in a space that the output cannot state."""
    if series.space is None or _can_state(series.space, target):
        return ()
    return (f"{target}: {format_for(target).name} has no place for the input's colour profile",)


def _can_state(space: ColourSpace, target: Path) -> bool:
    name = format_for(target).name
    return name not in _WITHOUT_PROFILE and (name != "WebP" or space.channels == 3)


def _channels(samples: int) -> int:
    return 3 if samples >= 3 else 1


def _space(series: Series) -> ColourSpace | None:
    dtype = series.pixels.dtype
    has_white = dtype.kind == "f" or (dtype.kind == "u" and dtype.itemsize <= 2)
    in_counts = series.bits in range(9, 16) and not (series.colour or series.alpha)
    if not has_white or in_counts or series.no_data is not None:
        return None
    space = ColourSpace.of(series.profile)
    return space if space and space.channels == (3 if series.colour else 1) else None
