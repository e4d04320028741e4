"""Reads from napari's layers, and adds new ones that overlay them."""

import copy
import weakref
from typing import Any

import numpy as np
from napari import Viewer
from napari.layers import Image, Layer
from napari.viewer import ViewerModel

from lowlight_ext.viewer import CONTRAST_LIMITS
from napari_lowlight.messages import Result, Settings, Snapshot

HELPER_KEY = "lowlight-ext view"  # Marks a preview, an exponent map, or what was removed.
_PLACEMENT = ("scale", "rotate", "shear", "units", "axis_labels")
_sources: weakref.WeakKeyDictionary[Image, weakref.ref[Image]] = weakref.WeakKeyDictionary()


def images(viewer: ViewerModel) -> list[Image]:
    """Return the layers that can be enhanced."""
    return [
        layer
        for layer in viewer.layers
        if isinstance(layer, Image) and HELPER_KEY not in layer.metadata
    ]


def remove(viewer: Viewer, layer: Layer) -> None:
    # napari 0.10 runs its pending OpenGL commands here, in whichever context is current. In any
    # but the canvas's own, the next redraw crashes. It has no public way to the canvas.
    viewer.window._qt_viewer.canvas.native.makeCurrent()
    viewer.layers.remove(layer)


def snapshot(viewer: ViewerModel, layer: Image) -> Snapshot:
    levels = list(layer.data) if layer.multiscale else [layer.data]
    names = ("name", "rgb", "multiscale", "translate", "scale", "units", "axis_labels", "metadata")
    attributes = {name: copy.copy(getattr(layer, name)) for name in (*names, "contrast_limits")}
    attributes |= {"path": layer.source.path, "colormap": {"name": layer.colormap.name}}
    return Snapshot(levels, attributes, point(viewer, layer))


def identity(layer: Image, settings: Settings) -> tuple[Any, ...]:
    """Return what an analysis depends on, beside the pixels and the settings."""
    limits = tuple(layer.contrast_limits) if settings.options["in_range"] == CONTRAST_LIMITS else ()
    return layer.name, layer.colormap.name, layer.axis_labels, limits


def point(viewer: ViewerModel, layer: Image) -> tuple[int, ...]:
    """Return where the sliders stand, in the layer's finest pixels."""
    position = np.rint(layer.world_to_data(viewer.dims.point)).astype(int)
    return tuple(position.clip(0, np.array(layer.level_shapes[0]) - 1).tolist())


def in_view(layer: Image) -> tuple[slice, ...]:
    """Return the rows and columns on the canvas, in the layer's finest pixels."""
    factors, shape = layer.downsample_factors[layer.data_level], layer.level_shapes[0]
    starts = (layer.corner_pixels[0] * factors).astype(int).clip(0, shape - 1)
    stops = np.ceil((layer.corner_pixels[1] + 1) * factors).astype(int).clip(starts + 1, shape)
    return tuple(map(slice, starts.tolist(), stops.tolist()))


def placement(source: Image, corner: tuple[int, ...]) -> dict[str, Any]:
    """Return the transforms of a layer whose first pixel lies on `corner` of `source`."""
    offset = corner[: source.ndim]
    moved = source.affine.inverse(source.data_to_world(offset)) if any(offset) else source.translate
    kept = {name: copy.copy(getattr(source, name)) for name in _PLACEMENT}
    return kept | {"translate": np.array(moved), "affine": source.affine.affine_matrix.copy()}


def overlay(source: Image, result: Result, **attributes: Any) -> Image:
    """Return a layer of the result that looks and lies like its source."""
    multiscale = len(result.levels) > 1
    look = {"colormap": source.colormap, "blending": source.blending, "opacity": source.opacity}
    layer = Image(
        result.levels if multiscale else result.levels[0],
        rgb=result.levels[0].ndim > source.ndim,
        multiscale=multiscale,
        contrast_limits=result.limits,
        **placement(source, result.corner) | look | attributes,
    )
    layer.interpolation2d = source.interpolation2d
    _sources[layer] = weakref.ref(source)
    return layer


def source_of(layer: Image) -> Image | None:
    """Return the layer that `overlay` made this one for."""
    return _sources[layer]() if layer in _sources else None


def refill(layer: Image, source: Image, result: Result) -> None:
    layer.data = result.levels[0]
    layer.translate = placement(source, result.corner)["translate"]
    if tuple(layer.contrast_limits) != result.limits:
        layer.contrast_limits = result.limits


def add_result(viewer: ViewerModel, source: Image, layer: Image) -> None:
    """Put it on top, unless it would hide the channels that are added to its source."""
    above = list(viewer.layers)[(place := viewer.layers.index(source) + 1) :]
    hides = layer.blending != "additive" and any(each.blending == "additive" for each in above)
    viewer.layers.insert(place if hides else len(viewer.layers), layer)


def shows_through(source: Image) -> bool:
    """Return whether a source would still be seen beneath its result."""
    return source.blending in ("additive", "minimum", "multiplicative") or source.opacity < 1


def what_was_removed(source: Image, removed: Result) -> Image:
    """Grey is nothing. The layer hides all beneath it, as faint structure must not be missed."""
    look = {"colormap": "gray", "blending": "translucent", "opacity": 1}
    return overlay(
        source, removed, name=f"{source.name} removed", metadata={HELPER_KEY: "removed"}, **look
    )


def exponent_map(source: Image, result: Result) -> Image:
    return Image(
        result.exponents,
        name=f"{source.name} exponent",
        rgb=False,
        colormap="magma",
        contrast_limits=(0, 1),
        visible=False,
        metadata={HELPER_KEY: "exponent"},
        **placement(source, result.corner),
    )
