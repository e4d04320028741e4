"""Adapting the fluorescence model to noisy images, alone or in pairs."""

import numpy as np
import pytest
import tifffile
import torch
import xarray as xr
from scenes import PURE_DENOISER, camera, cells, psnr, spots
from scipy.ndimage import gaussian_filter, zoom
from scipy.stats import skew

from lowlight_ext import enhance, train, verdict
from lowlight_ext.cli import main
from lowlight_ext.networks import load_network
from lowlight_ext.networks.store import serialise
from lowlight_ext.noise import spectrum, synthetic
from lowlight_ext.noise.model import NoiseModel
from lowlight_ext.training import adapting, loop, micrographs, run
from lowlight_ext.training.adapting import examples, judge
from lowlight_ext.training.adapting.pieces import Part, Piece
from lowlight_ext.training.adapting.risk import refined, risk
from lowlight_ext.training.measured import measured
from lowlight_ext.training.stage import one_cycle
from lowlight_ext.viewer import Layer, sample_layers

BLIND = "fluorescence-1f074df50d90"  # These earlier weights take enlarged noise for structure.
LIGHT = 15 * cells((104, 104))
PLANE = camera(15 * cells((256, 256)))


def enlarged(image, order=1):
    return zoom(image.astype(np.float32), 3, order=order, grid_mode=True, mode="grid-mirror")


@pytest.fixture(autouse=True)
def quick_judging(monkeypatch):
    monkeypatch.setattr(judge, "_MOST_PROBES", 1)
    monkeypatch.setattr(loop, "_VALIDATION_BATCHES", 1)


def adapted(tmp_path, **options):
    return train("fluorescence", **{"output": tmp_path / "w", "steps": 2} | options)


def gain_stated(weights):
    return float(verdict(weights).split()[2])


def whole(pixels):
    piece = Piece(measured(pixels), None, "fluorescence", torch.device("cpu"))
    return Part(piece, range(pixels.shape[2]))


def shape_read(low):
    return micrographs.places_in(micrographs.listed("low", low))[0].read().shape


@pytest.fixture(scope="module")
def on_enlarged_frames(tmp_path_factory):
    return adapted(tmp_path_factory.mktemp("w"), low=enlarged(camera(LIGHT)), init=BLIND, steps=80)


def test_unknown_noise_is_learnt_from_noisy_images_and_the_verdict_is_true(on_enlarged_frames):
    noisy, truth = enlarged(camera(LIGHT, seed=1)), enlarged(LIGHT + 100)
    before, after = (
        psnr(enhance(noisy, model=model, **PURE_DENOISER), truth, 15)
        for model in (BLIND, on_enlarged_frames)
    )
    assert after > psnr(noisy, truth, 15) + 6
    assert gain_stated(on_enlarged_frames) == pytest.approx(after - before, abs=3)


def test_spots_outlive_adapting(on_enlarged_frames):
    added = 22 * spots(LIGHT.shape, 1.2, 26)
    with_spots, without = (
        enhance(enlarged(camera(light)), model=on_enlarged_frames, **PURE_DENOISER)
        for light in (LIGHT + added, LIGHT)
    )
    assert np.sum((with_spots - without) * enlarged(added)) > 0.6 * np.sum(enlarged(added) ** 2)


def test_weights_adapted_to_a_plane_stay_good_at_stacks_movies_and_sharp_spots(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(judge, "gain", lambda *_: judge.Gain(1, 0))
    weights, still = adapted(tmp_path, low=PLANE, steps=30), LIGHT + np.zeros((12, 1, 1))
    for axes, light in (("ZYX", still), ("TYX", still), ("YX", 60 * spots((128, 128), 0.8, 6))):
        before, after = (
            psnr(
                enhance(camera(light), model=m, axes=axes, dtype="f4", **PURE_DENOISER),
                light + 100,
                15,
            )
            for m in ("fluorescence", weights)
        )
        assert after > before - 1


def test_a_run_that_does_harm_keeps_the_starting_weights_and_says_so(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(adapting, "one_cycle", lambda _: one_cycle(0.3))
    tifffile.imwrite(tmp_path / "one.tif", PLANE)
    command = f"train fluorescence --low {tmp_path}/one.tif -o {tmp_path}/w --steps 3 --no-progress"
    assert main(command.split()) == 0
    assert capsys.readouterr().out.count("gained nothing") == 1
    assert load_network(tmp_path / "w").digest == load_network("fluorescence").digest


def test_pairs_of_files_teach_whatever_their_gain_and_offset(tmp_path):
    noisy, truth = enlarged(camera(LIGHT), 0), enlarged(LIGHT + 100, 0)
    for role, image in (("low", noisy), ("high", enlarged(camera(300 * LIGHT, 1), 0) + 900)):
        (tmp_path / role).mkdir()
        tifffile.imwrite(tmp_path / role / "a.tif", image.astype(np.uint16))
    weights = adapted(tmp_path, low=tmp_path / "low", high=tmp_path / "high", init=BLIND, steps=40)
    result = enhance(noisy, model=weights, **PURE_DENOISER)
    assert psnr(result, truth, 15) > psnr(noisy, truth, 15) + 4
    assert "held-back pairs" in verdict(weights)


def test_a_killed_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(run, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(judge, "gain", lambda *_: judge.Gain(1, 0))
    options = {"low": camera(15 * cells((16, 64, 72))), "steps": 4}

    def die(share, _):
        if share > 0.6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        adapted(tmp_path, watch=die, **options)
    runs = adapted(tmp_path, **options), adapted(tmp_path, output=tmp_path / "whole", **options)
    first, second, shipped = (load_network(each).digest for each in (*runs, "fluorescence"))
    assert first == second != shipped


def test_mixed_images_with_gaps_and_blank_channels(tmp_path):
    spoilt = PLANE.astype(np.float32)
    spoilt[:30], spoilt[100, 100], spoilt[:, -20:] = np.nan, 6e4, 0
    low = [
        spoilt,
        np.stack([PLANE[:70], 0 * PLANE[:70]]),
        camera(9 * cells((5, 64, 64))),
        camera(9 * cells((3, 2, 64, 64))).view(micrographs.Arranged),
        PLANE[:9],
    ]
    weights = adapted(tmp_path, low=low, val_low=[PLANE[:64]], steps=4, mixed_precision=True)
    assert np.isfinite(enhance(PLANE, model=weights, dtype=float)).all()
    assert verdict("fluorescence") is None


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"low": PLANE[:100]}, "too little to adapt on.* 25,600"),
        ({"low": np.zeros((300, 300))}, "too little to adapt on"),
        ({"low": [PLANE[:20]] * 50}, "at least 64×64"),
        ({"high": [PLANE]}, r"noisy, not clean.*high\[0\]"),
        ({"low": PLANE, "high": camera(15 * cells((256, 256)), 1)}, "not much cleaner"),
        ({"low": PLANE, "high": cells((256, 256), 1)}, "do not show the same"),
        ({"low": PLANE, "high": cells((256, 250))}, "one shape"),
        ({"low": PLANE, "neighbours": 3, "init": "fluorescence-9a466b962d82"}, "cannot change"),
    ],
)
def test_what_cannot_be_learnt_from_is_refused_before_any_work(given, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        adapted(tmp_path, **given)
    assert not list(tmp_path.iterdir())


def test_one_array_is_a_stack_and_a_sample_is_bounded():
    places = micrographs.places_in(micrographs.listed("low", np.zeros((2, 90, 700, 700), np.uint8)))
    chosen = [places[index] for index in micrographs.spread_sample([p.pixels for p in places])]
    assert min(len(place.read()) for place in chosen) > 7
    assert 1 <= sum(place.pixels for place in chosen) / micrographs.SAMPLE_PIXELS < 1.3


@pytest.mark.parametrize(
    ("axes", "expected"), [("ZYX", (1, 6)), ("TYX", (6, 1)), ("ZTYX", (5, 6)), ("CZYX", (1, 5))]
)
def test_files_xarrays_and_layers_keep_the_roles_of_their_axes(axes, expected, tmp_path):
    image, names = np.zeros((*(6, 5)[: len(axes) - 2], 64, 70), np.uint8), list(axes.lower())
    tifffile.imwrite(tmp_path / "a.ome.tif", image, metadata={"axes": axes})
    layers = sample_layers([Layer([image], {"axis_labels": names})])
    for low in (tmp_path / "a.ome.tif", xr.DataArray(image, dims=names), layers):
        assert shape_read(low) == (*expected, 64, 70)


@pytest.mark.parametrize("shape", [(1, 1), (1, 6), (6, 1), (3, 4)])
def test_patches_are_denoised_as_the_pipeline_denoises_them(shape):
    part = whole(camera(15 * cells((64, 64)) + np.zeros((*shape, 1, 1))))
    network = load_network("fluorescence")
    batch = examples.draw(np.random.default_rng(0), [part], network, 6, 6)
    with torch.no_grad():
        errors = batch.weights * (batch.denoised(network) - batch.goals).square()
    assert errors.mean() < 0.01


@pytest.mark.parametrize(
    ("shape", "sigma"), [((1, 1, 256), 0), ((1, 1, 256), 0.6), ((8, 1, 96), 0)]
)
def test_the_true_gain_lies_within_the_stated_margin(shape, sigma, tmp_path):
    light = 15 * cells((shape[2], 256)) + np.zeros((*shape[:2], 1, 1))
    noisy = light + gaussian_filter(camera(light) - light, (0, 0, sigma, sigma))
    network = load_network("fluorescence")
    network.network.last.weight.data *= 0.6
    (timid := tmp_path / "timid").write_bytes(serialise(network, {}))
    before, after = (
        psnr(enhance(noisy, model=model, axes="TZYX", **PURE_DENOISER), light + 100, 15)
        for model in (timid, "fluorescence")
    )
    gain = judge.gain(timid, "fluorescence", [part := whole(noisy)])
    assert abs(gain.value - (after - before)) < gain.margin < gain.value
    assert judge.gain(timid, timid, [part]) == (0, 0)


@pytest.mark.parametrize("sigmas", [(0, 0), (0, 1.0), (1.5, 0.7)])
def test_synthetic_noise_is_like_the_measured(sigmas):
    rng, clean = np.random.default_rng(0), torch.from_numpy(cells((1, 160, 160))).float()
    clean = clean.expand(8, -1, -1)
    even = torch.from_numpy(gaussian_filter(rng.normal(size=clean.shape), (0, *sigmas))).float()
    even /= even.std()
    bands = tuple(spectrum.measured(even).mean(0).flatten().tolist())
    model, real = NoiseModel(0.02, 0.002, spectrum=bands), even * (0.0004 + 0.002 * clean).sqrt()
    drawn = synthetic.noise_on(rng, model, clean)
    for part in (clean < 0.01, clean > 0.3):
        assert float(drawn[part].std() / real[part].std()) == pytest.approx(1, abs=0.08)
    for axis in range(3):
        one, other = (float((x * x.roll(1, axis)).mean() / x.var()) for x in (drawn, real))
        assert one == pytest.approx(other, abs=0.05)


def test_sparse_photons_get_skewed_noise_and_probes_that_suit_it():
    rng, clean = np.random.default_rng(0), torch.from_numpy(9 * cells((1, 256, 256))).float()
    noisy = torch.from_numpy(rng.poisson(clean + 0.5)).float()
    model, dark = NoiseModel(0.5**0.5, 1, quantum=1), clean < 0.1
    drawn = synthetic.noise_on(rng, model, clean)
    assert skew(drawn[dark]) == pytest.approx(skew(noisy[dark]), abs=0.25)
    # Stein's lemma, for a denoiser that squares.
    errors, probes = noisy - 0.5 - clean, synthetic.probes_for(rng, model, noisy - 0.5, clean)
    assert float((probes**2 * 2 * errors).mean() / (errors**3).mean()) == pytest.approx(1, abs=0.25)


def test_a_noise_model_that_leans_low_is_refined():
    rng, clean = np.random.default_rng(0), torch.from_numpy(30 * cells((1, 256, 256))).float()
    noise, low = torch.from_numpy(camera(clean.numpy()) - 100.0) - clean, NoiseModel(1.6, 0.7)
    probes = synthetic.probes_for(rng, low, clean + noise, clean)
    model = refined(low, clean, clean >= 0, noise.float(), probes, 0 * probes)
    assert (model.deviation, model.gain) == pytest.approx((2, 1), rel=0.08)


def test_the_risk_is_the_true_error_plus_the_variance():
    def blur(plane):
        return torch.from_numpy(gaussian_filter(plane.numpy(), 0.6))

    clean = torch.from_numpy(30 * cells((400, 400)))
    noise, probes = torch.from_numpy(np.random.default_rng(0).normal(size=(2, *clean.shape)))
    error = (blur(clean + noise) - clean).square().mean()
    estimate = risk(clean + noise - blur(clean + noise), probes, blur(probes)).mean() - 1
    assert abs(estimate - error) < 0.04
