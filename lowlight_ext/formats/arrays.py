"""Saves images that come from memory and not from a file, such as napari's layers."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lowlight_ext.formats import dispatch
from lowlight_ext.formats.document import Document, Output, Record, Series, Step
from lowlight_ext.formats.views import OnDemand, Shifted, blocks
from lowlight_ext.image.axes import Grid, Index, Sink, shape_of


def save_ome_tiff(path: Path, series: Series) -> None:
    """Write `series` with its metadata and its record, a part at a time."""
    grid, record = blocks(series.pixels.shape, series.axes), series.record or {}

    def fill(sink: Sink) -> Record:
        for block in itertools.product(*grid):
            sink[block] = np.asarray(series.pixels[block])
        return record

    output = Output(series, np.dtype(series.pixels.dtype), grid, fill, rescaled=False)
    _save(path, Document("ome-tiff", [series]), output)


def fill_ome_zarr(
    path: Path, series: Series, dtype: np.dtype[Any], grid: Grid, fill: Callable[[Sink], Record]
) -> list[Any]:
    """Make a new store of the part of `series` that `grid` covers, with other pixels.

    `fill` writes each tile at its place in the whole of `series`, and returns the record. The
    levels come back as dask arrays, finest first, with the axes of `series`.
    """
    import dask.array as da  # Optional, and like zarr slow to import.

    from lowlight_ext.formats import zarr_writer

    if path.exists():
        raise FileExistsError(f"{path} exists. Choose a new name for the store.")
    region = tuple(slice(spans[0].start, spans[-1].stop) for spans in grid)
    part = _cropped(series, region)
    output = Output(part, dtype, grid, lambda sink: fill(Shifted(sink, region)))
    _save(path, Document("ome-zarr", [part]), output)
    back = np.argsort(zarr_writer.stored_order(part)).tolist()
    levels = zarr_writer.stored_levels(path)
    return [da.from_array(level, chunks=level.chunks).transpose(back) for level in levels]


def _save(path: Path, document: Document, output: Output) -> None:
    dispatch.check_writable(path, document, [output])
    dispatch.write(path, document, [output])


def _cropped(series: Series, region: Index) -> Series:
    def read(index: Index) -> Any:
        pairs = zip(index, region, strict=True)
        return series.pixels[tuple(slice(r.start + s.start, r.start + s.stop) for s, r in pairs)]

    origin = {
        letter: series.origin.get(letter, 0) + span.start * series.steps.get(letter, Step(1)).size
        for letter, span in zip(series.axes, region, strict=True)
        if letter in "TZYX"
    }
    pixels = OnDemand(shape_of(region), series.pixels.dtype, read)
    return replace(series, pixels=pixels, origin=origin)
