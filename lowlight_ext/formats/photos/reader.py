"""Reads the pictures that Pillow knows. Those deeper than its 8 bits are decoded by imagecodecs."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from lowlight_ext.formats import colour, exif
from lowlight_ext.formats.document import RECORD_KEY, Document, parse_record
from lowlight_ext.formats.errors import ContentError
from lowlight_ext.formats.meaning import Encoding
from lowlight_ext.formats.photos import attachments, jpeg, jpeg_2000, png
from lowlight_ext.formats.photos.picture import Stored, described, space_of, too_large
from lowlight_ext.formats.quiet import quietly

RECORD_TAG = ExifTags.Base.ImageHistory
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "JPEG2000")
_PNG_SAMPLES = {0: 1, 2: 3, 4: 2, 6: 4}


class _Found(NamedTuple):
    stored: Stored
    info: dict[str, Any]
    """What corrects Pillow's."""
    native: dict[str, Any]
    left_out: tuple[str, ...] = ()


def read(path: Path, resources: ExitStack) -> Document:
    with quietly():
        picture = resources.enter_context(_opened(path))
        # A camera's JPEG may hold previews and depth maps after the photo.
        if getattr(picture, "is_animated", False) and picture.format != "MPO":
            raise ContentError(f"it has several frames, and only a still {picture.format} is read")
        found = _READERS.get(picture.format or "", _plain)(path, picture)
        info = picture.info | found.info
        tags = exif.parsed(info["exif"]) if picture.format == "PNG" else picture.getexif()
    series = described(found.stored, info, tags.get(ExifTags.Base.Orientation))
    texts = [info.get(RECORD_KEY), info.get("comment"), exif.parsed(series.exif).get(RECORD_TAG)]
    if picture.format == "BMP" and sidecar(path).exists():
        texts = [sidecar(path).read_bytes()]
    record = next(filter(None, map(parse_record, texts)), None)
    return Document(
        "picture", [replace(series, record=record)], found.native, left_out=found.left_out
    )


def sidecar(path: Path) -> Path:
    """Where the record goes if the format has no room for it."""
    return path.with_name(f"{path.name}.lowlight.json")


def _opened(path: Path) -> Image.Image:
    try:
        return Image.open(path, formats=_FORMATS)
    except Image.DecompressionBombError as error:
        raise too_large() from error


def _plain(_: Path, picture: Image.Image) -> _Found:
    return _Found(_by_pillow(picture), {}, {})


def _by_pillow(picture: Image.Image) -> Stored:
    if picture.mode == "P":
        palette = Encoding("palette", palette=_palette(picture))
        return Stored(picture.size, 1, np.uint8, palette, lambda: np.asarray(picture))
    if picture.mode == "CMYK":
        return Stored(picture.size, 4, np.uint8, Encoding("cmyk"), lambda: np.asarray(picture))
    mode = ("L" if picture.mode in ("1", "L") else "RGB") + "A" * picture.has_transparency_data
    encoding = Encoding(space_of(len(mode)))
    return Stored(
        picture.size, len(mode), np.uint8, encoding, lambda: np.asarray(picture.convert(mode))
    )


def _palette(picture: Image.Image) -> NDArray[np.uint8]:
    picture.apply_transparency()
    return np.array(picture.getpalette("RGBA"), np.uint8).reshape(-1, 4)


def _png(path: Path, picture: Image.Image) -> _Found:
    listed = png.chunks(path)
    chunks = dict(listed)
    depth, kind = chunks[b"IHDR"][8:10]
    if picture.mode == "P":
        stored, samples = _by_pillow(picture), 3
    else:
        samples = _PNG_SAMPLES[kind] + (b"tRNS" in chunks and kind in (0, 2))
        dtype, encoding = np.uint16 if depth == 16 else np.uint8, Encoding(space_of(samples))
        stored = Stored(
            picture.size,
            samples,
            dtype,
            encoding,
            lambda: imagecodecs.png_decode(path.read_bytes()),
        )
    profile = colour.of_png(chunks, picture.info.get("icc_profile"), samples)
    native = {"PNG": [chunk for chunk in listed if _is_kept(*chunk)]}
    left_out = (attachments.GAIN_MAP,) if b"gdAT" in chunks else ()
    return _Found(stored, {"exif": chunks.get(b"eXIf"), "icc_profile": profile}, native, left_out)


def _is_kept(kind: bytes, content: bytes) -> bool:
    own = content.startswith((png.XMP_KEY, f"{RECORD_KEY}\0".encode()))
    return kind in png.COLOUR_CHUNKS or (kind in png.TEXT_CHUNKS and not own)


def _jpeg(path: Path, picture: Image.Image) -> _Found:
    content = path.read_bytes()
    stored = _by_pillow(picture)._replace(decode=lambda: jpeg.decode(content, picture))
    captions = [segment for name, segment in getattr(picture, "applist", ()) if name == "APP13"]
    return _Found(stored, {}, {"JPEG": captions}, attachments.of_jpeg(content, picture))


def _webp(path: Path, picture: Image.Image) -> _Found:
    def decode() -> NDArray[Any]:
        # Pillow would first fill all the memory that the header asks for.
        return imagecodecs.webp_decode(path.read_bytes(), hasalpha=picture.has_transparency_data)

    return _Found(_by_pillow(picture)._replace(decode=decode), {}, {})


def _jpeg_2000(path: Path, picture: Image.Image) -> _Found:
    content = path.read_bytes()
    stored = jpeg_2000.stored(content, picture.size)
    return _Found(stored, {"icc_profile": jpeg_2000.profile(content)}, {})


_READERS = {"PNG": _png, "JPEG": _jpeg, "MPO": _jpeg, "WEBP": _webp, "JPEG2000": _jpeg_2000}
