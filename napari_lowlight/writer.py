"""Saves an image layer as OME-TIFF. napari's own writer drops the scale and the record."""

from pathlib import Path
from typing import Any

from lowlight_ext.viewer import Layer


def write_ome_tiff(path: str, data: Any, attributes: dict[str, Any]) -> list[str]:
    Layer(list(data) if attributes.get("multiscale") else [data], attributes).save(Path(path))
    return [path]
