"""Noise is measured, and nothing else is removed, whatever the denoiser does."""

import numpy as np
import pytest
import tifffile
import torch
from hypothesis import given
from hypothesis import strategies as st
from scenes import PURE_DENOISER, camera, cells, discs, largest_difference, psnr, through_jpeg
from scipy import ndimage
from skimage import data
from skimage.transform import downscale_local_mean

from lowlight_ext import Recipe, analyze, engine, enhance, read_record
from lowlight_ext.cli import main
from lowlight_ext.methods import estimators
from lowlight_ext.networks import load_network
from lowlight_ext.networks.fluorescence import Hints, Mean
from lowlight_ext.networks.store import serialise
from lowlight_ext.noise import estimator
from lowlight_ext.noise.bound import Bound, Limits
from lowlight_ext.noise.model import NoiseModel
from lowlight_ext.noise.patches import Patches, patches_of

CPU = torch.device("cpu")
PURE = {"dtype": "float64", **PURE_DENOISER}
LIGHT = 3 + 60 * cells((192, 192))
IMAGE = camera(LIGHT)


def crowded_spots():
    rng = np.random.default_rng(3)
    return ndimage.gaussian_filter(1.0 * (rng.random((160, 160)) < 0.04), 0.75) * 3


SHARP = {
    "text": lambda: data.text()[:160, :300] / 255,
    "page": lambda: data.page()[:, :256] / 255,
    "coins": lambda: downscale_local_mean(data.coins()[:300], 3) / 255,
    "spots": crowded_spots,
    "stripes": lambda: 0.6 + 0.3 * np.sin(np.add.outer(0.5 * np.arange(160), 1.7 * np.arange(160))),
}


def recorded(kind):
    """Return a noisy image and its truth."""
    truth = LIGHT + 100
    if kind == "sparse":
        return np.random.default_rng(0).poisson(LIGHT / 100), LIGHT / 100
    if kind == "enlarged":
        return (ndimage.zoom(x[:80, :80] / 1, 3, order=1) for x in (IMAGE, truth))
    noise = IMAGE - truth
    return {
        "white": IMAGE,
        "blurred": truth + ndimage.gaussian_filter(noise, 0.7),
        "along rows": truth + ndimage.gaussian_filter1d(noise, 0.8, axis=1),
        "coarse steps": (IMAGE / 4).round() * 4,
        "clipped": IMAGE.clip(102, 150),
        "compressed": through_jpeg(IMAGE.astype(np.uint8), 90),
    }[kind], truth


@pytest.mark.parametrize(
    "kind",
    [
        "white",
        "blurred",
        "along rows",
        "enlarged",
        "coarse steps",
        "clipped",
        "compressed",
        "sparse",
    ],
)
def test_noise_of_any_kind_is_measured_and_removed(kind):
    noisy, truth = recorded(kind)
    recipe = analyze(noisy, **PURE)
    channel = recipe.curves[0]
    model = NoiseModel(recipe.noise[0], channel.gain)
    measured = model.variance(truth - channel.background).mean() ** 0.5
    assert 1 / 1.3 < measured / np.std(noisy - truth) < 1.3
    assert psnr(enhance(noisy, recipe=recipe), truth, 1) > psnr(noisy, truth, 1) + 5
    assert 0.75 < recipe.removed < 1.2
    assert recipe.put_back < (0.25 if kind == "compressed" else 0.05)  # Blocks round unevenly.


@pytest.mark.parametrize("where", ["scattered", "columns"])
def test_thin_gaps_do_not_hide_the_noise(where):
    image = IMAGE.astype(np.float32)
    scattered = np.random.default_rng(0).random(image.shape) < 0.02
    image[scattered if where == "scattered" else np.s_[:, ::20]] = np.nan
    assert analyze(image).noise[0] == pytest.approx(analyze(IMAGE).noise[0], rel=0.15)


def test_the_order_of_the_patches_is_no_matter():
    patches, network = patches_of(IMAGE, 100), estimators.read_grey
    first, second = (
        estimator.estimate(network, Patches(*(x[::step].copy() for x in patches)), 100)
        for step in (1, -1)
    )
    assert (first.deviation, first.gain) == pytest.approx((second.deviation, second.gain), rel=1e-4)


@pytest.mark.parametrize("colours", [False, True])
@pytest.mark.parametrize("count", [1, 37])
def test_the_native_estimators_are_the_plain_ones(colours, count):
    scene = torch.tensor(data.astronaut() / 255).float().permute(2, 0, 1)
    patches = scene.unfold(1, 32, 40).unfold(2, 32, 40).flatten(1, 2).transpose(0, 1)[:count]
    patches = (
        patches + torch.randn_like(patches) * torch.logspace(-3, -1, count)[:, None, None, None]
    )
    with torch.no_grad():
        plain, native = (
            each[colours](patches if colours else patches[:, 1])
            for each in (estimators.plain(), estimators.prepared())
        )
    torch.testing.assert_close(native, plain, atol=2e-3, rtol=0)


@pytest.mark.parametrize("factor", [4, 5])
def test_small_calm_places_between_crowded_cells_cap_the_noise(factor, request):
    file = request.getfixturevalue("data") / "micrographs/planes/tomato_pericarp_yx.tif"
    image = downscale_local_mean(tifffile.imread(file), factor)[:-1, :-1]
    assert np.std(enhance(image, **PURE) - image) < 0.04 * image.std()


def test_frames_tell_noise_from_a_texture_that_looks_like_it():
    speckle = 400 + 40 * np.random.default_rng(1).normal(size=(96, 96))
    movie = np.random.default_rng(2).normal(speckle, 5, (8, 96, 96))
    assert analyze(movie).noise[0] == pytest.approx(5, rel=0.3)
    assert psnr(enhance(movie, **PURE), speckle, 1) > psnr(movie, speckle, 1)


@pytest.mark.parametrize("photons", [30, 1500])
@pytest.mark.parametrize("scene", SHARP)
def test_sharp_structure_ends_no_worse_than_raw(scene, photons):
    light = photons * (SHARP[scene]() + 0.02)
    noisy = camera(light)
    assert psnr(enhance(noisy, **PURE) - 100, light, 1) > psnr(noisy - 100.0, light, 1) - 0.5


@pytest.mark.parametrize("crowding", [0.1, 0.4])
def test_crowded_stars_are_not_taken_for_photons(crowding):
    rng = np.random.default_rng(0)
    fluxes = rng.pareto(1.2, (576, 576)).clip(0, 300) * (rng.random((576, 576)) < crowding / 9)
    sky = downscale_local_mean(ndimage.gaussian_filter(fluxes, 1.6), 3)
    light = 20 + 1500 * sky / np.percentile(sky, 99.9)
    noisy = camera(light)
    assert psnr(enhance(noisy, **PURE) - 100, light, 1) > psnr(noisy - 100.0, light, 1) - 0.5


def test_a_calm_quarter_tells_faint_texture_from_noise():
    light = np.full((192, 192), 12.0)
    light[:144] += np.random.default_rng(0).uniform(-6, 6, (144, 192))
    noisy = camera(light)
    assert analyze(noisy).noise[0] < 1.2 * np.std(noisy - light)


def test_a_page_keeps_its_text_and_its_dots():
    page = data.page()
    assert largest_difference(enhance(page, **PURE), page) < 30


@pytest.mark.parametrize("factor", [2, 3, 4])
@pytest.mark.parametrize("name", ["grass", "gravel"])
def test_a_fine_texture_with_no_calm_place_is_kept(name, factor):
    texture = downscale_local_mean(getattr(data, name)()[:504, :504], factor)
    assert np.corrcoef(enhance(texture, **PURE).ravel(), texture.ravel())[0, 1] > 0.9


def test_stars_that_fill_one_pixel_are_not_hot_pixels():
    rng, fine = np.random.default_rng(0), np.zeros((768, 768))
    fine[*rng.integers(768, size=(2, 150))] = rng.uniform(500, 5000, 150)
    light = 20 + 16 * downscale_local_mean(ndimage.gaussian_filter(fine, 0.7), 4)
    result = enhance(camera(light), **PURE) - 100
    assert (result / light)[light > 300].min() > 0.8


@pytest.mark.parametrize("ruin", [3, 30, 1e12])
def test_ruined_weights_remove_little_more_than_the_noise(tmp_path, ruin):
    network = load_network("fluorescence")
    for parameter in network.network.parameters():
        parameter.data = torch.randn_like(parameter) * parameter.std() * ruin ** (1 / 4)
    (weights := tmp_path / "ruined").write_bytes(serialise(network, {}))
    light = 300 * (crowded_spots() + 0.05)
    noisy = camera(light)
    recipe = analyze(noisy, model=weights, **PURE)
    removed = enhance(noisy, recipe=recipe) - noisy
    assert np.mean(removed**2) < 1.5 * np.var(noisy - light)
    assert np.abs(removed / np.sqrt(light + 4)).max() < 10


@given(
    seed=st.integers(0, 99),
    shape=st.tuples(st.integers(1, 3), st.integers(1, 50), st.integers(1, 90)),
    error=st.sampled_from([0, 0.3, 1, 3, 100]),
    gain=st.sampled_from([0, 0.02]),
)
def test_the_native_bound_is_the_plain_one(seed, shape, error, gain):
    torch.manual_seed(seed)
    noisy = torch.rand(shape[0], 1, *shape[1:])
    denoised = noisy + 0.1 * error * torch.randn_like(noisy) * torch.rand(shape[2])
    denoised[0, 0, 0, 0] = torch.nan
    limits = Limits.of(NoiseModel(0.05, gain, 0.1, tuple(torch.rand(16).add(0.5).tolist())))
    expected, report = Bound()(noisy, denoised, limits)
    result, own = engine.prepare(Bound(), CPU)(noisy, denoised.clone(), limits)
    torch.testing.assert_close(result, expected, atol=2e-5, rtol=0)
    torch.testing.assert_close(own[:, :2], report[:, :2], atol=1e-6, rtol=1e-3)
    assert (own[:, 2] != report[:, 2]).sum() <= 1


@pytest.mark.usefixtures("two_threads")
def test_the_bound_tiles_exactly():
    noisy, limits = torch.rand(1, 1, 200, 300), Limits.of(NoiseModel(0.05, 0.01))
    denoised = noisy + 0.3 * torch.randn_like(noisy) * torch.rand(200, 1) ** 4
    bound, window = engine.prepare(Bound(), CPU), np.s_[..., 40:160, 72:230]
    whole, part = (bound(noisy[at], denoised[at].clone(), limits)[0] for at in (np.s_[:], window))
    assert torch.equal(whole[window][..., 16:-16, 16:-16], part[..., 16:-16, 16:-16])


def test_the_bound_leaves_noise_removed_and_returns_a_faint_grating():
    noise, limits = torch.randn(1, 1, 256, 256), Limits.of(NoiseModel(1))
    result, report = Bound()(noise, 0 * noise, limits)
    assert result.square().mean() < 1e-3
    assert report[:, 2].mean() < 0.01
    grating = torch.sin(1.9 * torch.arange(256)) * 2
    result = Bound()(noise + grating, 0 * noise, limits)[0]
    assert (result * grating).mean() > 0.8 * grating.square().mean()


@given(seed=st.integers(0, 99), stacked=st.booleans(), change=st.sampled_from([None, 0, 0.1, 9]))
def test_the_native_hints_are_the_plain_ones(seed, stacked, change):
    torch.manual_seed(seed)
    planes, told = torch.randn(2, 1, 24, 40), torch.rand(2, 6) + 0.01
    blocks = torch.pixel_unshuffle(planes, 2).contiguous(memory_format=torch.channels_last)
    mean = None
    if change is not None:
        mean = Mean(planes + change * torch.randn_like(planes), *torch.rand(2, 2, 1, 3, 5))
    given = blocks, told, torch.rand(2, 1, 6, 10) if stacked else None, mean
    torch.testing.assert_close(
        engine.prepare(Hints(), CPU)(*given), Hints()(*given), atol=1e-4, rtol=1e-4
    )


def test_the_noise_option_replaces_the_measure():
    def removed(noise):
        return np.std(enhance(IMAGE, noise=noise, **PURE) - IMAGE)

    assert removed(0) == 0
    assert removed(0.5) < 0.5 * 1.3
    assert removed((2.6, 1)) == pytest.approx(removed("auto"), rel=0.05)
    recipe = analyze(np.stack([IMAGE] * 2), axes="CYX", noise=[3, (4, 2)])
    assert (recipe.noise, [each.gain for each in recipe.curves]) == ((3, 4), [0, 2])
    assert Recipe.from_record(recipe.record()) == recipe


@pytest.mark.parametrize(
    "noise", [-1, np.nan, np.inf, (1, -2), (1, 2, 3), [1, 2], [], "much", None, [[1, 2, 3]]]
)
def test_a_bad_noise_names_itself(noise):
    with pytest.raises((ValueError, TypeError), match=r"^noise "):
        enhance(IMAGE, noise=noise)


@pytest.mark.parametrize(
    "image", [IMAGE[:12, :100], np.kron(np.eye(2), np.ones((56, 56)))[:24, :24]]
)
def test_what_cannot_be_measured_is_left_and_the_record_says_so(image):
    recipe = analyze(image, **PURE)
    assert np.array_equal(enhance(image, recipe=recipe), image)
    assert recipe.record()["removed"] is None
    assert "images were denoised" not in recipe.methods()
    assert ("not denoised" in recipe.methods()) == (np.ptp(image) > 0)


def test_the_record_and_the_command_say_what_was_removed(tmp_path, capsys):
    tifffile.imwrite(tmp_path / "a.tif", IMAGE)
    command = f"enhance {tmp_path}/a.tif -o {tmp_path}/b.tif --strength 0 --preserve-range"
    assert main([*command.split(), "--dtype", "float32", "--noise", "1.5,0.3"]) == 0
    record, removed = read_record(tmp_path / "b.tif"), tifffile.imread(tmp_path / "b.tif") - IMAGE
    told = np.mean(1.5**2 + 0.3 * (LIGHT - 3)) ** 0.5
    assert record["removed"] == pytest.approx(removed.std() / told, rel=0.1)
    assert Recipe.from_record(record).removal() in capsys.readouterr().out
    assert Recipe.from_record(record).removal() in Recipe.from_record(record).methods()


def test_the_dimmest_cells_are_shown():
    inside = discs((256, 256), count=30) > 0.2
    inside = ndimage.binary_dilation(inside, iterations=5)
    result = enhance(camera(40 + 5 * ndimage.gaussian_filter(1.0 * inside, 2)), dtype=float)
    assert result[inside].mean() - result[~inside].mean() > 0.25


def test_a_negative_control_gains_hardly_any_spots():
    response = -ndimage.gaussian_laplace(
        enhance(camera(np.full((320, 320), 30.0)), dtype=float), 1.2
    )
    peaks = response[response == ndimage.maximum_filter(response, 5)]
    assert np.sum(peaks > 5 * 1.4826 * np.median(np.abs(response))) <= 10


@pytest.mark.parametrize("depth", [0.25, 0.4])
def test_dim_brightfield_is_not_clipped(depth):
    embryo = ndimage.gaussian_filter(1.0 * (np.hypot(*np.indices((256, 256)) - 120) < 22), 2)
    image = camera(40 * (1 - depth * embryo))
    result = enhance(image, dtype=float)
    assert np.mean(result == 0) < 0.002
    assert analyze(image).curves[0].exponent == 1


def test_the_share_that_is_clipped_is_true():
    embryo = np.hypot(*np.indices((256, 256)) - 120) < 22
    with pytest.warns(UserWarning, match=r"clips 2\.\d%"):
        enhance(camera(40 - 16.0 * embryo), in_range=(138, 200))
