"""Whether a TIFF is whole, judged from its own offsets.

tifffile only logs that pages are missing, and goes on with those that it found.
"""

import math
import re
import struct
from typing import Any

import numpy as np
import tifffile

from lowlight_ext.formats.errors import ContentError
from lowlight_ext.formats.tiff import micro_manager
from lowlight_ext.formats.views import check_stored, too_small

_MOST_PADDING = 64
_FEWEST_TAGS = 4  # Of a page: its width and height, and the place and length of its pixels.
# Without one of these, the pixels would be read as something else.
_VITAL_TAGS = {
    258: "BitsPerSample",
    270: "ImageDescription",
    320: "ColorMap",
    330: "SubIFDs",
    339: "SampleFormat",
    347: "JPEGTables",
    33629: "UIC2tag",
    34412: "CZ_LSMINFO",
    34675: "InterColorProfile",
    42113: "GDAL_NODATA",
    50839: "IJMetadata",
}


def check_pages(file: tifffile.TiffFile) -> None:
    """Follow the chain of pages to its end, which tifffile would do for ever if it loops."""
    layout, handle = file.tiff, file.filehandle

    def number(at: int, form: str) -> int:
        if at + struct.calcsize(form) > handle.size:
            raise ContentError(f"it is cut short or damaged, at page {len(seen)}")
        handle.seek(at)
        return struct.unpack(form, handle.read(struct.calcsize(form)))[0]

    seen: set[int] = set()
    if not file.pages:
        raise ContentError("it is cut short, or holds no image")
    first = file.pages.first
    entries = first.offset + layout.tagnosize
    for index in range(number(first.offset, layout.tagnoformat)):
        code = number(entries + index * layout.tagsize, f"{layout.byteorder}H")
        if code in _VITAL_TAGS and code not in first.tags:
            raise ContentError(f"it is cut short or damaged, in its tag {_VITAL_TAGS[code]}")
    # Old ScanImage files outgrow their offsets, so tifffile finds their pages by arithmetic.
    offset = 0 if file.is_scanimage and not file.is_bigtiff else first.offset
    while offset:
        if offset in seen:
            raise ContentError("it is damaged, as its pages form a loop")
        seen.add(offset)
        count = number(offset, layout.tagnoformat)
        end = offset + layout.tagnosize + count * layout.tagsize
        # Where a file turns into zeros, the chain seems to end in good order.
        if not count or not number(end - layout.tagsize, f"{layout.byteorder}I"):
            # Some writers link to the next page before they know that there will be none.
            has_no_room = not count and handle.size - offset < _FEWEST_TAGS * layout.tagsize
            if has_no_room or 0 < micro_manager.planes_listed(file) < len(seen):
                seen.remove(offset)
                break
            raise ContentError(f"it is cut short or damaged, at page {len(seen)}")
        offset = number(end, layout.offsetformat)
    if len(file.pages) < len(seen):
        raise ContentError(f"it is damaged, at page {len(file.pages) + 1}")


def check_description(file: tifffile.TiffFile) -> None:
    """Without the whole of it, series and axes would be read as one plain stack."""
    page = file.pages.first
    tag, text = page.tags.get("ImageDescription"), page.description
    if tag is None or file.is_micromanager:  # Which has an index, and may stop before its XML.
        return
    is_unfinished = (
        re.match(r"\s*<", text) and re.search(r"<(\w+:)?OME\s", text) and "OME>" not in text
    )
    # OME-XML is written last, at the end of the file. Other descriptions are padded with zeros.
    handle, is_erased = file.filehandle, False
    is_last = tag.valueoffset + tag.count >= handle.size - 1
    if is_last and tag.valueoffset > max(page.dataoffsets, default=0) and tag.count > _MOST_PADDING:
        handle.seek(handle.size - _MOST_PADDING)
        is_erased = not any(handle.read(_MOST_PADDING))
    if is_unfinished or is_erased:
        raise ContentError("it is cut short or damaged, in its tag ImageDescription")


def check_series(stored: tifffile.TiffPageSeries, *, gaps_allowed: bool) -> None:
    """Every plane has a page, and every strip or tile lies within its file."""
    key = stored.keyframe
    if key.compression not in tifffile.TIFF.DECOMPRESSORS:
        name = getattr(key.compression, "name", key.compression)
        raise ContentError(f"its compression, {name}, cannot be read: save it with LZW or ZIP")
    if stored.dataoffset is not None and not stored.is_multifile:
        if stored.dataoffset + stored.nbytes > key.parent.filehandle.size:
            raise too_small(stored.shape)
        return
    pages = [page for page in stored if page is not None]
    missing = stored.size // max(key.size, 1) - len(pages)
    if missing > 0 and not gaps_allowed:
        raise ContentError(
            f"it is incomplete: {missing} of its {missing + len(pages)} planes are missing, or lie "
            "in other files that are not beside it"
        )
    if not all(map(_is_whole, pages)):
        raise too_small(stored.shape)


def check_compression(stored: tifffile.TiffPageSeries) -> None:
    """The size of compressed strips says nothing of their pixels, but that of the file does."""
    if not _may_be_sparse(key := stored.keyframe):
        check_stored(key.shape, np.dtype(stored.dtype), key.parent.filehandle.size)


def _may_be_sparse(key: tifffile.TiffPage) -> bool:
    """Slides and maps leave out what is empty."""
    return bool(key.is_tiled or key.nodata or "GDAL_NODATA" in key.tags)


def _is_whole(page: Any) -> bool:
    key, size = page.keyframe, page.parent.filehandle.size
    spans = list(zip(page.dataoffsets, page.databytecounts, strict=False))
    if len(spans) < math.prod(key.chunked) or any(
        at + count > size or (count and not at) for at, count in spans
    ):
        return False
    if _may_be_sparse(key):
        return True
    if key.compression == 1 and not key.is_subsampled and isinstance(key.bitspersample, int):
        return sum(count for _, count in spans) >= key.size * key.bitspersample // 8
    return all(count for _, count in spans[: math.prod(key.chunked)]) or key.is_geotiff
