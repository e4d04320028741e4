"""Reads the pictures that Pillow knows. Those deeper than its 8 bits are decoded by imagecodecs."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from lowlight_ext.formats import exif, units
from lowlight_ext.formats.document import RECORD_KEY, Document, Series, parse_record
from lowlight_ext.formats.errors import ContentError
from lowlight_ext.formats.meaning import Encoding, Space, interpret
from lowlight_ext.formats.photos import png
from lowlight_ext.formats.photos.planes import TRANSPOSING, upright
from lowlight_ext.formats.quiet import quietly
from lowlight_ext.formats.views import OnDemand

MOST_PIXELS = 178_956_970  # Pillow's own limit.
RECORD_TAG = ExifTags.Base.ImageHistory
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "AVIF", "JPEG2000")
_PNG_SAMPLES = {0: 1, 2: 3, 4: 2, 6: 4}
_METADATA_BYTES = 2**20  # Within which a container describes its coded pixels.


class Stored(NamedTuple):
    """A picture's pixels before they are decoded."""

    samples: int
    dtype: type[np.generic]
    encoding: Encoding
    decode: Callable[[], NDArray[Any]]


def read(path: Path, resources: ExitStack) -> Document:
    with quietly():
        try:
            picture = resources.enter_context(Image.open(path, formats=_FORMATS))
        except Image.DecompressionBombError as error:
            raise ContentError(f"it is past the limit of {MOST_PIXELS:,} pixels") from error
        # A camera's JPEG may hold previews and depth maps after the photo.
        if getattr(picture, "is_animated", False) and picture.format != "MPO":
            raise ContentError(f"it has several frames, and only a still {picture.format} is read")
        info, native = dict(picture.info), {}
        if picture.format == "PNG":
            chunks = png.chunks(path)
            stored = _png(path, picture, dict(chunks))
            info["exif"] = dict(chunks).get(b"eXIf")
            orientation = exif.parsed(info["exif"]).get(ExifTags.Base.Orientation)
            native["PNG"] = [chunk for chunk in chunks if _is_kept(*chunk)]
        else:
            decoders = {"AVIF": _avif, "JPEG2000": _jpeg_2000}
            stored = decoders.get(picture.format or "", _by_pillow)(path, picture)
            orientation = picture.getexif().get(ExifTags.Base.Orientation)
            native["JPEG"] = [s for name, s in getattr(picture, "applist", ()) if name == "APP13"]
    series = described(picture.size, stored, info, orientation)
    texts = [info.get(RECORD_KEY), info.get("comment"), exif.parsed(series.exif).get(RECORD_TAG)]
    if picture.format == "BMP" and sidecar(path).exists():
        texts = [sidecar(path).read_bytes()]
    record = next(filter(None, map(parse_record, texts)), None)
    return Document("picture", [replace(series, record=record)], native)


def described(
    size: tuple[int, int], stored: Stored, info: dict[Any, Any], orientation: object
) -> Series:
    """Make an upright series from metadata under Pillow's names. Its pixels are decoded once."""
    if size[0] * size[1] > MOST_PIXELS:
        raise ContentError(f"its size {size} is past the limit of {MOST_PIXELS:,} pixels")
    transposed = orientation in TRANSPOSING
    plane = size if transposed else size[::-1]
    shape = (*plane, stored.samples) if stored.samples > 1 else plane

    @functools.cache
    def decoded() -> NDArray[Any]:
        pixels = upright(stored.decode(), orientation)
        if pixels.shape != shape or pixels.dtype != stored.dtype:
            raise ContentError(f"its pixels of shape {pixels.shape} contradict its header")
        return pixels

    dpi = info.get("dpi", ())[:: -1 if transposed else 1]
    inches = {axis: 1 / float(count) for axis, count in zip("XY", dpi, strict=False) if count > 0}
    series = Series(
        OnDemand(shape, np.dtype(stored.dtype), lambda index: decoded()[index]),
        "YXS"[: len(shape)],
        steps=units.steps("in", **inches),
        profile=info.get("icc_profile") or None,
        exif=exif.settled(info.get("exif"), transposed=transposed),
        xmp=exif.settled_xmp(info.get("xmp") or info.get("XML:com.adobe.xmp")),
    )
    return interpret(series, stored.encoding)


def sidecar(path: Path) -> Path:
    """Where the record goes if the format has no room for it."""
    return path.with_name(f"{path.name}.lowlight.json")


def _space(samples: int) -> Space:
    return "rgb" if samples >= 3 else "grey"


def _by_pillow(_: Path, picture: Image.Image) -> Stored:
    if picture.mode == "P":
        palette = Encoding("palette", palette=_palette(picture))
        return Stored(1, np.uint8, palette, lambda: np.asarray(picture))
    if picture.mode == "CMYK":
        return Stored(4, np.uint8, Encoding("cmyk"), lambda: np.asarray(picture))
    mode = ("L" if picture.mode in ("1", "L") else "RGB") + "A" * picture.has_transparency_data
    encoding = Encoding(_space(len(mode)))
    return Stored(len(mode), np.uint8, encoding, lambda: np.asarray(picture.convert(mode)))


def _palette(picture: Image.Image) -> NDArray[np.uint8]:
    picture.apply_transparency()
    return np.array(picture.getpalette("RGBA"), np.uint8).reshape(-1, 4)


def _png(path: Path, picture: Image.Image, chunks: dict[bytes, bytes]) -> Stored:
    if picture.mode == "P":
        return _by_pillow(path, picture)
    depth, kind = chunks[b"IHDR"][8:10]
    samples = _PNG_SAMPLES[kind] + (b"tRNS" in chunks and kind in (0, 2))
    dtype = np.uint16 if depth == 16 else np.uint8
    encoding = Encoding(_space(samples))
    return Stored(samples, dtype, encoding, lambda: imagecodecs.png_decode(path.read_bytes()))


def _is_kept(kind: bytes, content: bytes) -> bool:
    own = content.startswith((png.XMP_KEY, f"{RECORD_KEY}\0".encode()))
    return kind in png.COLOUR_CHUNKS or (kind in png.TEXT_CHUNKS and not own)


def _avif(path: Path, picture: Image.Image) -> Stored:
    content = path.read_bytes()
    flags = content[content.index(b"av1C", 0, _METADATA_BYTES) + 6]
    if not flags & 0x40:
        return _by_pillow(path, picture)
    return _decoded(imagecodecs.avif_decode(content), bits=12 if flags & 0x20 else 10)


def _jpeg_2000(path: Path, picture: Image.Image) -> Stored:
    if picture.mode in ("P", "CMYK"):
        return _by_pillow(path, picture)
    content = path.read_bytes()
    depth = content[content.index(b"\xff\x4f\xff\x51") + 42]  # Of the first component, less one.
    return _decoded(imagecodecs.jpeg2k_decode(content, planar=False), bits=(depth & 0x7F) + 1)


def _decoded(pixels: NDArray[Any], bits: int) -> Stored:
    samples = pixels.shape[2] if pixels.ndim == 3 else 1
    return Stored(samples, pixels.dtype.type, Encoding(_space(samples), bits=bits), lambda: pixels)
