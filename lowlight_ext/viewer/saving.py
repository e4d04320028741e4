"""Saves layers as one OME-TIFF, in which several are its channels."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowlight_ext.formats import arrays
from lowlight_ext.formats.document import Series
from lowlight_ext.formats.views import OnDemand
from lowlight_ext.image.axes import Index
from lowlight_ext.viewer.layer import Layer
from lowlight_ext.viewer.records import joined_record


def save_layers(path: Path, layers: Sequence[Layer]) -> None:
    first = layers[0]
    series = replace(first.series, record=first.record) if len(layers) == 1 else _stacked(layers)
    if len(layers) > 1 or first.layout.channel is None:
        # The name of a lone layer is that of an image, and would set it apart as a channel.
        names = [
            layer.stated_channel or (layer.name if len(layers) > 1 else "") for layer in layers
        ]
        colours = tuple(layer.colour for layer in layers)
        series = replace(series, channel_names=tuple(filter(None, names)), channel_colours=colours)
    arrays.save_ome_tiff(path, series)


def _stacked(layers: Sequence[Layer]) -> Series:
    first = layers[0]
    for layer in layers:
        if layer.layout.channel is not None:
            raise ValueError(f"“{layer.name}” has channels of its own. Save it alone.")
        pair = f"“{first.name}” and “{layer.name}” cannot be channels of one file, as"
        if layer.pixels.shape != first.pixels.shape:
            raise ValueError(
                f"{pair} their shapes {first.pixels.shape} and {layer.pixels.shape} differ."
            )
        if (layer.series.steps, layer.series.origin) != (first.series.steps, first.series.origin):
            raise ValueError(f"{pair} their scales or places differ.")
    axis, dtype = first.layout.y, np.result_type(*(layer.pixels.dtype for layer in layers))

    def read(index: Index) -> NDArray[Any]:
        rest = (*index[:axis], *index[axis + 1 :])
        return np.stack([layer.pixels[rest] for layer in layers[index[axis]]], axis, dtype=dtype)

    shape, axes = first.pixels.shape, first.series.axes
    names = [layer.stated_channel or layer.name for layer in layers]
    return replace(
        first.series,
        pixels=OnDemand((*shape[:axis], len(layers), *shape[axis:]), dtype, read),
        axes=f"{axes[:axis]}C{axes[axis:]}",
        record=joined_record([layer.record for layer in layers], names),
    )
