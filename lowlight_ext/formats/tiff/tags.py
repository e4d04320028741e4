"""What the tags of a page say about its pixels, and which of them are passed on."""

from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from lowlight_ext.formats import colour, exif, xmp
from lowlight_ext.formats.document import Step
from lowlight_ext.formats.errors import ContentError
from lowlight_ext.formats.meaning import Encoding, Extra, Space

Tag = tuple[int | str, int | str, int | None, Any, bool]
"""As tifffile writes one: code, type, count, value, and whether only the first page has it."""

NO_DATA, XMP, ORIENTATION, COLOUR_MAP = 42113, 700, 274, 320
OF_OLD_VALUES = 42112  # GDAL's statistics and scales.
_GEOGRAPHY = (33550, 33922, 34264, 34735, 34736, 34737, 50844, OF_OLD_VALUES)
_DOCUMENT_NAME, _PAGE_NAME, _IPTC = 269, 285, 33723
_CHROMATICITIES = (318, 319)  # Of white, and of the primaries.
_KEPT = (*_GEOGRAPHY, _DOCUMENT_NAME, _PAGE_NAME, *_CHROMATICITIES, _IPTC)
_RESOLUTION_UNITS = {2: "in", 3: "cm", 4: "mm", 5: "µm"}
_SPACES: dict[int, Space] = {
    PHOTOMETRIC.MINISBLACK: "grey",
    PHOTOMETRIC.MINISWHITE: "inverted",
    PHOTOMETRIC.PALETTE: "palette",
    PHOTOMETRIC.RGB: "rgb",
    PHOTOMETRIC.YCBCR: "rgb",
    PHOTOMETRIC.CIELAB: "lab",
    PHOTOMETRIC.SEPARATED: "cmyk",
}
_EXTRAS: dict[int, Extra] = {
    EXTRASAMPLE.UNSPECIFIED: "channel",
    EXTRASAMPLE.ASSOCALPHA: "premultiplied",
}


def refuse_raw(pages: list[tifffile.TiffPage]) -> None:
    """Most raw files are TIFFs whose first page is a small preview."""
    undeveloped = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
    if any(p.photometric in undeveloped or "DNGVersion" in p.tags for p in pages):
        raise ContentError("it is a camera's raw file: give it the suffix of one, such as .dng")


def encoding(page: tifffile.TiffPage, *, has_samples: bool, is_data: bool) -> Encoding:
    """In formats for science (`is_data`), a palette or min-is-white is only a way to display."""
    if page.photometric not in _SPACES:
        name = getattr(page.photometric, "name", page.photometric)
        raise ContentError(f"its photometric interpretation {name} cannot be read")
    space = _SPACES[page.photometric]
    if "PhotometricInterpretation" not in page.tags:
        space = "rgb" if page.samplesperpixel >= 3 else "grey"
    if is_data and space in ("palette", "inverted"):
        space = "grey"
    if space in ("rgb", "lab", "cmyk") and not has_samples:
        space = "grey"  # The file's own axes say that these are channels or planes.
    # A fourth sample that nothing describes is alpha to most programs that write one.
    undescribed: Extra = "alpha" if space == "rgb" else "channel"
    extra = _EXTRAS.get(page.extrasamples[0], "alpha") if page.extrasamples else undescribed
    palette = None
    if space == "palette" and (colours := page.colormap) is not None:
        palette = (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8).T
    bits = page.bitspersample if isinstance(page.bitspersample, int) else None
    no_data = str(page.tags.valueof(NO_DATA, "")).replace(",", ".").strip()
    return Encoding(space, extra, bits, palette, float(no_data) if no_data else None)


def steps(page: tifffile.TiffPage) -> dict[str, Step]:
    unit, found = _RESOLUTION_UNITS.get(page.resolutionunit), {}
    for axis in "XY":
        pixels, length = page.tags.valueof(f"{axis}Resolution", (0, 0))[:2]
        if pixels and length and (unit or pixels != length):
            found[axis] = Step(length / pixels, unit)
    return found


def exif_of(page: tifffile.TiffPage) -> bytes | None:
    file = page.parent
    if not any(tag in page.tags for tag in (*exif.DESCRIPTIVE, "ExifTag", "GPSTag")):
        return None
    with Path(file.filehandle.path).open("rb") as handle:
        return exif.from_tiff(handle, page.offset, file.byteorder, bigtiff=file.is_bigtiff)


def profile_of(page: tifffile.TiffPage, block: bytes | None) -> bytes | None:
    """Return the embedded one, or one for the colour space that Exif or the tags state."""
    if page.iccprofile or page.photometric not in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR):
        return page.iccprofile
    ratios = np.concatenate([np.ravel(page.tags.valueof(tag, ())) for tag in _CHROMATICITIES])
    is_stated = ratios.shape == (16,) and ratios.dtype.kind in "iu" and ratios.all()
    corners = (ratios[::2] / ratios[1::2]).tolist() if is_stated else None
    return colour.of_exif(block, "rgb") or colour.of_primaries(corners, 0, 3)


def xmp_of(page: tifffile.TiffPage) -> bytes | None:
    packet = page.tags.valueof(XMP)
    return xmp.settled(packet) if isinstance(packet, str | bytes) else None


def kept(page: tifffile.TiffPage) -> list[Tag]:
    """Return the tags that hold for the result as they did for the source."""
    found: list[Tag] = []
    for tag in filter(None, map(page.tags.get, _KEPT)):
        value = tag.value.encode() if isinstance(tag.value, str) else tag.value
        if isinstance(value, bytes | tuple | np.ndarray | int | float):
            value = tuple(value.ravel().tolist()) if isinstance(value, np.ndarray) else value
            found.append((tag.code, int(tag.dtype), tag.count, value, True))
    return found
