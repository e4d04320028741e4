"""A photo's measured noise, and the option that replaces it."""

import numpy as np
import pytest
from scenes import PURE_DENOISER, dark_photo, psnr, through_jpeg, well_lit
from scipy.ndimage import gaussian_filter
from skimage import data

from lowlight_ext import analyze, enhance

SMOOTH = gaussian_filter(data.coffee()[:160, 300:460] * 0.6 + 50, (6, 6, 0))


def noisy(image, deviation):
    return np.random.default_rng(0).normal(image, deviation).clip(0, 255).round().astype(np.uint8)


@pytest.mark.parametrize("deviation", [2, 12])
@pytest.mark.parametrize("channels", [[0, 1, 2], [1, 1, 1], 1], ids=["RGB", "grey as RGB", "grey"])
def test_the_recipe_states_the_noise(channels, deviation):
    recipe = analyze(noisy(SMOOTH, deviation)[..., channels], model="photo")
    assert recipe.noise == pytest.approx([deviation] * np.size(channels), rel=0.2)


@pytest.mark.parametrize(("dtype", "factor"), [("f4", 1 / 255), ("u2", 257), ("u2", 16)])
@pytest.mark.parametrize("given", [False, True])
def test_noise_is_in_the_units_of_the_input(dtype, factor, given):
    eight = noisy(well_lit(), 8)
    other = (eight.astype(float) * factor).astype(dtype)
    first, second = (
        analyze(image, noise=5 * unit if given else "auto")
        for image, unit in ((eight, 1), (other, factor))
    )
    assert second.noise[0] == pytest.approx(first.noise[0] * factor, rel=0.05)
    told = [recipe.curves[0].noise.at([0.2, 0.5]) for recipe in (first, second)]
    assert told[1] == pytest.approx(told[0], rel=0.1)


def test_the_correlated_noise_of_a_jpeg_is_found_and_removed():
    noise = np.random.default_rng(0).normal(size=(160, 160, 4))
    noise = gaussian_filter(noise[..., :1] + 0.4 * noise[..., 1:], (0.6, 0.6, 0))
    photo = through_jpeg((SMOOTH + 6 * noise / noise.std()).round().astype(np.uint8), 92)
    assert analyze(photo).noise[0] == pytest.approx((photo - SMOOTH).std(), rel=0.3)
    assert psnr(enhance(photo, **PURE_DENOISER), SMOOTH, 255) > psnr(photo, SMOOTH, 255) + 3


@pytest.mark.parametrize("name", ["gravel", "grass", "brick"])
def test_texture_is_not_noise(name):
    photo = getattr(data, name)()
    assert np.array_equal(enhance(photo, model="photo", **PURE_DENOISER), photo)


def test_shadows_that_are_clipped_at_black_do_not_hide_the_noise():
    scene = SMOOTH / 5
    scene[:64] = -2
    assert analyze(noisy(scene, 2), model="photo").noise[0] == pytest.approx(2, rel=0.2)


def test_a_frame_does_not_hide_the_noise():
    framed = np.pad(noisy(SMOOTH, 8), [(24, 0), (0, 0), (0, 0)], constant_values=128)
    assert analyze(framed).noise[0] == pytest.approx(8, rel=0.2)


@pytest.mark.parametrize(
    "photo", [noisy(dark_photo(), 2), noisy(well_lit(), 8)], ids=["dark", "lit"]
)
def test_no_noise_is_no_denoising(photo):
    assert np.array_equal(enhance(photo, noise=0), enhance(photo, denoise=False))
    assert "denoised" in analyze(photo).methods()
    assert "denoised" not in analyze(photo, noise=0).methods()


def test_given_noise_decides_whether_a_lit_photo_is_denoised():
    faint, strong = noisy(SMOOTH, 1), noisy(SMOOTH, 8)
    assert np.array_equal(enhance(faint, **PURE_DENOISER), faint)
    denoised = enhance(faint, noise=3, **PURE_DENOISER)
    assert psnr(denoised, SMOOTH, 255) > psnr(faint, SMOOTH, 255) + 1
    assert np.array_equal(enhance(strong, noise=1, **PURE_DENOISER), strong)


@pytest.mark.parametrize(("noise", "deviation"), [(4, 4), ([1, 5, 7], 5), ((3, 0.16), 5)])
def test_given_noise_is_one_deviation_at_the_median_level(noise, deviation):
    recipe = analyze(np.full((8, 8, 3), 100, np.uint8), model="photo", noise=noise)
    assert recipe.noise == pytest.approx([deviation] * 3)
    assert recipe.curves[0].noise.at([0, 0.5, 1]).mean(0) == pytest.approx((deviation / 255) ** 2)


@pytest.mark.parametrize("given", ["auto", 2])
def test_grain_with_no_colour_goes_from_a_night_photo(given):
    scene = SMOOTH / 6
    photo = (scene + np.random.default_rng(0).normal(0, 2, (160, 160, 1))).round().astype(np.uint8)
    denoised = enhance(photo, noise=given, dtype=float, **PURE_DENOISER)
    assert psnr(denoised, scene, 255) > psnr(photo, scene, 255) + 6
