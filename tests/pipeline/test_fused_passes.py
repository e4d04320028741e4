"""The native passes between pixels and networks, against the torch and NumPy that they replace."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scenes import largest_difference
from scipy import ndimage

from lowlight_ext import _native, analyze, enhance
from lowlight_ext.engine import kernels, workspace
from lowlight_ext.engine.modules import FrozenChain
from lowlight_ext.engine.pixels import Pixels
from lowlight_ext.image import ranges
from lowlight_ext.networks.estimator import FEATURES
from lowlight_ext.noise.bound import Limits
from lowlight_ext.noise.model import NoiseModel
from lowlight_ext.pipeline.plan import Plan

SETTINGS = [(1, 1), (0, 1), (0.5, 0), (2, 0.4)]
DTYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8"]


def fused_and_plain(image, **options):
    recipe = analyze(image, **options)
    fused = enhance(image, recipe=recipe)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "FASTER_ON", set())
        plain = enhance(image, recipe=recipe)
    assert fused.dtype == plain.dtype
    assert np.array_equal(np.isnan(fused), np.isnan(plain))
    return recipe, largest_difference(np.nan_to_num(fused), np.nan_to_num(plain))


def dark_photos(size, channels, white):
    return np.random.default_rng(0).random((2, *size, channels)) ** 8 / 3 * white


@pytest.mark.parametrize(("strength", "denoise"), SETTINGS)
@pytest.mark.parametrize("size", [(37, 50), (3, 5)])
@pytest.mark.parametrize(("dtype", "white"), [("uint8", 255), ("uint16", 65535), ("float32", 1)])
def test_photos_stay_within_one_level(strength, denoise, size, dtype, white):
    image = dark_photos(size, 3, white).astype(dtype)
    recipe, difference = fused_and_plain(image, strength=strength, denoise=denoise, channel_axis=-1)
    assert recipe.curves[0].exposure > 0.7
    assert difference <= white / 255


@pytest.mark.parametrize("denoise", [0, 1])
@pytest.mark.parametrize("dtype", ["i2", ">u2", "i8", "f2", "f8"])
@pytest.mark.parametrize("kind", ["grey", "grey as RGB", "reversed", "with a gap"])
def test_photos_of_any_dtype_and_order_do_too(denoise, dtype, kind):
    image = (dark_photos((18, 530), 1 if "grey" in kind else 3, 1000)[:1] + 100).astype(dtype)
    image = image.repeat(3, axis=3) if kind == "grey as RGB" else image
    image = image[:, ::-1, ::-1, ::-1] if kind == "reversed" else image
    if kind == "with a gap" and "f" in dtype:
        image[0, 5, 7:9] = np.nan
    options = {"in_range": (100, 1100), "preserve_range": True, "channel_axis": -1}
    assert fused_and_plain(image, model="photo", denoise=denoise, **options)[1] <= 1


@pytest.mark.parametrize(("strength", "denoise"), [*SETTINGS, (0.1, 1)])
@pytest.mark.parametrize(
    ("axes", "shape", "tile"),
    [("ZYX", (1, 75, 141), 64), ("ZYX", (3, 45, 70), "auto"), ("TYX", (5, 45, 70), "auto")],
)
def test_micrographs_with_hot_pixels_and_beads_agree_closely(strength, denoise, axes, shape, tile):
    random = np.random.default_rng(0)
    light = 5 + 600 * ndimage.gaussian_filter(random.normal(size=shape[1:]), 3).clip(0)
    light[9:12, 14:17], light[15:18, -3:] = 4000, 400
    image = random.poisson(light, shape).astype(np.float32) + 100
    image[0, 0, 0] = image[0, 4, 25] = image[-1, -1, 8] = 9000
    image[0, 17:19, 5:7] = 3000  # Too large for a hot pixel.
    options = {"strength": strength, "denoise": denoise, "tile_size": tile, "axes": axes}
    recipe, difference = fused_and_plain(image, **options)
    assert recipe.ranges[0][1] < 1000
    assert difference < 2e-4


@given(
    dtypes=st.tuples(*[st.sampled_from(DTYPES)] * 2),
    channels=st.integers(1, 3),
    width=st.sampled_from([1, 7, 1030]),
    order=st.permutations(range(4)),
    step=st.sampled_from([1, -1, 2]),
    white=st.sampled_from([1.0, 90.0, 3e9, 1e20]),
)
def test_conversion_rounds_and_saturates_as_numpy_does(dtypes, channels, width, order, step, white):
    given, wanted = map(np.dtype, dtypes)
    numbers = np.random.default_rng(0).uniform(0, 127, (2, channels, 3, width)).astype(given)
    array = numbers.transpose(order).copy().transpose(np.argsort(order))[..., ::step]
    own = [(10.0 * c + 20, 100.0) for c in range(channels)]
    values = ranges.normalise(array, own)
    np.testing.assert_allclose(Pixels.of(array, own).values(), values, rtol=2e-7)
    out = Pixels.empty(array.shape, wanted, [(0, white)] * channels)
    Pixels.of(array, own).write_to(out, clamp=False)
    expected = ranges.cast(values.astype(float) * white, wanted).astype(float)
    np.testing.assert_allclose(out.array, expected, rtol=4e-7, atol=wanted.kind != "f")
    assert np.mean(abs(out.array - expected) > 4e-7 * abs(expected)) < 0.1 or out.array.size < 99


@given(st.integers(1, 50), st.integers(1, 50))
def test_planes_are_measured_as_their_fields_say(height, width):
    plane = np.random.default_rng(height).normal(size=(height, width))
    blocks, areas = (each[:, 1] for each in _native.measures(np.stack([plane * 0, plane])))
    side, down, across = 4, max(height // 4, 1), max(width // 4, 1)
    cut = np.pad(plane, (0, side), "edge")[: down * side, : across * side]
    means = cut.reshape(down, side, across, side).mean((1, 3))
    np.testing.assert_allclose(blocks[0], means, atol=1e-12)

    per_area, mirrored = 16 // side, np.pad(plane, 2, "reflect")
    padded, expected = np.pad(means, (0, per_area), "edge"), np.empty_like(areas)
    for y, x in np.ndindex(areas.shape[1:]):
        own = padded[y * per_area :, x * per_area :][:per_area, :per_area]
        area = plane[16 * y :, 16 * x :][:16, :16]
        row, column = np.unravel_index(area.argmax(), area.shape)
        near = mirrored[16 * y + row :, 16 * x + column :][:5, :5]
        second = np.sort(near[[1, 2, 2, 3], [2, 1, 3, 2]])[-2]
        ring = min(np.sort(np.r_[near[0], near[4], near[1:4, 0], near[1:4, 4]])[7], second)
        peak = min(area.max(), ring + 4 * (second - ring))
        peak_mean = near[1:4, 1:4].clip(None, peak).mean()
        expected[:4, y, x] = peak, peak_mean, np.sort(own, None)[-4], own.mean()
    around = expected[3].repeat(per_area, 0).repeat(per_area, 1)[: len(means), : means.shape[1]]
    expected[3] = ndimage.minimum_filter(expected[3], 3)
    expected[4] = ndimage.maximum_filter(expected[1], 3)
    np.testing.assert_allclose(blocks[1], around, atol=1e-12)
    np.testing.assert_allclose(areas, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("model", "options"), [("fluorescence", {"denoise": 0}), ("polynet", {"strength": 0})]
)
def test_no_network_runs_for_nothing(monkeypatch, model, options):
    monkeypatch.setattr(FrozenChain, "forward", None)
    image = dark_photos((20, 30), 3, 255).astype(np.uint8)
    enhance(image, model=model, channel_axis=-1, **options)
    with pytest.raises(TypeError, match="not callable"):
        enhance(image, model=model, channel_axis=-1)


def fitting_calls():
    def zeros(channels, side=8):
        return workspace.empty((2, channels, side, side)).zero_()

    plane, changes, three, four = zeros(1), zeros(12, 4), zeros(3, 4), zeros(4, 4)
    planes, cell = torch.zeros(6, 1, 8, 8), zeros(1, 1)
    grey, rgb = (Pixels.empty((2, channels, 8, 8), np.uint8).lent for channels in (1, 3))
    scratch = workspace.empty((2, 1, 5 * 36, 3 + 18))
    filters = [torch.ones(count) for count in (16 * 16, 24 * 16, 24 * 24, 24)]
    tones = 0, 0, (0, 0, 8, 8), (1, 1), (0, 0, 0), (1, 1, 1), 0.1, 3
    return {
        "convert": (rgb, rgb, True),
        "colour_hints": (rgb, torch.ones(36), zeros(19, 4), three, 1, 3),
        "colour_planes": (changes, three, planes, planes),
        "photo_output": (rgb, planes, planes, torch.ones(18), torch.ones(2, 4, 1, 1), rgb, *tones),
        "tame": (plane, plane, 4, 1, 8),
        "untame": (plane, plane, 4, 1, 8),
        "give_light": (plane, plane, plane, 0, 0, 1, 1, 0),
        "micrograph_output": (plane, plane, grey, [1] * 7),
        "hints": (four, torch.ones(12), zeros(1, 2), plane, cell, cell, [1] * 6, zeros(14, 4)),
        "bound": (plane, plane, zeros(3, 3), scratch, *Limits.of(NoiseModel(1)), 1, 1),
        "patch_features": (zeros(1, 32), *filters, 0, zeros(FEATURES + 1, 1)),
        "to_blocks": (plane, four),
        "from_blocks": (four, four, plane),
    }


@pytest.mark.parametrize("kernel", fitting_calls())
def test_each_image_that_does_not_fit_is_refused(kernel):
    arguments = fitting_calls()[kernel]
    kernels.call(kernel, *arguments)
    for place, fitting in enumerate(arguments):
        if isinstance(fitting, torch.Tensor) and fitting.ndim == 1:
            spoilt = [fitting[1:], fitting.double()]
        elif isinstance(fitting, torch.Tensor):
            spoilt = [fitting[[0, 0, 0]], fitting[:, :0], fitting.double(), fitting[..., :0]]
            spoilt += [fitting.repeat(1, 1, 1, 2)[..., ::2]] * (fitting.shape[2] > 1)
        elif isinstance(fitting, tuple) and isinstance(array := fitting[0], np.ndarray):
            unaligned = np.zeros(2 * array.size + 1, np.uint8)[1:].view("u2").reshape(array.shape)
            wrong = [array[:1], array[0], array.astype("f2"), array.astype(">u2"), unaligned]
            spoilt = [(each, fitting[1]) for each in [*wrong, array.repeat(2, 2)]] + [(array, [])]
        else:
            continue
        for each in spoilt:
            with pytest.raises(ValueError, match=r"^\w+ (has|is|must) "):
                kernels.call(kernel, *arguments[:place], each, *arguments[place + 1 :])


@pytest.mark.parametrize(("denoise", "planes"), [(0, 1), (1, 3)])
def test_neighbouring_planes_are_read_only_to_denoise(denoise, planes):
    stack = np.random.default_rng(0).poisson(9, (3, 20, 30))
    plan = Plan.of(analyze(stack, denoise=denoise, axes="ZYX"), (stack, None))
    window = plan.window((slice(1, 2), slice(0, 20), slice(0, 30)))
    assert stack[window].shape == (planes, 20, 30)
