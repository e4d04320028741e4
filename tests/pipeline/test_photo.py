"""How the default model for colour makes photos look."""

from dataclasses import replace

import numpy as np
import pytest
from scenes import PURE_DENOISER, dark_photo, largest_difference, psnr, well_lit
from skimage import data

from lowlight_ext import analyze, enhance


def rgb(grey):
    return np.repeat(np.asarray(grey)[..., None], 3, axis=-1)


@pytest.mark.parametrize("model", ["photo", "selfennet", "polynet"])
def test_a_dark_photo_is_brightened_by_its_strength(model):
    means = [enhance(dark_photo(), model=model, strength=s).mean() for s in (0, 0.5, 1, 1.5)]
    assert means == sorted(set(means))
    assert means[0] == pytest.approx(dark_photo().mean(), rel=0.1)
    assert 70 < means[2] < 160


@pytest.mark.parametrize("name", ["astronaut", "coffee", "chelsea", "immunohistochemistry"])
def test_a_well_lit_photo_is_left_alone(name):
    photo = getattr(data, name)()
    assert psnr(enhance(photo), photo, 255) > 40


@pytest.mark.parametrize("make", [well_lit, dark_photo])
def test_12_bit_colour_in_uint16_is_exposed_as_at_8_bits(make):
    twelve = (make() * (4095 / 255)).round().astype(np.uint16)
    assert psnr(enhance(twelve, dtype="uint8"), enhance(make()), 255) > 45
    assert np.array_equal(enhance(twelve, strength=0, denoise=False), twelve)
    assert enhance(twelve, strength=0).mean() == pytest.approx(twelve.mean(), rel=0.05)


def test_a_12_bit_ramp_has_no_8_bit_steps():
    ramp = np.tile(np.linspace(100, 4095, 1024).round().astype(np.uint16), (32, 1))
    assert len(np.unique(enhance(rgb(ramp))[16, :, 1])) > 1000


def test_counts_from_0_to_3_give_no_bright_specks():
    result = enhance(np.random.default_rng(0).integers(0, 4, (64, 64, 3), np.uint16), dtype=float)
    assert result.max() < result.mean() + 0.25


def test_black_stays_black():
    assert not enhance(np.zeros((32, 32, 3), np.uint8)).any()


@pytest.mark.parametrize("colour", [(0.1, 0.1, 0.1), (0.02, 0.03, 0.05)])
def test_a_constant_image_stays_constant(colour):
    result = enhance(np.full((40, 50, 3), colour))
    assert np.ptp(result, axis=(0, 1)).max() < 1e-4


def test_negative_values_keep_their_order():
    steps = np.tile(np.repeat(np.linspace(-0.05, 0.2, 6), 32), (48, 1))
    with pytest.warns(UserWarning, match="clips 16.7%"):
        assert (np.diff(enhance(rgb(steps))[24, 16::32, 1]) > -1 / 255).all()


@pytest.mark.parametrize("top", [0.08, 0.25])
def test_a_grey_ramp_stays_neutral_and_has_no_border_band(top):
    result = enhance(rgb(np.tile(np.linspace(0, top, 256), (96, 1))))
    assert np.ptp(result, axis=2).max() < 1e-6
    assert largest_difference(result, result[48]) < 2 / 255


@pytest.mark.parametrize("level", [0.02, 0.08])
def test_bright_patches_in_a_dark_scene_stay_distinct(level):
    scene = well_lit(200, 300) / 255 * 2.5 * level
    scene[20:50, 20:50], scene[20:50, 90:120] = 0.8, 0.9
    result = enhance(scene)
    first, second = result[25:45, 25:45].mean(), result[25:45, 95:115].mean()
    assert first + 3 / 255 < second < 0.995


def test_a_lit_subject_against_a_night_sky_is_not_burnt():
    scene = np.full((200, 300, 3), 0.01)
    scene[60:156, 90:218] = well_lit() / 255 * 0.65
    subject = enhance(scene)[60:156, 90:218]
    assert 1.3 * scene[60:156, 90:218].mean() < subject.mean()
    assert np.median(subject.max(axis=2)) < 0.85


def test_a_flat_dark_field_loses_its_noise_and_gains_no_structure():
    field = np.random.default_rng(0).normal(10, 2, (128, 128, 3)).round().astype(np.uint8)
    result, noisy = (enhance(field, denoise=flag, dtype=float) for flag in (True, False))
    assert result.std(axis=(0, 1)).max() < 0.25 * noisy.std(axis=(0, 1)).min()
    assert np.ptp(result, axis=(0, 1)).max() < 0.08


def test_a_spot_in_one_frame_leaves_distant_pixels_equal():
    frames = np.stack([dark_photo(160, 160)] * 3)
    frames[1, 10:14, 10:14] = 255
    result = enhance(frames)[:, 90:, 90:]
    assert largest_difference(result[0], result[1]) <= 1


def test_as_a_pure_denoiser_it_keeps_the_tones():
    clean = well_lit() / 10
    noisy = np.random.default_rng(0).normal(clean, 2).clip(0).round().astype(np.uint8)
    denoised = enhance(noisy, dtype=float, **PURE_DENOISER)
    assert psnr(denoised, clean, 255) > psnr(noisy, clean, 255) + 2
    assert denoised.mean(axis=(0, 1)) == pytest.approx(clean.mean(axis=(0, 1)), rel=0.03)


def test_a_grey_photograph():
    assert 80 < enhance(data.camera() // 10, model="photo").mean() < 170


def test_a_cast_is_eased_and_a_strong_colour_stays():
    def warmth(image):
        return image[..., 0].mean() / image[..., 2].mean()

    scene = rgb(data.camera()[::4, ::4] / 255 * 0.06)
    tinted = np.random.default_rng(0).normal(scene * [1.1, 1, 0.85], 1 / 255).clip(0)
    recipe = analyze(tinted)
    unbalanced = replace(recipe, curves=(replace(recipe.curves[0], balance=(0, 0, 0)),))
    assert 1 < warmth(enhance(tinted)) < 0.97 * warmth(enhance(tinted, recipe=unbalanced))
    assert warmth(enhance(scene * [1.5, 0.6, 0.2])) > 1.6


def test_a_photo_that_needs_no_gain_keeps_its_cast():
    curve = analyze(data.coffee()).curves[0]
    assert not any(curve["balance"])
