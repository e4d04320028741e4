"""Local tones, and denoising where noise would show."""

import numpy as np
import pytest
from PIL import Image
from scenes import (
    PURE_DENOISER,
    dark_photo,
    largest_difference,
    psnr,
    stains,
    through_jpeg,
    well_lit,
)
from scipy.ndimage import uniform_filter
from skimage import data

from lowlight_ext import analyze, enhance
from lowlight_ext.networks.unet import UNet

SKY, GROUND = np.s_[:90], np.s_[110:]


def backlit(width=300):
    """A scene in shadow under a bright sky."""
    scene = data.coffee()[::2, :width] * 0.2
    scene[:100] = np.linspace([150, 185, 235], [205, 215, 235], 100)[:, None]
    return scene.round().astype(np.uint8)


def noisy(image, deviation):
    return np.random.default_rng(0).normal(image, deviation).clip(0, 255).round().astype(np.uint8)


@pytest.fixture
def denoised_pixels(monkeypatch):
    """How many pixels each call of the denoiser has seen."""
    counts, forward = [], UNet.forward

    def counting(self, blocks):
        counts.append(4 * blocks[:, 0].numel())
        return forward(self, blocks)

    monkeypatch.setattr(UNet, "forward", counting)
    return counts


def test_shadows_rise_and_the_sky_stays():
    scene = backlit()
    results = [enhance(scene, shadows=amount) for amount in (0, 1, 2)]
    grounds = [result[GROUND].mean() for result in results]
    assert 1.2 * grounds[0] < grounds[1] < grounds[2] / 1.1
    assert grounds[1] > 1.8 * scene[GROUND].mean()
    for result in results:
        assert result[SKY].mean() == pytest.approx(scene[SKY].mean(), rel=0.1)
        assert result[SKY].max() < 250


@pytest.mark.parametrize("deviation", [1, 3])
@pytest.mark.parametrize("exposure", [1, 0.5])
def test_noise_does_not_cost_a_backlit_photo_its_lift(exposure, deviation):
    scene = backlit() * exposure
    clean, grainy = (enhance(noisy(scene, each))[GROUND].mean() for each in (0, deviation))
    assert grainy == pytest.approx(clean, rel=0.2)


def test_heavy_noise_goes_from_a_dark_photo_as_from_a_bright_one():
    field = noisy(np.full((96, 96, 3), 45), 28)
    assert enhance(field, **PURE_DENOISER).std() < 0.15 * field.std()


def test_an_edge_between_light_and_shadow_has_no_halo():
    scene = backlit()
    scene[SKY] = scene[90:100] = 200
    sky = enhance(scene)[:99].mean(axis=(1, 2))
    assert np.ptp(sky[60:]) < 4


def test_without_shadows_there_is_one_curve():
    scene = backlit()
    scene[5:9, 5:9] = scene[-9:-5, -9:-5] = 20
    one, local = (enhance(scene, shadows=amount, denoise=False) for amount in (0, 1))
    assert np.array_equal(one[6, 6], one[-7, -7])
    assert not np.array_equal(local[6, 6], local[-7, -7])


@pytest.mark.parametrize("shadows", [1, 2])
def test_the_order_of_neighbouring_tones_is_kept(shadows):
    scene = backlit() / 255
    scene[150:158, 100:132] = np.linspace(0, 1, 32)[:, None]
    assert (np.diff(enhance(scene, shadows=shadows, denoise=False)[154, 100:132, 1]) > 0).all()


@pytest.mark.parametrize("value", [-0.1, 2.1, np.nan])
def test_shadows_out_of_range(value):
    with pytest.raises(ValueError, match="shadows"):
        enhance(backlit(), shadows=value)


def test_the_size_of_a_photo_does_not_change_its_tones():
    small = backlit()
    large = enhance(np.array(Image.fromarray(small).resize((6300, 800), 0)), denoise=False)
    assert psnr(large[2::4, 10::21], enhance(small, denoise=False), 255) > 42


def test_tiles_leave_no_seam():
    scene = noisy(backlit(), 2)
    assert largest_difference(enhance(scene, tile_size=40), enhance(scene)) <= 1


def test_a_slow_pan_does_not_flicker():
    scene = backlit(360)
    frames = enhance(np.stack([scene[:, shift : shift + 300] for shift in range(0, 24, 2)]))
    still = np.stack(
        [frame[GROUND][:, 100 - 2 * i : 200 - 2 * i] for i, frame in enumerate(frames)]
    )
    assert np.abs(np.diff(uniform_filter(still.astype(float), (0, 9, 9, 0)), axis=0)).mean() < 0.5


@pytest.mark.parametrize("make", [backlit, dark_photo])
def test_under_one_recipe_a_darker_shot_stays_darker(make):
    recipe, shots = analyze(make()), [(make() * share).astype(np.uint8) for share in (0.5, 0.8, 1)]
    means = [enhance(shot, recipe=recipe)[-80:].mean() for shot in shots]
    assert 1.1 * means[0] < means[1] < means[2] / 1.05


def test_night_stays_night():
    night = data.rocket()[::2, ::2] ** 2.5 / 255**1.5
    night[:100] = 4, 5, 9
    result = enhance(night.round().astype(np.uint8))
    assert result[:90].mean() < 45


def test_dim_histology_is_brightened():
    assert enhance((data.immunohistochemistry()[::2, ::2] * 0.45).astype(np.uint8)).mean() > 110


LEFT_ALONE = pytest.mark.xfail(strict=True, reason="a well-lit frame keeps its tones: 26.9 dB")


@pytest.mark.parametrize(
    "make", [dark_photo, pytest.param(lambda: data.astronaut()[::4, ::4], marks=LEFT_ALONE)]
)
def test_the_black_of_video_is_black(make):
    frame = (make() * (219 / 255) + 16).round().astype(np.uint8)
    assert psnr(enhance(frame), enhance(make()), 255) > 27


def test_the_black_of_a_dark_video_is_black():
    photo = data.astronaut()[::4, ::4] // 5
    frame = (photo * (219 / 255) + 16).round().astype(np.uint8)
    assert psnr(enhance(frame), enhance(photo), 255) > 27


def test_a_bright_photo_keeps_its_faded_blacks():
    faded = (data.astronaut()[::4, ::4] * (239 / 255) + 16).round().astype(np.uint8)
    assert psnr(enhance(faded), faded, 255) > 35


def test_an_empty_channel_stays_empty():
    assert not enhance(stains(0, 30, 30), model="photo")[..., 0].any()


def test_a_bright_noisy_photo_is_denoised_and_keeps_its_tones():
    clean = data.coffee()[:200, :300]
    result = enhance(noisy(clean, 12))
    assert psnr(result, clean, 255) > psnr(noisy(clean, 12), clean, 255) + 4.5
    assert result.mean() == pytest.approx(clean.mean(), abs=1.5)


def test_blotches_of_colour_go():
    blotches = uniform_filter(np.random.default_rng(0).normal(0, 25, (128, 128, 3)), (4, 4, 0))
    field = (120 + blotches - blotches.mean(axis=2, keepdims=True)).round().astype(np.uint8)
    assert enhance(field, **PURE_DENOISER).std() < 0.5 * field.std()


def test_jpeg_blocks_in_lifted_shadows_are_eased():
    clean = data.astronaut()[:256, 100:356] / 8
    photo = through_jpeg(clean.round().astype(np.uint8), 75)

    def blockiness(image):
        steps = np.abs(np.diff(image.astype(float), axis=1)).mean(axis=(0, 2))
        return steps[7::8].mean() / np.delete(steps, np.s_[7::8]).mean() - 1

    assert blockiness(enhance(photo)) < 0.6 * blockiness(enhance(photo, denoise=False))


def test_no_denoiser_runs_for_a_clean_photo_or_without_denoising(denoised_pixels):
    clean = data.chelsea()
    assert np.array_equal(enhance(clean), clean)
    assert "left unchanged" in analyze(clean).methods()
    assert enhance(dark_photo(), denoise=False).mean() > 70
    assert not denoised_pixels
    enhance(noisy(well_lit(), 8))
    assert denoised_pixels
