"""What stored samples mean: depth, palette, inks, colour or stains, alpha, and no data.

A reader says how its file encodes them. Whatever the format, the rest is decided here.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from lowlight_ext.formats.document import PRIMARIES, Colour, Series
from lowlight_ext.formats.errors import ContentError
from lowlight_ext.formats.views import OnDemand
from lowlight_ext.image.axes import Index
from lowlight_ext.image.ranges import cast, dtype_white

Space = Literal["grey", "inverted", "palette", "rgb", "lab", "cmyk"]
Extra = Literal["alpha", "premultiplied", "channel"]
Conversion = Callable[[NDArray[Any]], NDArray[Any]]

_SAMPLES: dict[Space, int] = {"rgb": 3, "lab": 3, "cmyk": 4}
_HUE_TOLERANCE = 2  # Of 255: what rounding does to a ramp of one colour.


@dataclass(frozen=True)
class Encoding:
    space: Space
    extra: Extra = "alpha"
    """What a sample beyond those of the space is. Several are always channels."""
    bits: int | None = None
    """The depth that the file states, which may be less than that of the dtype."""
    palette: NDArray[np.uint8] | None = None
    """N×3, or N×4 with alpha."""
    no_data: float | None = None
    counts: bool = True
    """Whether grey of more than 8 bits may be a camera's counts."""


def interpret(stored: Series, encoding: Encoding) -> Series:
    """Return the series as it shows. `stored` has the samples of a pixel, if several, along S."""
    space = encoding.space
    extras = stored.size("S") - _SAMPLES.get(space, 1)
    if extras < 0:
        raise ContentError(f"it has too few samples for {space.upper()}: {stored.size('S')}")
    alpha = extras == 1 and encoding.extra != "channel"
    series = replace(stored, colour=space in _SAMPLES, alpha=alpha, bits=encoding.bits)
    if space == "palette":
        return _through_palette(series, encoding)
    series = _at_full_depth(series, counts=encoding.counts)
    if space == "inverted":
        series = _inverted(series)
    if space == "lab":
        series = replace(_converted(series, _from_lab), profile=None)
    if space == "cmyk":
        series = _from_inks(series)
    if alpha and encoding.extra == "premultiplied":
        series = _converted(series, _straight)
    if extras and not alpha:
        series = _as_channels(series)
    if encoding.no_data is not None and series.pixels is stored.pixels:
        series = _without_fill(series, encoding.no_data)
    return series


def ramp_to(colour: Colour) -> NDArray[np.uint8]:
    """Return the 256×3 palette that shows a channel in `colour`."""
    return np.linspace(0, colour, 256).round().astype(np.uint8)


def _converted(
    series: Series, convert: Conversion, dtype: Any = None, samples: int | None = None
) -> Series:
    """`convert` is given all the samples of each pixel, on the last axis."""
    source, had = series.pixels, series.axes.find("S")
    samples = samples or series.size("S")
    axes = series.axes + "S" * (had < 0 and samples > 1)
    has = axes.find("S")

    def resized(sizes: tuple[int, ...]) -> tuple[int, ...]:
        return sizes if has < 0 else (*sizes[:has], samples, *sizes[has + 1 :])

    def read(index: Index) -> NDArray[Any]:
        if had < 0:
            pixels = source[index[: len(source.shape)]][..., None]
        else:
            everything = (*index[:had], slice(0, source.shape[had]), *index[had + 1 :])
            pixels = np.moveaxis(source[everything], had, -1)
        result = convert(pixels)
        return result[..., 0] if has < 0 else np.moveaxis(result[..., index[has]], -1, has)

    pixels = OnDemand(resized(source.shape), np.dtype(dtype or source.dtype), read)
    chunks = series.chunks and resized(series.chunks)
    return replace(series, pixels=pixels, axes=axes, chunks=chunks)


def _at_full_depth(series: Series, *, counts: bool) -> Series:
    """Grey of more than 8 bits is left in the camera's counts. Elsewhere white is the dtype's."""
    dtype = series.pixels.dtype
    bits = 1 if dtype.kind == "b" else series.bits
    if dtype.kind not in "ub" or bits is None or bits >= dtype.itemsize * 8:
        return series
    if counts and bits > 8 and not series.colour and not series.alpha:
        return series
    twin = np.dtype(np.uint8 if bits < 8 else np.uint16)
    factor = np.float32(dtype_white(twin) / (2**bits - 1))
    return _converted(series, lambda pixels: cast(pixels * factor, twin), twin)


def _inverted(series: Series) -> Series:
    dtype = series.pixels.dtype
    in_counts = series.bits is not None and series.bits > 8 and not series.alpha
    top = 2 ** (series.bits or 0) - 1 if in_counts else int(dtype_white(dtype))
    white = {"f": 1, "i": -1, "u": top}[dtype.kind]

    def invert(pixels: NDArray[Any]) -> NDArray[Any]:
        shown = white - pixels
        if series.alpha:
            shown[..., -1] = pixels[..., -1]
        return shown

    return _converted(series, invert)


def _straight(pixels: NDArray[Any]) -> NDArray[Any]:
    """Undo premultiplied alpha, which brightening would leave inconsistent."""
    colours, alpha = pixels[..., :-1], pixels[..., -1:]
    opacity = np.where(alpha > 0, alpha / dtype_white(pixels.dtype), 1)
    return np.concatenate([cast(colours / opacity, pixels.dtype), alpha], -1)


def _from_lab(pixels: NDArray[Any]) -> NDArray[Any]:
    """Lightness fills the dtype. The other two are signed, and fill it from -128 to 128."""
    import imagecodecs  # As below: training on arrays imports this module, and may lack it.

    white, signed = dtype_white(pixels.dtype), pixels[..., 1:3].astype(f"i{pixels.itemsize}")
    lab = np.concatenate([pixels[..., :1] * (100 / white), signed * (256 / (white + 1))], -1)
    profiles = map(imagecodecs.cms_profile, ("lab4", "srgb"))
    rgb = imagecodecs.cms_transform(
        lab.reshape(1, -1, 3), *profiles, colorspace="lab", outcolorspace="rgb"
    )
    return np.concatenate([cast(rgb.reshape(lab.shape) * white, pixels.dtype), pixels[..., 3:]], -1)


def _from_inks(series: Series) -> Series:
    import imagecodecs

    dtype, profile = series.pixels.dtype, series.profile
    white = np.float32(dtype_white(dtype))
    managed = profile is not None and profile[16:20] == b"CMYK" and dtype.kind == "u"

    def to_rgb(pixels: NDArray[Any]) -> NDArray[Any]:
        inks = np.ascontiguousarray(pixels[..., :4]).reshape(1, -1, 4)
        if profile and managed:
            srgb = imagecodecs.cms_profile("srgb")
            rgb = imagecodecs.cms_transform(
                inks, profile, srgb, colorspace="cmyk", outcolorspace="rgb"
            )
        else:
            rgb = cast((white - inks[..., :3]) * (1 - inks[..., 3:] / white), dtype)
        return np.concatenate([rgb.reshape(*pixels.shape[:-1], 3), pixels[..., 4:]], -1)

    return replace(_converted(series, to_rgb, samples=series.size("S") - 1), profile=None)


def _through_palette(series: Series, encoding: Encoding) -> Series:
    table = encoding.palette
    if table is None or not len(table):
        raise ContentError("it lacks its palette")
    if table.shape[1] == 4 and (table[:, 3] == 255).all():
        table = table[:, :3]
    colours, opacities = table[:, :3], table[:, 3:]
    brightness = colours.max(axis=1, keepdims=True)
    top = colours[brightness.argmax()]
    hue = top / max(top.max(), 1)
    transparent = series.alpha or opacities.size > 0
    grey = bool((colours == brightness).all())
    one_hue = np.abs(colours - brightness * hue).max() <= _HUE_TOLERANCE
    rising = (np.diff(colours.astype(int), axis=0) >= 0).all() and top.any()
    if grey or (one_hue and not transparent):
        red, green, blue = (round(255 * float(share)) for share in hue)
        tint = () if grey else ((red, green, blue),)
        series = replace(series, channel_colours=tint, profile=None)
        if rising and len(table) >= 256 and not transparent:
            return series  # The palette only says how to display the values.
        table = np.hstack([brightness, opacities])

    def look_up(pixels: NDArray[Any]) -> NDArray[Any]:
        shown = table.take(pixels[..., 0], axis=0, mode="clip")
        if pixels.shape[-1] == 1:
            return shown
        return np.concatenate([shown, cast(pixels[..., 1:], shown.dtype)], -1)

    series = _converted(series, look_up, np.uint8, table.shape[1] + series.size("S") - 1)
    return replace(series, colour=table.shape[1] >= 3, alpha=transparent)


def _as_channels(series: Series) -> Series:
    axes = series.axes if "C" in series.axes else series.axes.replace("S", "C")
    colours = PRIMARIES if series.colour else ()
    return replace(series, axes=axes, colour=False, channel_colours=colours)


def _without_fill(series: Series, fill: float) -> Series:
    """Floats get NaN and integers a mask. A colour is missing only if all its samples are."""
    dtype = series.pixels.dtype
    if math.isnan(fill):
        return replace(series, no_data=fill)
    # The tag has the value in decimal, which only matches once it is rounded as the pixels were.
    stored = cast(np.array([fill]), dtype)[0] if dtype.kind == "f" else fill
    source, samples = series.pixels, series.axes.find("S")

    def read(index: Index) -> NDArray[Any]:
        pixels = source[index]
        missing = pixels == stored
        if series.colour:
            colour = (*index[:samples], slice(0, 3), *index[samples + 1 :])
            missing = (source[colour] == stored).all(axis=samples, keepdims=True)
        if dtype.kind == "f":
            return np.where(missing, dtype.type("nan"), pixels)
        return np.ma.masked_array(pixels, np.broadcast_to(missing, pixels.shape).copy())

    return replace(series, pixels=OnDemand(source.shape, dtype, read), no_data=fill)
