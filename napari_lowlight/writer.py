"""Saves an image layer as OME-TIFF. napari's own writer drops the scale and the record."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np

from lowlight_ext.image.axes import Sink
from lowlight_ext.io import formats
from lowlight_ext.io.document import RECORD_KEY, Document, Output, Record
from lowlight_ext.pipeline.tiles import tile_grid
from napari_lowlight.series import as_series


def write_ome_tiff(path: str, data: Any, attributes: dict[str, Any]) -> list[str]:
    pixels = data[0] if attributes.get("multiscale") else data
    series, layout = as_series(pixels, attributes, "auto")
    record = attributes.get("metadata", {}).get(RECORD_KEY, {})
    grid = tile_grid(layout, 4096, 1, all_channels=True)

    def fill(sink: Sink) -> Record:
        for tile in itertools.product(*grid):
            sink[tile] = np.asarray(pixels[tile])
        return record

    document = Document("ome-tiff", [series])
    outputs = [Output(series, np.dtype(pixels.dtype), grid, record, fill)]
    formats.check_writable(Path(path), document, outputs)
    formats.write(Path(path), document, outputs)
    return [path]
