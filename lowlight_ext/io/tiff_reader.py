"""Reads TIFF, with ImageJ's and OME's metadata, as what it shows."""

import contextlib
import functools
import logging
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from lowlight_ext.image.axes import Index, Source
from lowlight_ext.image.ranges import cast, dtype_white
from lowlight_ext.io import imagej, ome_xml, pictures
from lowlight_ext.io.document import RECORD_KEY, Document, Series, Step
from lowlight_ext.io.views import OnDemand, mapped

_SMALL_BYTES = 2**26  # Up to this, a series or a page is decoded in one piece.
_RESOLUTION_UNITS = {2: "in", 3: "cm", 4: "mm", 5: "µm"}
_DIRECT = {
    PHOTOMETRIC.MINISBLACK,
    PHOTOMETRIC.MINISWHITE,
    PHOTOMETRIC.RGB,
    PHOTOMETRIC.PALETTE,
}


def read(path: Path, resources: contextlib.ExitStack) -> Document:
    with _failing_on_logged_errors():
        return _document(path, resources.enter_context(tifffile.TiffFile(path)))


def _document(path: Path, file: tifffile.TiffFile) -> Document:
    if not file.series:
        raise ValueError("it holds no image")
    first = file.series[0]
    page = first.keyframe
    if page.photometric not in _DIRECT and not _is_jpeg_colour(page):
        return pictures.read(path, contextlib.ExitStack())  # CMYK and Lab, which only photos use.
    # In these two, a colour map is a way to display the data.
    scientific = file.is_imagej or file.is_ome
    series = [_series(path, file, each, as_shown=not scientific) for each in file.series]
    if first.kind == "ome":
        return ome_xml.describe(file.ome_metadata or "", series)
    if first.kind == "imagej":
        return imagej.describe(file, series[0])
    for index, metadata in enumerate((file.shaped_metadata or ())[: len(series)]):
        series[index] = replace(series[index], record=metadata.get(RECORD_KEY))
    return Document("tiff", series, file.shaped_metadata or [{"description": page.description}])


def _series(
    path: Path, file: tifffile.TiffFile, stored: tifffile.TiffPageSeries, *, as_shown: bool
) -> Series:
    page = stored.keyframe
    axes = "".join(letter if letter in "TZCYXS" else "Q" for letter in stored.axes)
    colour = "S" in axes and (page.photometric == PHOTOMETRIC.RGB or _is_jpeg_colour(page))
    extra = page.samplesperpixel - (3 if colour else 1)
    alpha = extra == 1 and (colour or any(page.extrasamples))
    pixels, chunks = _pixels(path, file, stored)
    series = Series(
        pixels,
        axes,
        colour=colour and extra <= 1,
        alpha=alpha,
        steps=_steps(page),
        profile=page.iccprofile,
        orientation=int(page.tags.valueof("Orientation", 1)),
        chunks=chunks,
    )
    size = stored.parent.filehandle.size if stored.parent else math.inf
    ends = (
        start + count for start, count in zip(page.dataoffsets, page.databytecounts, strict=False)
    )
    claimed = page.size * page.bitspersample // 8 if page.compression == 1 else 0
    stored_bytes = claimed if page.is_tiled else size
    if len(page.dataoffsets) < math.prod(page.chunked) or max(*ends, claimed) > max(
        size, stored_bytes
    ):
        raise ValueError(
            f"it is cut short, or too small for the shape {stored.shape} that it claims"
        )
    if as_shown and page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        return _through_palette(series, page.colormap)
    if pixels.dtype == bool:
        series = _converted(series, np.dtype(np.uint8), lambda part: part * np.uint8(255))
    if as_shown and page.photometric == PHOTOMETRIC.MINISWHITE:
        return _inverted(series, 8 if pixels.dtype == bool else page.bitspersample)
    if alpha and EXTRASAMPLE.ASSOCALPHA in page.extrasamples:
        return _converted(series, pixels.dtype, functools.partial(_straight, axis=axes.index("S")))
    return series


def _pixels(
    path: Path, file: tifffile.TiffFile, stored: tifffile.TiffPageSeries
) -> tuple[Source, tuple[int, ...] | None]:
    shape, dtype, page = stored.shape, np.dtype(stored.dtype), stored.keyframe
    if stored.dataoffset is not None and not stored.is_multifile:
        if stored.dataoffset + stored.nbytes > file.filehandle.size:
            raise ValueError(f"it is cut short, or too small for the shape {shape} that it claims")
        return mapped(path, stored.dataoffset, shape, dtype.newbyteorder(file.byteorder)), None
    if stored.nbytes <= _SMALL_BYTES:
        decoded = functools.cache(stored.asarray)
        return OnDemand(shape, dtype, lambda index: decoded()[index]), None
    import zarr  # Slow to import, and only large compressed files need it.

    store = stored.aszarr(level=0, chunkmode="page" if page.nbytes <= _SMALL_BYTES else "strile")
    array = zarr.open_array(store, mode="r")
    return OnDemand(shape, dtype, array.__getitem__), array.chunks


def _is_jpeg_colour(page: tifffile.TiffPage) -> bool:
    """Such pages are RGB once they are decoded."""
    return page.photometric == PHOTOMETRIC.YCBCR and page.compression in (6, 7)


def _steps(page: tifffile.TiffPage) -> dict[str, Step]:
    unit, steps = _RESOLUTION_UNITS.get(page.resolutionunit), {}
    for axis in "XY":
        pixels, length = page.tags.valueof(f"{axis}Resolution", (0, 0))
        if pixels and length and (unit or pixels != length):
            steps[axis] = Step(length / pixels, unit)
    return steps


def _converted(series: Series, dtype: np.dtype[Any], convert: Any) -> Series:
    """`convert` is given all the samples of each pixel."""
    source, samples = series.pixels, series.axes.find("S")

    def read(index: Index) -> NDArray[Any]:
        if samples < 0:
            return convert(source[index])
        everything = (*index[:samples], slice(0, source.shape[samples]), *index[samples + 1 :])
        return convert(source[everything])[(slice(None),) * samples + (index[samples],)]

    return replace(series, pixels=OnDemand(source.shape, dtype, read))


def _inverted(series: Series, bits: int) -> Series:
    dtype = series.pixels.dtype
    white = {"f": 1, "i": -1, "u": 2**bits - 1}[dtype.kind]

    def invert(pixels: NDArray[Any]) -> NDArray[Any]:
        shown = white - pixels
        if series.alpha:
            alpha = (slice(None),) * series.axes.index("S") + (-1,)
            shown[alpha] = pixels[alpha]
        return shown

    return _converted(series, dtype, invert)


def _straight(pixels: NDArray[Any], axis: int) -> NDArray[Any]:
    """Undo premultiplied alpha, which brightening would leave inconsistent."""
    colours, alpha = np.split(pixels, [-1], axis)
    opacity = np.where(alpha > 0, alpha / dtype_white(pixels.dtype), 1)
    return np.concatenate([cast(colours / opacity, pixels.dtype), alpha], axis)


def _through_palette(series: Series, colormap: NDArray[Any]) -> Series:
    indices = series.pixels
    colours = (colormap >> 8 if colormap.max() > 255 else colormap).astype(np.uint8).T

    def read(index: Index) -> NDArray[Any]:
        return colours[:, index[-1]].take(indices[index[:-1]], axis=0)

    pixels = OnDemand((*indices.shape, 3), colours.dtype, read)
    chunks = series.chunks and (*series.chunks, 3)
    return replace(series, pixels=pixels, axes=f"{series.axes}S", colour=True, chunks=chunks)


@contextlib.contextmanager
def _failing_on_logged_errors() -> Iterator[None]:
    """tifffile logs that pages are missing and goes on, which would drop planes unnoticed."""
    problems = []

    def note(record: logging.LogRecord) -> bool:
        text = record.getMessage()
        lost = record.levelno >= logging.ERROR or "Missing data" in text or "is missing" in text
        if lost and "TiffTag" not in text:
            problems.append(text.rpartition("> ")[2])
        return False

    tifffile.logger().addFilter(note)
    try:
        yield
    finally:
        tifffile.logger().removeFilter(note)
    if problems:
        raise ValueError(f"it is damaged or incomplete: {problems[0]}")
