"""How the default model for scientific images makes them look."""

import numpy as np
import pytest
from scenes import PURE_DENOISER, cells, largest_difference, micrograph, psnr, spots
from scipy.ndimage import gaussian_filter, maximum_filter
from skimage import data

from lowlight_ext import analyze, enhance


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_dim_structure_is_lifted_over_a_dark_background():
    truth, result = cells(), enhance(micrograph(), dtype=float)
    dim = (truth > 0.1) & (truth < 0.3)
    assert result[truth < 0.001].mean() < 0.06
    assert result[dim].mean() > 1.3 * truth[dim].mean()
    assert (result >= 1).mean() < 0.001


def test_more_strength_lifts_more():
    means = [enhance(micrograph(), strength=strength).mean() for strength in (0, 0.5, 1, 2)]
    assert means == sorted(set(means))


def test_noise_is_removed_better_than_by_any_blur():
    truth, noisy = 100 + 60 * cells(), micrograph().astype(float)
    blurred = max(psnr(gaussian_filter(noisy, sigma), truth, 60) for sigma in (1, 1.5, 2, 3))
    assert psnr(enhance(noisy, **PURE_DENOISER), truth, 60) > blurred + 1


def test_a_12_bit_ramp_has_no_steps_specks_or_border_band():
    ramp = np.tile(np.linspace(100, 4095, 1024).round().astype(np.uint16), (64, 1))
    result = enhance(ramp)
    assert len(np.unique(result[32])) > 1000
    assert largest_difference(result, result[32]) < 65535 / 255
    assert np.diff(result[32].astype(int)).min() > -65535 / 1000


def test_counts_from_0_to_3_give_no_bright_specks(rng):
    assert enhance(rng.integers(0, 4, (128, 128), np.uint16), dtype=float).max() < 0.25


@pytest.mark.parametrize("value", [0, 0.1, -7])
def test_a_constant_image_is_black(value):
    assert not enhance(np.full((40, 50), value, float)).any()


@pytest.mark.parametrize("dtype", [np.int16, np.float32])
def test_negative_values_keep_their_order(dtype):
    steps = np.repeat(np.arange(-300, 500, 100), 24).astype(dtype)
    levels = enhance(np.tile(steps, (48, 1)))[24, 12::24]
    assert (np.diff(levels.astype(float)) > 0).all()


def test_a_spot_in_one_frame_leaves_distant_pixels_equal():
    stack = np.stack([micrograph((160, 160))] * 3)
    stack[1, 10:14, 10:14] = 900
    result = enhance(stack, channel_axis=None)[:, 90:, 90:]
    assert largest_difference(result[0], result[1]) <= 1  # Of 65,535: the convolutions round.
    assert np.array_equal(result[0], result[2])


def test_bleaching_stays_visible():
    stack = np.stack([micrograph(photons=200 * 0.7**frame) for frame in range(6)])
    assert (np.diff(enhance(stack, dtype=float).mean(axis=(1, 2))) < 0).all()


@pytest.mark.parametrize("kind", ["read noise", "shot noise", "lone photons", "correlated"])
def test_a_blank_field_stays_dark_and_gains_no_structure(rng, kind):
    shape = (256, 256)
    field = {
        "read noise": rng.normal(100, 3, shape),
        "shot noise": rng.poisson(8, shape) + 100.0,
        "lone photons": rng.poisson(0.1, shape) * 40.0,
        "correlated": gaussian_filter(rng.normal(100, 9, shape), 0.6),
    }[kind]
    result, denoised = enhance(field), enhance(field, **PURE_DENOISER)
    assert result.mean() < 0.08
    assert np.percentile(result, 99.95) < 0.2
    assert denoised.std() < 0.15 * field.std()
    assert np.mean(denoised - field.mean() > 0.75 * field.std()) < 3e-4


def test_twenty_dim_spots_are_all_kept_and_none_burnt(rng):
    places = tuple(rng.choice(np.arange(40, 2000, 30), (2, 20), replace=False))
    spots = np.zeros((2048, 2048))
    spots[places] = rng.uniform(20, 40, 20) * 2 * np.pi * 1.5**2
    counts = 100 + rng.poisson(gaussian_filter(spots, 1.5)) + rng.normal(0, 3, spots.shape)
    result = enhance(counts.round().astype(np.uint16), dtype="float32")
    assert result[places].min() > 0.35
    assert (result >= 1).sum() <= 2
    assert np.percentile(result, 99) < 0.15


@pytest.mark.parametrize("value", [60028, 1e30, -1e9])
def test_a_hot_or_dead_pixel_changes_nothing_around_it(value):
    image = micrograph().astype(float)
    spoilt = image.copy()
    spoilt[40, 50] = value
    result, expected = enhance(spoilt), enhance(image)
    result[40, 50] = expected[40, 50]
    assert psnr(result, expected, 1) > 38


@pytest.mark.parametrize(("gain", "offset"), [(16, 32768), (1e-9, 0), (3.7, -1e7), (1e20, 5)])
def test_gain_and_offset_do_not_matter(gain, offset):
    image = micrograph().astype(float)
    assert largest_difference(enhance(image * gain + offset), enhance(image)) < 1e-3


def test_an_image_with_no_dark_background_is_only_stretched(rng):
    brightfield = rng.poisson(3000 - 1500 * cells())
    assert analyze(brightfield).curves[0]["exponent"] == 1
    assert np.ptp(enhance(brightfield)) > 0.9


@pytest.mark.parametrize(
    "clean", [cells(), data.cell() / 255, gaussian_filter(data.camera() / 255, 1)]
)
def test_a_clean_image_passes_the_denoiser(clean):
    assert psnr(enhance(clean, **PURE_DENOISER), clean, 1) > 40


@pytest.mark.parametrize("photons", [5, 20, 500])
def test_the_denoiser_keeps_the_mean_of_a_region(rng, photons):
    truth = cells((192, 192))
    counts = rng.poisson(photons * (0.2 + truth))
    denoised = enhance(counts, dtype=float, **PURE_DENOISER)
    for region in (np.s_[:96, :96], np.s_[96:, 60:150], gaussian_filter(truth, 6) > 0.05):
        assert denoised[region].mean() == pytest.approx(counts[region].mean(), rel=0.02)


@pytest.mark.parametrize("sigma", [0.8, 1.4])
def test_a_detector_finds_as_many_faint_spots_as_in_the_raw_image(sigma, rng):
    field = spots((576, 576), sigma, 32)
    raw = rng.poisson(30 + field * 5 * (30 / np.pi) ** 0.5 / sigma).astype(np.uint16)

    def found(image):
        response = gaussian_filter(image / 1, sigma) - gaussian_filter(image / 1, 4 * sigma)
        peaks = response == maximum_filter(response, 5)
        is_true = (field > 0.2)[peaks][np.argsort(-response[peaks])]
        return is_true[np.cumsum(~is_true) <= 16].sum() / 18**2

    assert found(enhance(raw, dtype=float, **PURE_DENOISER)) > found(raw) - 0.05 > 0.4
