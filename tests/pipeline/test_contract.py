"""What every model promises about shapes, dtypes, axes, ranges and tiles."""

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scenes import (
    MODELS,
    NEUTRAL,
    PURE_DENOISER,
    dark_photo,
    image_for,
    largest_difference,
    micrograph,
    psnr,
)

from lowlight_ext import analyze, enhance
from lowlight_ext.pipeline import rendering

every_model = pytest.mark.parametrize("model", MODELS)
real_dtypes = arrays.integer_dtypes() | arrays.unsigned_integer_dtypes() | arrays.floating_dtypes()


@st.composite
def any_image(draw):
    shape = draw(arrays.array_shapes(min_dims=2, max_dims=4, max_side=9))
    image = draw(arrays.arrays(draw(real_dtypes), shape))
    image = draw(st.sampled_from([image, image[::-1, ::2], image.T]))
    image.flags.writeable = False
    axes = [None, *range(-image.ndim, image.ndim)] if image.ndim > 2 else [None]
    return image, draw(st.sampled_from(axes))


@pytest.mark.filterwarnings("ignore:the recipe clips")
@settings(max_examples=200)
@example((np.array([[[2e307, 2e307, 0]]]), None), "fluorescence", 0, False)
@example((np.array([[[-1e308, 1e308, -1e308]]]), None), "fluorescence", 1, True)
@example((np.pad([[[2e-304, 1e308]]], (0, 3)), None), "fluorescence", 0.5, False)
@given(any_image(), st.sampled_from(MODELS), st.sampled_from([0, 0.5, 1, 3]), st.booleans())
def test_any_array_gives_a_result_of_its_shape(case, model, strength, preserve_range):
    image, axis = case
    options = {"strength": strength, "preserve_range": preserve_range}
    result = enhance(image, model=model, channel_axis=axis, **options)
    wide = image.dtype.kind != "f" and image.itemsize > 2 and not preserve_range
    assert (result.shape, result.dtype) == (image.shape, np.float32 if wide else image.dtype)
    finite = np.isfinite(image)
    assert np.array_equal(np.isfinite(result), finite)
    assert np.array_equal(result[~finite], image[~finite], equal_nan=True)


@given(any_image(), st.sampled_from(MODELS))
def test_neutral_settings_return_a_copy(case, model):
    image, axis = case
    result = enhance(image, model=model, channel_axis=axis, **NEUTRAL)
    assert np.array_equal(result, image, equal_nan=True)
    assert not np.shares_memory(result, image)


@every_model
@pytest.mark.parametrize("shape", [(1, 1), (7, 9), (13, 13), (1, 500), (500, 1, 3), (1, 1, 3)])
def test_tiny_and_thin_images(model, shape):
    image = np.random.default_rng(0).integers(0, 30, shape, np.uint8)
    result = enhance(image, model=model, dtype=float)
    assert result.shape == shape
    assert 0 <= result.min() <= result.max() <= 1
    assert model == "fluorescence" or result.mean() > image.mean() / 255


@every_model
def test_byte_order_and_strides_do_not_matter(model):
    image = image_for(model).astype(np.uint16) * 100
    odd = np.asfortranarray(image[::-1].astype(">u2"))[::-1]
    assert largest_difference(enhance(odd, model=model), enhance(image, model=model)) <= 8


@every_model
def test_integers_saturate_and_never_wrap(model):
    ramp = np.tile(np.arange(256, dtype=np.uint8), (32, 1))
    result = enhance(ramp, model=model, strength=5, denoise=False)
    assert result[:, -8:].min() > 200
    assert np.array_equal(
        enhance(ramp, model=model, in_range="dtype", strength=0, denoise=False), ramp
    )
    narrowed = enhance(ramp * 2.0 - 100, model=model, dtype="uint8", **NEUTRAL)
    assert np.array_equal(narrowed, (ramp * 2.0 - 100).clip(0, 255))


@pytest.mark.parametrize("model", ["auto", "selfennet", "polynet"])
def test_alpha_passes_through_and_changes_nothing(model):
    alpha = np.random.default_rng(0).integers(0, 256, (96, 128), np.uint8)
    rgba = np.dstack([dark_photo(), alpha])
    result = enhance(rgba, model=model)
    assert np.array_equal(result[..., 3], alpha)
    assert np.array_equal(result[..., :3], enhance(dark_photo(), model=model))
    assert np.array_equal(
        enhance(rgba, model=model, dtype="uint16")[..., 3], alpha * np.uint16(257)
    )


@every_model
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_channels_are_independent(model, axis):
    first, second = micrograph((16, 16)), micrograph((16, 16), seed=1) * 90
    result = enhance(np.stack([first, second], axis), model=model, channel_axis=axis)
    assert np.array_equal(result.take(0, axis), enhance(first, model=model))
    assert np.array_equal(result.take(1, axis), enhance(second, model=model))


def test_a_named_model_settles_what_three_channels_are():
    photo = dark_photo()
    first = photo.transpose(2, 0, 1)
    assert analyze(photo, channel_axis=-1).model == "photo"
    assert analyze(first, channel_axis=0).model == "fluorescence"
    assert not analyze(photo, model="fluorescence").colour
    assert np.array_equal(
        enhance(first, channel_axis=0, model="photo"), enhance(photo).transpose(2, 0, 1)
    )


def test_many_channels_keep_their_own_ranges():
    stack = np.stack([micrograph((24, 24)) + 500 * number for number in range(19)])
    result = enhance(stack, channel_axis=0, dtype="float32")
    assert largest_difference(result, result[0]) < 1e-3


@pytest.mark.parametrize("model", ["photo", "selfennet", "polynet"])
@pytest.mark.parametrize("dimming", [1, 3])
def test_the_same_picture_in_any_dtype(model, dimming):
    photo = dark_photo() // dimming
    expected = enhance(photo, model=model) / 255
    for image in (photo * np.uint16(257), photo / 255, photo * np.float32(1), photo.astype(int)):
        assert largest_difference(enhance(image, model=model, dtype=float), expected) < 0.6 / 255


@pytest.mark.filterwarnings("ignore:the recipe clips")
def test_explicit_ranges():
    stack = np.stack([micrograph(), micrograph(seed=1) + 1000])
    linear = {"strength": 0, "denoise": False, "dtype": float, "channel_axis": 0}
    each = enhance(stack, in_range=[(90, 200), (1000, 1120)], **linear)
    np.testing.assert_allclose(each[1], ((stack[1] - 1000) / 120).clip(0, 1), atol=1e-6)
    np.testing.assert_allclose(enhance(stack, in_range="dtype", **linear), stack / 65535, atol=1e-6)
    assert analyze(stack, in_range="image", channel_axis=0).ranges == tuple(
        (channel.min(), channel.max()) for channel in stack
    )


def test_a_preserved_range_is_in_the_inputs_units():
    ((black, white),) = analyze(micrograph()).ranges
    expected = black + (white - black) * enhance(micrograph(), dtype=float)
    np.testing.assert_allclose(enhance(micrograph(), preserve_range=True, dtype=float), expected)


def test_a_pure_denoiser_does_not_clip_to_the_range():
    result = enhance(micrograph(), in_range=(110, 120), **PURE_DENOISER)
    assert result.min() < 103
    assert result.max() > 140


@every_model
def test_gaps_pass_through_and_do_not_spread(model):
    image = image_for(model).astype(np.float32)
    holed = image.copy()
    holed[10, 10], holed[50:53, 60:63], holed[-1, -1] = np.nan, np.inf, -np.inf
    result, gaps = enhance(holed, model=model), ~np.isfinite(holed)
    assert np.array_equal(result[gaps], holed[gaps], equal_nan=True)
    assert psnr(result[~gaps], enhance(image, model=model)[~gaps], 1) > 40
    assert not enhance(holed, model=model, dtype="uint8")[gaps].any()


@every_model
@pytest.mark.parametrize("tile_size", [50, 96])
def test_tiles_leave_no_seam(model, tile_size):
    image = image_for(model, 150, 299)
    image[:, 150:] *= 8
    whole, tiled = (enhance(image, model=model, tile_size=n, dtype=float) for n in (999, tile_size))
    if model == "selfennet":
        assert psnr(tiled, whole, 1) > 45
    else:
        assert largest_difference(tiled, whole) <= 1 / 255


def test_selfennet_may_pool_its_statistics_from_a_sample(monkeypatch):
    image = np.tile(dark_photo(200, 300), (1, 4, 1))
    tiled = enhance(image, model="selfennet", tile_size=400)
    monkeypatch.setattr("lowlight_ext.pipeline.plan.Plan.needs_survey", lambda *_: False)
    assert psnr(tiled, enhance(image, model="selfennet", tile_size=2000), 255) > 45


@every_model
def test_running_out_of_device_memory_shrinks_the_tiles(model, monkeypatch):
    stack = np.stack([image_for(model, 64, 290), image_for(model, 64, 290) // 3])
    options = {"model": model, "channel_axis": None if model == "fluorescence" else -1}
    expected, restore = enhance(stack, **options), rendering.restore

    def frugal(plan, source, tile, surveyed):
        if tile[0].stop - tile[0].start > 1 or tile[2].stop - tile[2].start > 130:
            raise torch.OutOfMemoryError
        return restore(plan, source, tile, surveyed)

    monkeypatch.setattr(rendering, "restore", frugal)
    assert psnr(enhance(stack, **options), expected, np.iinfo(stack.dtype).max) > 48


@every_model
def test_the_callers_torch_settings_change_nothing(model):
    expected = enhance(image_for(model), model=model)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.autocast("cpu"):
            assert np.array_equal(enhance(image_for(model), model=model), expected)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (np.zeros((8, 8), bool), {}, "image must hold"),
        (np.zeros((8, 8), complex), {}, "image must hold"),
        (np.zeros(8), {}, "image needs two"),
        (np.zeros((0, 8)), {}, "image is empty"),
        ("photo.png", {}, "enhance_file"),
        (np.zeros((3, 8, 8)), {}, "channel_axis=0"),
        (np.zeros((9, 2, 8, 8)), {}, "channel_axis=1"),
        (np.zeros((8, 8, 2)), {}, "channel_axis=2"),
        (np.zeros((8, 8, 4)), {}, "model='photo'"),
        (np.zeros((8, 8, 4)), {"channel_axis": -1}, "model='fluorescence'"),
        (np.zeros((8, 8, 3)), {"in_range": [(0, 1)] * 2}, "in_range has 2 pairs"),
        *[
            (np.zeros((8, 8)), {name: value}, name)
            for name, values in {
                "model": ["best", 3, None],
                "channel_axis": [0, 1.5, "last", True],
                "in_range": [(5, 1), (1, 1), (0, np.inf), "full", 3, (1, 2, 3), None],
                "strength": [-1, np.nan, np.inf, "1"],
                "denoise": ["no", None, 1.5, -0.1],
                "stack_axis": [0, -1, 2, "z", 0.5],
                "shadows": [-1, 2.5, "more"],
                "preserve_range": [2],
                "dtype": [bool, "text", complex],
                "recipe": ["recipe.json", {}],
                "tile_size": [0, -3, 2.5, "big"],
                "device": ["abacus", "cuda:99", 3.5],
            }.items()
            for value in values
        ],
    ],
)
def test_bad_arguments_are_named(image, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        enhance(image, **options)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32, torch.bfloat16])
def test_a_tensor_gives_a_tensor(dtype):
    photo = torch.from_numpy(dark_photo()).permute(2, 0, 1)
    given = photo if dtype == torch.uint8 else (photo / 255).to(dtype).requires_grad_()
    result = enhance(given, axes="SYX")
    assert (result.dtype, result.shape, result.requires_grad) == (dtype, photo.shape, False)
    levels = result.float().permute(1, 2, 0).numpy() * (1 if dtype == torch.uint8 else 255)
    assert np.abs(levels - enhance(dark_photo())).mean() < 2
