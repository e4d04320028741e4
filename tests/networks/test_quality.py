"""Scores on public data, with scikit-image as the judge. docs/quality.md has the exact figures."""

import numpy as np
import pytest
import tifffile
from PIL import Image
from scenes import PURE_DENOISER, camera, psnr
from scipy.ndimage import gaussian_filter, zoom
from skimage.filters import threshold_otsu
from skimage.metrics import structural_similarity
from skimage.transform import downscale_local_mean

from lowlight_ext import analyze, enhance
from lowlight_ext.noise.model import NoiseModel
from lowlight_ext.training.photo.scenes import WELL_EXPOSED


def pairs(inputs, references):
    for path in sorted(inputs.iterdir()):
        yield np.array(Image.open(path)), np.array(Image.open(references / path.name))


def scores(result, reference):
    matched = (result * (reference.mean() / result.mean())).clip(0, 255)
    ssim = structural_similarity(
        result,
        reference,
        channel_axis=-1 if result.ndim == 3 else None,
        gaussian_weights=True,
        use_sample_covariance=False,
    )
    return psnr(result, reference, 255), psnr(matched, reference, 255), ssim


def test_the_authors_checkpoint_gives_the_papers_psnr(data):
    model = data / "reference/SelfEnNet.pth.tar"
    images = pairs(data / "lol/test/low", data / "lol/test/high")
    mean = np.mean([psnr(enhance(low, model=model), high, 255) for low, high in images])
    assert mean == pytest.approx(21.36, abs=0.05)


@pytest.mark.parametrize(
    ("model", "floors"),
    [
        ("photo", (20.6, 25.7, 0.86)),
        ("polynet", (20, 24.8, 0.85)),
        ("selfennet", (15.5, 23.8, 0.755)),
    ],
)
def test_lol_validation(data, model, floors):
    images = pairs(data / "lol/val/low", data / "lol/val/high")
    means = np.mean([scores(enhance(low, model=model), high) for low, high in images], axis=0)
    assert (means >= floors).all(), means


@pytest.mark.xfail(strict=True, reason="three with a mean under 85 are lifted, to 16 to 22 dB")
def test_well_lit_photos_come_back(data):
    for _, high in pairs(data / "lol/val/low", data / "lol/val/high"):
        assert psnr(enhance(high), high, 255) >= 35


def test_well_exposed_photos_come_back(data):
    for _, high in pairs(data / "lol/val/low", data / "lol/val/high"):
        # Those that are dim rise.
        assert psnr(enhance(high), high, 255) >= 35 or high.mean() < 255 * WELL_EXPOSED


def test_fmd(data):
    images = pairs(data / "fmd/noisy", data / "fmd/clean")
    means = np.mean([scores(enhance(raw, **PURE_DENOISER), mean) for raw, mean in images], axis=0)
    assert means[0] >= 34.7
    assert means[2] >= 0.90


def test_the_noise_of_real_microscopes_is_measured(data):
    ratios = []
    for raw, mean in list(pairs(data / "fmd/noisy", data / "fmd/clean"))[::4]:
        recipe = analyze(raw, **PURE_DENOISER)
        curve = recipe.curves[0]
        variance = NoiseModel(recipe.noise[0], curve.gain).variance(mean / 1 - curve.background)
        ratios.append(np.sqrt(variance.mean()) / np.std(raw / 1 - mean))
    assert np.mean(np.abs(np.log(ratios)) < np.log(1.3)) >= 0.8, ratios


def exposed(clean, photons):
    black, white = np.percentile(clean, [0.1, 99.9])
    light = 0.5 + photons * (clean - black).clip(0) / (white - black)
    return camera(light), light + 100


def gain(noisy, truth, **options):
    result = enhance(noisy, dtype="float32", **PURE_DENOISER, **options)
    return psnr(result, truth, 1) - psnr(noisy, truth, 1)


@pytest.mark.parametrize("photons", [30, 1000])
@pytest.mark.parametrize("name", ["xy_12bit__saturated_plant", "xy_8bit__em_fly_eye"])
def test_real_tissue_at_low_magnification_ends_no_worse_than_raw(data, name, photons):
    clean = downscale_local_mean(tifffile.imread(data / f"scientific/{name}.tif")[:480, :480], 3)
    assert gain(*exposed(clean, photons)) > -0.5


@pytest.mark.parametrize(
    ("name", "floor"),
    [
        ("bacteria_tyx", 5),
        ("cell_borders_zyx", 0.3),
        ("toxoplasma_zyx", 1),
    ],
)
def test_real_stacks_against_their_planes_alone(data, name, floor):
    pair = exposed(tifffile.imread(data / f"stacks/clean/{name}.tif"), 12)
    assert gain(*pair, axes=name[-3:]) > gain(*pair, stack_axis=None) + floor


def test_enlarged_frames_need_no_adapting(data):
    pair = exposed(tifffile.imread(data / "stacks/clean/cell_borders_zyx.tif")[5], 12)
    assert gain(*(zoom(each / 1, 3, order=1) for each in pair)) > 8


def test_real_micrographs_are_dark_behind_and_bright_in_front(data):
    for path in sorted((data / "scientific").iterdir()):
        with tifffile.TiffFile(path) as file:
            stack, has_channels = file.asarray(), file.series[0].axes[0] == "C"
        for channel in stack if has_channels else [stack]:
            if "_em_" in path.name:
                recipe = analyze(channel)
                assert recipe.curves[0]["exponent"] == 1
                assert recipe.ranges[0] == pytest.approx((0, 255), abs=6)
                continue
            result = enhance(channel, dtype="float32")
            stretch = np.interp(channel, np.percentile(channel, [0.1, 99.9]), [0, 1])
            smooth = gaussian_filter(stretch, 2, axes=(-2, -1))
            structure = smooth > threshold_otsu(smooth.ravel())
            before, after = stretch[structure].mean(), result[structure].mean()
            assert np.percentile(result, 20) < 0.15, path.name
            # Here the threshold finds only the galaxy's core, which the stretch burns out.
            assert "astro" in path.name or after > (1.25 if before < 0.33 else 0.88) * before, (
                path.name
            )
            assert (result >= 1).mean() < 1e-4, path.name


def test_lawns_and_foliage_are_no_grain_without_colour(data):
    for path in sorted((data / "outdoor/train").glob("*/fused.jpg"))[3::6]:
        dim = np.array(Image.open(path)) // 3
        assert psnr(enhance(dim, **PURE_DENOISER), dim, 85) > 38, path
