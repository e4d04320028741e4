"""Writes PNG, JPEG, WebP and BMP."""

import json
import struct
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lowlight_ext.atomic import write_bytes
from lowlight_ext.formats import exif, units
from lowlight_ext.formats.document import RECORD_KEY, Document, Output, Series
from lowlight_ext.formats.meaning import ramp_to
from lowlight_ext.formats.photos import png
from lowlight_ext.formats.photos.picture import MOST_PIXELS
from lowlight_ext.formats.photos.planes import TRANSPOSING, as_picture, is_picture
from lowlight_ext.formats.photos.reader import RECORD_TAG, sidecar
from lowlight_ext.formats.registry import format_for
from lowlight_ext.formats.views import whole
from lowlight_ext.image import icc
from lowlight_ext.image.ranges import dtype_white

_LONGEST_SIDE = {"PNG": 1_000_000, "JPEG": 65_500, "WebP": 16_383, "BMP": MOST_PIXELS}
_WITHOUT_ALPHA = ("JPEG", "BMP")
_JPEG_SEGMENT_BYTES = 65_533
_JPEG_XMP_BYTES = _JPEG_SEGMENT_BYTES - len("http://ns.adobe.com/xap/1.0/\0")


def check(target: Path, document: Document, outputs: list[Output]) -> None:
    name, series, dtype = format_for(target).name, outputs[0].series, outputs[0].dtype
    height, width = map(series.size, "YX")
    advice = "write a .tif instead"
    if len(outputs) > 1:
        problem = "several images"
    elif document.kind == "video" and not is_picture(series):
        problem, advice = "a video", "write a .mp4, or a .tif for a stack"
    elif not is_picture(series):
        problem = f"a stack or separate channels (axes {series.axes}, shape {series.pixels.shape})"
    elif dtype != np.uint8 and (name != "PNG" or dtype != np.uint16):
        problem, advice = f"{dtype} pixels", f"{advice}, or pass --dtype uint8"
    elif max(height, width) > _LONGEST_SIDE[name] or height * width > MOST_PIXELS:
        problem = f"{width}×{height} pixels"
    elif name in _WITHOUT_ALPHA and _is_transparent(series):
        problem, advice = "transparency", "write a .png instead"
    else:
        return
    raise ValueError(f"{name} cannot hold {problem}: {advice}")


def write(path: Path, target: Path, document: Document, outputs: list[Output]) -> None:
    (output,) = outputs
    series, name = output.series, format_for(target).name
    filled = np.empty(series.pixels.shape, output.dtype)
    record = json.dumps(output.fill(filled))
    pixels = as_picture(filled, series)
    if series.alpha and name in _WITHOUT_ALPHA:
        pixels = pixels[..., :-1]
    pixels = pixels if pixels.shape[2] > 1 else pixels[..., 0]
    if series.orientation != 1:
        transposed = series.orientation in TRANSPOSING
        series = replace(series, exif=exif.settled(series.exif, transposed=transposed))
    tint = document.tint(output)
    palette = ramp_to(tint) if tint else None
    dpi = [units.per_inch(series.steps.get(axis)) or 0 for axis in "XY"]
    kept = document.native.get(name, []) if document.kind == "picture" else []
    if name == "PNG":
        if series.profile != document.series[0].profile:
            kept = [chunk for chunk in kept if chunk[0] not in png.COLOUR_CHUNKS]
        own = _chunks(series, dpi, record)
        kept = [chunk for chunk in kept if chunk not in own]
        path.write_bytes(png.encode(pixels, palette, kept + own))
        return
    options: dict[str, Any] = {"icc_profile": series.profile, "xmp": series.xmp or b""}
    options["exif"] = exif.PREFIX + exif.with_text(series.exif, RECORD_TAG, record)
    if all(0 < density < 2**16 for density in dpi):
        options["dpi"] = tuple(dpi)
    if name == "JPEG":
        options = _for_jpeg(options, output, series, record, kept, target)
    elif name == "WebP":
        # The default effort takes 15 times as long, for a file that is a seventh smaller.
        options |= {"lossless": True, "exact": True, "quality": 0, "method": 0}
    _image(pixels, palette, indexed=name == "BMP").save(path, name, **options)
    if name == "BMP":
        write_bytes(sidecar(target), record.encode())


def _is_transparent(series: Series) -> bool:
    if not series.alpha:
        return False
    alpha = whole(series.pixels).take(-1, series.axes.index("S"))
    return bool((alpha < dtype_white(alpha.dtype)).any())


def _image(pixels: NDArray[Any], palette: NDArray[Any] | None, *, indexed: bool) -> Image.Image:
    picture = Image.fromarray(pixels)
    if palette is None:
        return picture
    picture.putpalette(palette.tobytes())
    return picture if indexed else picture.convert("RGB")


def _for_jpeg(
    options: dict[str, Any],
    output: Output,
    series: Series,
    record: str,
    captions: list[bytes],
    target: Path,
) -> dict[str, Any]:
    """Exif and XMP each have to fit into one segment."""
    options = options | {"quality": 95, "subsampling": 0}
    options["extra"] = b"".join(struct.pack(">HH", 0xFFED, len(s) + 2) + s for s in captions)
    if len(options["exif"]) > _JPEG_SEGMENT_BYTES:
        options |= {"exif": exif.PREFIX + (series.exif or b""), "comment": record}
    for key, room in (("exif", _JPEG_SEGMENT_BYTES), ("xmp", _JPEG_XMP_BYTES)):
        if len(options[key]) > room:
            del options[key]
            message = f"{target}: JPEG has no room for this much {key.upper()}, which a .png keeps"
            output.note(message)
    return options


def _chunks(series: Series, dpi: list[float], record: str) -> list[png.Chunk]:
    chunks = [(b"tEXt", f"{RECORD_KEY}\0{record}".encode())]
    if series.profile:
        chunks.append((b"iCCP", b"ICC profile\0\0" + zlib.compress(series.profile)))
    if codes := icc.cicp(series.profile):
        chunks.append((b"cICP", codes))
    if series.exif:
        chunks.append((b"eXIf", series.exif))
    if series.xmp:
        chunks.append((b"iTXt", png.XMP_KEY + bytes(4) + series.xmp))
    per_metre = [round(density / 0.0254) for density in dpi]
    if all(0 < density < 2**31 for density in per_metre):
        chunks.append((b"pHYs", struct.pack(">IIB", *per_metre, 1)))
    return chunks
