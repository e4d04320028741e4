"""`enhance` and `analyze`, for arrays."""

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, ParamSpec, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike, DTypeLike
from torch import Tensor

from lowlight_ext.engine import choose_device
from lowlight_ext.image import labelled
from lowlight_ext.image.axes import (
    ChannelAxis,
    Layout,
    StackAxis,
    axis_named,
    check_image,
    checked_letters,
    named_layout,
)
from lowlight_ext.image.pillow import as_shown, is_pillow
from lowlight_ext.options import InRange, ModelName, Noise, Options, TileSize, check_tile_size
from lowlight_ext.pipeline import loop
from lowlight_ext.pipeline.analysis import Input, make_recipe, model_for_all
from lowlight_ext.pipeline.fit import with_options
from lowlight_ext.pipeline.plan import Plan
from lowlight_ext.pipeline.recipe import Recipe
from lowlight_ext.pipeline.sampling import is_dask

P = ParamSpec("P")
R = TypeVar("R")


def merges_recipe(function: Callable[P, R]) -> Callable[P, R]:
    """Only a wrapper can tell an option that was passed, and may conflict, from a default."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        if (recipe := kwargs.get("recipe")) is not None:
            given = {key: kwargs[key] for key in Options.__annotations__ if key in kwargs}
            kwargs["recipe"] = with_options(recipe, given)  # type: ignore[arg-type]
        return function(*args, **kwargs)

    return wrapper


@merges_recipe
def enhance(
    image: ArrayLike,
    *,
    model: ModelName = "auto",
    axes: str | None = None,
    channel_axis: ChannelAxis = "auto",
    in_range: InRange = "auto",
    strength: float = 1.0,
    denoise: float = True,
    noise: Noise = "auto",
    stack_axis: StackAxis = "auto",
    shadows: float = 1.0,
    preserve_range: bool = False,
    dtype: DTypeLike | None = None,
    recipe: Recipe | None = None,
    tile_size: TileSize = "auto",
    device: str = "auto",
) -> Any:
    """Brighten a dark image or stack, and remove its noise.

    The result is for viewing and detection. Measure intensities on the original.

    Parameters
    ----------
    image : array of integers or floats, with two or more axes
        It is never modified. NaN and infinite pixels pass through, as 0 in an integer result,
        and so does a masked array's mask. Arrays of zarr, h5py and xarray are read a part at a
        time, and xarray's names of axes are used.
    model : "auto", "photo", "fluorescence", "selfennet", "polynet", or a weights file
        "auto" is "photo" for colour and "fluorescence" for everything else. A grey photograph
        wants "photo".
    axes : str
        A letter for each axis: T, Z, C (separate channels), S (a photo's colours), P (unrelated
        images), Q (any other), Y and X.
        Such as "ZYX", "TCYX", or "SYX" for a photo with its colours first.
    channel_axis : int, letter, xarray's name, None or "auto"
        The last two other axes are Y and X, and the rest are planes of a stack, which share
        their range and curve. A last axis of length 3, or of length 4 in uint8, is RGB(A).
    in_range : "auto", "dtype", "image", (black, white), or a pair per channel
        The input values that mean black and white. "auto" takes them from the dtype for photos,
        and from the data for "fluorescence". "image" is the minimum and maximum.
    strength : float
        0 leaves tones linear, 1 is the model's choice, and more lifts more.
    denoise : bool, or a number from 0 to 1
        How much of the noise goes. "polynet" has no separate step for it, and ignores this.
    noise : "auto", number, tuple of two, or a list with one of either for each channel
        Replaces the measured noise, in the input's units: its standard deviation, or that of the
        background and the counts per photon.
    stack_axis : int, letter, xarray's name, None or "auto"
        The axis along which planes help "fluorescence" to denoise each other: neighbours along Z,
        and the mean of many frames along any other. "auto" is Z and time, or else the last axis of
        planes. None treats each plane alone.
    shadows : float
        For "photo", from 0 to 2: how much dark regions rise beyond the whole photo's one curve.
        Above 1 they rise in any photo.
    preserve_range : bool
        Return the input's units, not 0 to the dtype's maximum (1 for floats). With
        ``strength=0`` this is a pure denoiser.
    dtype : dtype
        Of the result. By default the input's; float32 for integers wider than 16 bits, unless
        the range is preserved. Integers round and saturate.
    recipe : Recipe
        Apply an earlier analysis, with its options.
    tile_size : int or "auto"
        The side of the pieces that are worked on, which bounds memory.
    device : str
        Such as "cpu" or "cuda:1". "auto" takes a GPU if there is one that works.

    Returns
    -------
    array
        Of the same shape. A dask array gives a lazy dask array, a DataArray a DataArray, and a
        tensor a tensor on its device, without gradients.

    Warns
    -----
    UserWarning
        If over 1% of the pixels are clipped.

    Examples
    --------
    >>> from skimage import data
    >>> dark = data.rocket() // 4
    >>> bright = enhance(dark)
    >>> bright.shape, bright.dtype, bool(bright.mean() > 3 * dark.mean())
    ((427, 640, 3), dtype('uint8'), True)
    """
    given, image = image, _as_array(image)
    if isinstance(given, Tensor) and device == "auto" and not given.is_cpu:
        device = str(given.device)
    borrowed = recipe is not None
    if recipe is None:
        options = Options.checked(
            model=model,
            channel_axis=channel_axis,
            in_range=in_range,
            strength=strength,
            denoise=denoise,
            noise=noise,
            stack_axis=stack_axis,
            shadows=shadows,
            preserve_range=preserve_range,
            dtype=dtype,
        )
        check_tile_size(tile_size)
        recipe = _analysed([image], axes, options, device)
    recipe = replace(recipe, options=_by_number(recipe.options, image, axes))
    channel_axis = (
        recipe.options.channel_axis if channel_axis not in ("auto", None) else channel_axis
    )
    pixels, layout = _as_input(
        image, axes, channel_axis, recipe.options.channel_axis, model_named=True
    )
    plan = Plan.of(recipe, (pixels, layout), tile_size, device)
    if is_dask(pixels):
        from lowlight_ext.pipeline.lazy import apply_lazily  # dask is optional.

        if not borrowed:
            loop.warn_of_clipping(recipe, borrowed=False, stacklevel=3)
        result: Any = apply_lazily(plan, pixels, warn=borrowed)
    else:
        empty = np.ma.empty if np.ma.isMaskedArray(pixels) else np.empty
        result = empty(pixels.shape, plan.dtype)
        loop.warn_of_clipping(loop.run(plan, pixels, result), borrowed=borrowed, stacklevel=3)
    if isinstance(given, Tensor):
        keeps_dtype = given.is_floating_point() and recipe.options.dtype is None
        return torch.from_numpy(result).to(given.device, given.dtype if keeps_dtype else None)
    return labelled.labelled_like(image, result) if labelled.is_xarray(image) else result


def analyze(
    image: ArrayLike | Sequence[ArrayLike],
    *,
    model: ModelName = "auto",
    axes: str | None = None,
    channel_axis: ChannelAxis = "auto",
    in_range: InRange = "auto",
    strength: float = 1.0,
    denoise: float = True,
    noise: Noise = "auto",
    stack_axis: StackAxis = "auto",
    shadows: float = 1.0,
    preserve_range: bool = False,
    dtype: DTypeLike | None = None,
    tile_size: TileSize = "auto",
    device: str = "auto",
) -> Recipe:
    """Choose one adjustment for an image, or for a list of them, from a bounded sample.

    The options are those of `enhance`. Images in a list may differ in size, but not in channels.

    Examples
    --------
    >>> import numpy as np
    >>> from skimage import data
    >>> control = np.random.default_rng(0).poisson(data.cell() / 8)
    >>> treated = np.random.default_rng(1).poisson(data.cell() / 16)
    >>> recipe = analyze([control, treated])
    >>> bool(enhance(treated, recipe=recipe).mean() < enhance(control, recipe=recipe).mean())
    True
    """
    options = Options.checked(
        model=model,
        channel_axis=channel_axis,
        in_range=in_range,
        strength=strength,
        denoise=denoise,
        noise=noise,
        stack_axis=stack_axis,
        shadows=shadows,
        preserve_range=preserve_range,
        dtype=dtype,
    )
    check_tile_size(tile_size)
    images = image if isinstance(image, list | tuple) else [image]
    return _analysed(images, axes, options, device, tried=True)


def _analysed(
    images: Sequence[Any], axes: str | None, options: Options, device: str, *, tried: bool = False
) -> Recipe:
    options = _by_number(options, images[0], axes) if images else options
    named = options.model != "auto"

    def arrays() -> Iterator[Input]:
        channel_axis = options.channel_axis
        return (_as_input(_as_array(x), axes, channel_axis, model_named=named) for x in images)

    chosen = "" if named or len(images) < 2 else model_for_all(arrays(), options)
    return make_recipe(arrays(), len(images), options, choose_device(device), chosen, tried=tried)


def _by_number(options: Options, image: Any, axes: str | None) -> Options:
    """Turn letters and names into numbers, if the image or `axes` has any."""
    if axes is None and not labelled.is_xarray(image):
        return options
    letters = checked_letters("axes", axes, _as_array(image).shape) if axes is not None else None

    def number(name: str) -> ChannelAxis:
        axis = getattr(options, name)
        return axis_named(name, axis, letters or labelled.names_for(image, axis))

    return replace(options, channel_axis=number("channel_axis"), stack_axis=number("stack_axis"))


def _as_array(image: Any) -> Any:
    if isinstance(image, str | os.PathLike):
        raise TypeError("image must be an array, not a path: use enhance_file for files")
    if isinstance(image, Tensor):  # NumPy has no bfloat16.
        return (image.float() if image.dtype == torch.bfloat16 else image).numpy(force=True)
    if is_pillow(image):
        return as_shown(image)
    # dask, zarr, h5py and xarray have chunks, and are read a part at a time.
    is_stored = hasattr(image, "chunks") and isinstance(getattr(image, "dtype", None), np.dtype)
    return image if is_stored or np.ma.isMaskedArray(image) else np.asarray(image)


def _as_input(
    image: Any,
    axes: str | None,
    channel_axis: ChannelAxis,
    unnamed: ChannelAxis = "auto",
    *,
    model_named: bool,
) -> tuple[Any, Layout | None]:
    pixels = labelled.pixels_of(image) if labelled.is_xarray(image) else image
    if axes is not None:
        check_image(pixels)
        return pixels, named_layout(tuple(image.shape), axes, channel_axis)
    if labelled.is_xarray(image):
        return pixels, labelled.layout_of(image, channel_axis, unnamed, model_named=model_named)
    return pixels, None
