"""File → Open Sample."""

from typing import Any

from lowlight_ext import samples

LayerData = tuple[Any, dict[str, Any], str]


def micrograph() -> list[LayerData]:
    attributes = {
        "name": "dim cells",
        "scale": (1.0, 0.25, 0.25),
        "units": ("µm",) * 3,
        "axis_labels": ("z", "y", "x"),
    }
    return [(samples.dim_micrograph(), attributes, "image")]


def photo() -> list[LayerData]:
    return [(samples.dim_photo(), {"name": "dim rocket", "rgb": True}, "image")]
