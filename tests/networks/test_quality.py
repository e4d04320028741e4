"""Scores on public data, with scikit-image as the judge. docs/quality.md has the exact figures."""

import numpy as np
import pytest
import tifffile
from PIL import Image
from scenes import PURE_DENOISER, psnr
from scipy.ndimage import gaussian_filter
from skimage.filters import threshold_otsu
from skimage.metrics import structural_similarity

from lowlight_ext import analyze, enhance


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


def test_well_lit_photos_come_back(data):
    for _, high in pairs(data / "lol/val/low", data / "lol/val/high"):
        assert psnr(enhance(high), high, 255) >= 35


def test_fmd(data):
    images = pairs(data / "fmd/noisy", data / "fmd/clean")
    means = np.mean([scores(enhance(raw, **PURE_DENOISER), mean) for raw, mean in images], axis=0)
    assert means[0] >= 34.7
    assert means[2] >= 0.90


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
