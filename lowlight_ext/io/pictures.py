"""PNG, JPEG, WebP and BMP: single pictures that are decoded whole."""

import io
import json
import struct
import warnings
import zlib
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, PngImagePlugin

from lowlight_ext.atomic import write_bytes
from lowlight_ext.io import units
from lowlight_ext.io.document import RECORD_KEY, Document, Output, Record, Series, Step

FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP", ".bmp": "BMP"}
MOST_PIXELS = 178_956_970  # Pillow's own limit.
_LONGEST_SIDE = {"PNG": 1_000_000, "JPEG": 65_500, "WEBP": 16_383, "BMP": MOST_PIXELS}
_PNG_HEADER = 33  # The signature and IHDR.
_RECORD_TAG = ExifTags.Base.ImageHistory


def read(path: Path, resources: ExitStack) -> Document:
    with (
        warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
        Image.open(path, formats=[*FORMATS.values(), "TIFF"]) as picture,
    ):
        # A camera's JPEG may hold previews and depth maps after the photo.
        if getattr(picture, "n_frames", 1) > 1 and picture.format != "MPO":
            raise ValueError(f"it has several frames, which {picture.format} files must not")
        pixels, profile = _decode(picture, path)
        exif = picture.getexif()
        orientation = exif.pop(ExifTags.Base.Orientation, 1)
        text = picture.info.get(RECORD_KEY) or exif.get(_RECORD_TAG)
        dpi = picture.info.get("dpi", ())[:: -1 if orientation in (5, 6, 7, 8) else 1]
        kept_exif = exif.tobytes() if exif and picture.format != "TIFF" else None
    if sidecar(path).exists():
        text = sidecar(path).read_text("utf-8")
    samples = pixels.shape[2] if pixels.ndim == 3 else 1
    series = Series(
        upright(pixels, orientation),
        "YXS"[: pixels.ndim],
        colour=samples >= 3,
        alpha=samples in (2, 4),
        steps={axis: Step(1 / float(n), "in") for axis, n in zip("XY", dpi, strict=False) if n > 0},
        profile=profile,
        exif=kept_exif,
        record=json.loads(str(text)) if str(text).startswith('{"format_version"') else None,
    )
    return Document("picture", [series])


def check(target: Path, document: Document, outputs: list[Output]) -> None:
    """Refuse what the format cannot hold."""
    name, series, dtype = FORMATS[target.suffix.lower()], outputs[0].series, outputs[0].dtype
    height, width, samples = map(series.size, "YXS")
    advice = "write a .tif instead"
    if len(outputs) > 1:
        problem = "several images"
    elif (
        np.prod(series.pixels.shape)
        > height * width * (3 * series.colour or 1) + height * width * series.alpha
    ):
        problem = f"a stack or separate channels (axes {series.axes}, shape {series.pixels.shape})"
    elif dtype != np.uint8 and (name != "PNG" or dtype != np.uint16):
        problem, advice = f"{dtype} pixels", f"{advice}, or pass --dtype uint8"
    elif samples in (2, 4) and name in ("JPEG", "BMP"):
        problem, advice = "transparency", "write a .png instead"
    elif max(height, width) > _LONGEST_SIDE[name] or height * width > MOST_PIXELS:
        problem = f"{width}×{height} pixels"
    else:
        return
    raise ValueError(f"{name} cannot hold {problem}: {advice}")


def write(path: Path, target: Path, document: Document, outputs: list[Output]) -> None:
    (output,) = outputs
    series, name = output.series, FORMATS[path.suffix.lower()]
    pixels = np.empty(series.pixels.shape, output.dtype)
    record = output.fill(pixels)
    present = [series.axes.index(letter) for letter in "YXS" if letter in series.axes]
    pixels = np.moveaxis(pixels, present, range(len(present))).reshape(*map(series.size, "YX"), -1)
    pixels = upright(pixels if pixels.shape[2] > 1 else pixels[..., 0], series.orientation)
    dpi = [units.per_inch(series.steps.get(axis)) or 0 for axis in "XY"]
    if name == "PNG":
        path.write_bytes(_png(pixels, series, dpi, record))
        return
    exif = Image.Exif()
    exif.load(series.exif or b"")
    exif[_RECORD_TAG] = json.dumps(record)
    options: dict[str, Any] = {"exif": exif, "icc_profile": series.profile}
    if all(0 < density < 2**16 for density in dpi):
        options["dpi"] = tuple(dpi)
    if name == "JPEG":
        options |= {"quality": 95, "subsampling": 0}
    elif name == "WEBP":
        options |= {"lossless": True, "exact": True}
    Image.fromarray(pixels).save(path, name, **options)
    if name == "BMP":
        write_bytes(sidecar(target), json.dumps(record).encode())


def sidecar(path: Path) -> Path:
    """Where the record goes if the format has no room for it."""
    return path.with_name(f"{path.name}.lowlight.json")


def upright(pixels: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Turn Y×X×… pixels as an Exif or TIFF orientation says."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    rows, columns = orientation in (3, 4, 7, 8), orientation in (2, 3, 6, 7)
    return np.ascontiguousarray(pixels[:: -1 if rows else 1, :: -1 if columns else 1])


def _decode(picture: Image.Image, path: Path) -> tuple[NDArray[Any], bytes | None]:
    profile = picture.info.get("icc_profile") or None
    if picture.format == "PNG":
        return imagecodecs.png_decode(path.read_bytes()), profile  # Pillow cuts colour to 8 bits.
    if picture.mode == "CMYK" and profile:
        srgb = ImageCms.createProfile("sRGB")
        converted = ImageCms.profileToProfile(picture, io.BytesIO(profile), srgb, outputMode="RGB")
        return np.asarray(converted), None
    mode = "L" if picture.mode in ("1", "L") else "RGBA" if picture.has_transparency_data else "RGB"
    return np.asarray(picture.convert(mode)), None if picture.mode == "LAB" else profile


def _png(pixels: NDArray[Any], series: Series, dpi: list[float], record: Record) -> bytes:
    chunks = {b"tEXt": f"{RECORD_KEY}\0{json.dumps(record)}".encode()}
    if series.profile:
        chunks[b"iCCP"] = b"ICC profile\0\0" + zlib.compress(series.profile)
    if series.exif:
        chunks[b"eXIf"] = series.exif.removeprefix(b"Exif\0\0")
    per_metre = [round(density / 0.0254) for density in dpi]
    if all(0 < density < 2**31 for density in per_metre):
        chunks[b"pHYs"] = struct.pack(">IIB", *per_metre, 1)
    encoded, file = imagecodecs.png_encode(pixels, level=3), io.BytesIO()
    file.write(encoded[:_PNG_HEADER])
    for kind, content in chunks.items():
        PngImagePlugin.putchunk(file, kind, content)
    file.write(encoded[_PNG_HEADER:])
    return file.getvalue()
