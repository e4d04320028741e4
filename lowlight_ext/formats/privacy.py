"""Leaves out the metadata that could tell where, when or by whom an image was taken.

Any free text may hold a location, so only what is known to describe the pixels is kept.
"""

from dataclasses import replace
from typing import Any

from lowlight_ext.formats.document import Document, Series
from lowlight_ext.formats.photos.png import COLOUR_CHUNKS

_TIFF_COLOUR_TAGS = (318, 319)  # The white point and the primaries.
_IMAGEJ_DISPLAY = {"mode", "LUTs", "Ranges", "min", "max", "loop", "fps"}
_IMAGEJ_SCALES = {"unit", "yunit", "zunit", "tunit", "spacing", "finterval", "vunit", "cf"}
_IMAGEJ_KEYS = _IMAGEJ_DISPLAY | _IMAGEJ_SCALES | {f"c{power}" for power in range(10)}


def bare_series(series: Series) -> Series:
    return replace(series, exif=None, xmp=None, description=None)


def bare_document(document: Document) -> Document:
    series = list(map(bare_series, document.series))
    return replace(document, series=series, native=_bare_native(document))


def _bare_native(document: Document) -> Any:
    native = document.native
    if document.kind == "picture":
        return {"PNG": [chunk for chunk in native.get("PNG", ()) if chunk[0] in COLOUR_CHUNKS]}
    if document.kind == "tiff":
        return [
            each._replace(description={}, tags=[t for t in each.tags if t[0] in _TIFF_COLOUR_TAGS])
            for each in native
        ]
    if document.kind == "imagej":
        kept = {key: value for key, value in native.metadata.items() if key in _IMAGEJ_KEYS}
        return native._replace(metadata=kept)
    if document.kind == "video":
        return native._replace(tags=None)
    return None  # The writer then describes the series anew.
