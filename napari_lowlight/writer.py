"""Saves image layers as one OME-TIFF. napari's own writer drops the scale and the record."""

from pathlib import Path
from typing import Any

from lowlight_ext.viewer import Layer, save_layers


def write_ome_tiff(path: str, layers: list[tuple[Any, dict[str, Any], str]]) -> list[str]:
    described = [
        Layer(list(data) if own.get("multiscale") else [data], own) for data, own, _ in layers
    ]
    try:
        save_layers(Path(path), described)
    except ValueError as error:  # napari would take it to mean that there is no writer.
        raise OSError(str(error)) from error
    return [path]
