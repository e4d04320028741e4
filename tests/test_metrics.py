import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from PIL import Image
from scenes import dark_photo, psnr, well_lit

from lowlight_ext import metrics


def test_niqe_of_the_baboon(data):
    baboon = np.array(Image.open(data / "niqe/baboon.png"))
    score = metrics.niqe(baboon, data / "niqe/niqe_pris_params.npz")
    assert score == pytest.approx(5.7296, abs=0.01)


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257), 1 / 255])
def test_the_two_sides_may_differ_in_dtype(scale):
    result = well_lit() // 2
    assert metrics.psnr(result * scale, well_lit()) == pytest.approx(psnr(result, well_lit(), 255))
    assert metrics.ssim(well_lit() * scale, well_lit()) == pytest.approx(1)


def test_matched_psnr_forgives_exposure_but_not_noise():
    assert metrics.matched_psnr(well_lit() / 1000, well_lit()) > 100
    assert metrics.matched_psnr(dark_photo(), well_lit()) < 35


def test_ciede2000_between_black_and_white():
    assert metrics.ciede2000(np.zeros((4, 4, 3)), np.ones((4, 4, 3))) == pytest.approx(100, abs=0.1)


@pytest.mark.parametrize("bits", [0, 3, 8])
def test_entropy_counts_bits(bits):
    ramp = np.tile(np.arange(2**bits, dtype=np.uint8), (3, 1))
    assert metrics.entropy(ramp) == pytest.approx(bits)


@given(arrays(np.uint8, (2, 5, 7, 3)))
def test_lightness_order_error_follows_its_definition(images):
    after, before = images.max(axis=3).reshape(2, -1, 1)
    expected = ((after >= after.T) ^ (before >= before.T)).sum(axis=1).mean()
    assert metrics.lightness_order_error(*images) == pytest.approx(expected)


def test_a_monotone_curve_keeps_the_order_of_lightness():
    assert metrics.lightness_order_error((well_lit() / 255) ** 0.4, well_lit()) == 0


def test_images_that_cannot_be_compared_are_named():
    with pytest.raises(ValueError, match="one shape"):
        metrics.psnr(well_lit(), well_lit(20, 20))
    with pytest.raises(ValueError, match="result must be a grey or RGB"):
        metrics.psnr(np.zeros((2, 3, 5)), np.zeros((2, 3, 5)))
    with pytest.raises(ValueError, match="11×11"):
        metrics.ssim(well_lit(9, 20), well_lit(9, 20))
