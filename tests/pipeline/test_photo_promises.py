"""What the photo model promises whatever its networks guess, and so with ruined weights too."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import PURE_DENOISER, dark_photo, largest_difference, well_lit
from skimage import data, measure

from lowlight_ext import analyze, enhance
from lowlight_ext.networks import load_network, store, tones
from lowlight_ext.networks.meter import Meter

SCENE = data.astronaut()[::6, ::6] // 3
RECIPE = analyze(SCENE, model="photo", denoise=False, dtype="float64")
GREYS = np.arange(256, dtype=np.uint8)[None, :, None].repeat(3, axis=2)
seeds = st.integers(0, 2**31)
few = settings(max_examples=30)


def light(pixels):
    return np.where(pixels <= 0.04045, pixels / 12.92, ((pixels + 0.055) / 1.055) ** 2.4)


def any_recipe(seed, fixed=(), **options):
    """With tones that a meter could give for any outputs at all."""
    rng = np.random.default_rng(seed)
    measures = [*rng.uniform(0, 0.15, 3), *rng.uniform(-1, 1, 3), rng.uniform(-5, 0)]
    measures += [*rng.uniform(-1, 1, 3), rng.uniform(0, 1.5 / 255), 0.35]
    count = Meter().last.out_features
    chosen = Meter.tones(torch.tensor([[*rng.normal(0, 3, count), *measures]]))._asdict()
    numbers = {name: each[0].squeeze().tolist() for name, each in chosen.items()}
    curve = replace(RECIPE.curves[0], **numbers | dict(fixed))
    return replace(RECIPE, curves=(curve,), options=replace(RECIPE.options, **options))


PLAIN = {"black": [0] * 3, "balance": [0] * 3, "saturation": [0] * 3}


@few
@given(seeds, st.floats(0, 3), st.floats(0, 2))
def test_the_curve_rises_and_keeps_black_and_white(seed, strength, shadows):
    recipe = any_recipe(seed, {"locality": 0}, strength=strength, shadows=shadows)
    curve = enhance(GREYS, recipe=recipe)[0].max(axis=1)
    assert curve[0] == 0
    assert (np.diff(curve) > 0).all()
    assert curve[-1] == pytest.approx(1, abs=1e-4)


@few
@given(seeds)
def test_no_step_of_clean_8_bits_becomes_more_than_ten(seed):
    assert analyze(GREYS.repeat(64, axis=0) // 8).curves[0].steepest <= 10
    recipe = any_recipe(seed, PLAIN | {"locality": 0, "steepest": 10})
    assert np.diff(enhance(GREYS, recipe=recipe)[0, :, 0]).max() < 10.01 / 255


@few
@given(seeds)
def test_all_colours_of_a_pixel_get_one_gain_of_at_least_1(seed):
    pixels = np.maximum(SCENE, 1)
    gains = light(enhance(pixels, recipe=any_recipe(seed, PLAIN))) / light(pixels / 255)
    assert gains.min() > 0.999
    assert (gains.max(axis=2) / gains.min(axis=2)).max() < 1.001


@few
@given(seeds, st.sampled_from(["strength", "shadows"]))
def test_more_strength_or_shadows_never_darkens(seed, option):
    recipes = (any_recipe(seed, PLAIN, **{option: amount}) for amount in (0, 0.5, 1, 1.5, 2))
    means = np.array([enhance(SCENE, recipe=recipe).mean() for recipe in recipes])
    assert (np.diff(means) > -1e-4).all()


@few
@given(seeds)
def test_a_flat_ground_takes_none_of_the_lift_of_lights(seed):
    """Where the slope or the contrast is at its limit, they can still hold the ground back."""
    shot = np.full((96, 192, 3), 25, np.uint8)
    shot[:48, 96:] = 220
    lift = np.random.default_rng(seed).uniform(0, 0.35, tones.KNOTS).tolist()
    result = enhance(shot, recipe=any_recipe(seed, {"lift": lift, "steepest": 1000}))
    assert np.ptp(result[:, :90], axis=(0, 1)).max() < 2 / 255


@few
@given(seeds)
def test_a_grey_photo_gets_no_cast_from_any_meter(seed):
    meter = Meter()
    torch.manual_seed(seed)
    torch.nn.init.normal_(meter.last.weight, std=1)
    thumbnail = torch.rand(1, 1, tones.THUMBNAIL, tones.THUMBNAIL).expand(-1, 3, -1, -1) / 9 + 0.02
    chosen = meter.tones(meter(thumbnail, torch.full((1, 1), 0.02)))
    assert chosen.balance.abs().max() < 1e-5
    assert chosen.black.max() == chosen.black.min()


@pytest.fixture(scope="module")
def ruined(tmp_path_factory):
    network, path = load_network("photo"), tmp_path_factory.mktemp("ruined") / "w"
    torch.manual_seed(0)
    torch.nn.init.normal_(network.denoiser.network.last.weight, std=3)
    path.write_bytes(store.serialise(network, {}))
    return path


@pytest.mark.parametrize("deviation", [3, 8])
def test_a_ruined_denoiser_removes_no_more_than_the_noise_allows(ruined, deviation):
    photo = well_lit(96, 128) // 2 + 64
    options = {"model": ruined, "noise": deviation, "dtype": "float64", **PURE_DENOISER}
    removed = enhance(photo, **options) - photo
    assert measure.block_reduce(removed**2, (16, 16, 3), np.mean).max() < 5 * deviation**2
    assert analyze(photo, **options).put_back > 0.9


def test_a_ruined_denoiser_leaves_grey_grey_and_shows_no_tiles(ruined):
    grey = dark_photo(200, 200)[..., [1, 1, 1]]
    result = enhance(grey, model=ruined)
    assert not np.ptp(result, axis=2).any()
    assert largest_difference(enhance(grey, model=ruined, tile_size=72), result) <= 1
