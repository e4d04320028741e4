"""The stored samples of a TIFF's series, read a part at a time."""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import PHOTOMETRIC

from lowlight_ext.formats.errors import ContentError
from lowlight_ext.formats.photos.planes import mirrored
from lowlight_ext.formats.views import OnDemand, mapped, stacked
from lowlight_ext.image.axes import Index, Source

_SMALL_BYTES = 2**26  # Up to this, a series or a page is decoded in one piece.
_SMALLEST_CHUNK = 2**17  # In bytes. zarr takes longer to fetch a smaller one than to decode it.
_JPEG = (6, 7, 33003, 33005, 34892)


class Decoder:
    """Holds only what it decoded last, however many series the file has."""

    def __init__(self) -> None:
        self._latest = functools.lru_cache(maxsize=1)(lambda decode, part: decode(part))

    def pixels(self, stored: tifffile.TiffPageSeries) -> tuple[Source, tuple[int, ...] | None]:
        """Return them with the shape of what is decoded at once, if they are streamed."""
        shape, dtype, page = stored.shape, np.dtype(stored.dtype), stored.keyframe
        if page.photometric == PHOTOMETRIC.YCBCR and page.compression not in _JPEG:
            return self._by_page(stored, _from_ycbcr)
        if page.bitspersample == 24 and dtype.kind == "u":
            return self._by_page(stored, _from_three_bytes)
        if stored.dataoffset is not None and not stored.is_multifile and not stored.transform:
            path, order = Path(page.parent.filehandle.path), page.parent.byteorder
            return mapped(path, stored.dataoffset, shape, dtype.newbyteorder(order)), None
        in_one_piece = stored.size == page.size and math.prod(page.chunked) == 1
        if stored.nbytes <= _SMALL_BYTES or in_one_piece:
            whole = OnDemand(shape, dtype, lambda index: self._latest(_whole, stored)[index])
            return whole, None if stored.nbytes <= _SMALL_BYTES else shape
        # zarr is slow to import, and only large compressed files need it.
        from lowlight_ext.formats.tiff.chunks import as_array

        is_finely_cut = math.prod(page.chunks) * dtype.itemsize < _SMALLEST_CHUNK
        mode = "page" if page.nbytes <= _SMALL_BYTES and is_finely_cut else "strile"
        array = as_array(stored.aszarr(level=0, chunkmode=mode))
        return OnDemand(shape, dtype, array.__getitem__), array.chunks

    def _by_page(
        self, stored: tifffile.TiffPageSeries, decode: Callable[[Any], NDArray[Any]]
    ) -> tuple[Source, tuple[int, ...]]:
        plane = stored.keyframe.shape
        outer = stored.shape[: -len(plane)]

        def read(position: tuple[int, ...], index: Index) -> NDArray[Any]:
            number = np.ravel_multi_index(position, outer) if outer else 0
            return self._latest(decode, stored[int(number)])[index]

        source = stacked(stored.shape, np.dtype(stored.dtype), len(outer), read)
        return source, (*[1] * len(outer), *plane)


def _whole(stored: tifffile.TiffPageSeries) -> NDArray[Any]:
    return stored.asarray().reshape(stored.shape)


def _from_ycbcr(page: Any) -> NDArray[Any]:
    """tifffile makes RGB of it only within JPEG, so libtiff decodes these pages."""
    key, content = page.keyframe, Path(page.parent.filehandle.path).read_bytes()
    if key.bitspersample != 8:
        raise ContentError("YCbCr is read only with samples of 8 bits")
    pixels = imagecodecs.tiff_decode(content, page.index, asrgb=True)[..., :3]
    # libtiff mirrors but never transposes. This undoes it, as the result keeps the tag.
    pixels = mirrored(pixels, key.tags.valueof("Orientation"))
    return np.moveaxis(pixels, -1, key.axes.index("S"))


def _from_three_bytes(page: Any) -> NDArray[Any]:
    """tifffile scrambles these, and not in the same way with each release of imagecodecs."""
    key, file = page.keyframe, page.parent
    if key.is_tiled or key.predictor != 1:
        raise ContentError("samples of 24 bits are read only from strips without a predictor")
    strips = file.filehandle.read_segments(page.dataoffsets, page.databytecounts, sort=False)
    content = b"".join(tifffile.TIFF.DECOMPRESSORS[key.compression](strip) for strip, _ in strips)
    digits = np.frombuffer(content, np.uint8, 3 * key.size).reshape(*key.shape, 3)
    return digits @ np.array([1, 2**8, 2**16], np.uint32)[:: 1 if file.byteorder == "<" else -1]
