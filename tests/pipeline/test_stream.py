"""`Stream`: steady tones that follow the light, and averaging that leaves no trail."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import MODELS, PURE_DENOISER, camera, cells, image_for, largest_difference, psnr
from skimage import data

from lowlight_ext import Stream, analyze, enhance

SCENE = data.coffee()[::3, ::3][:120, :160] / 1


def shot(light, seed, deviation=2):
    return np.random.default_rng(seed).normal(light, deviation).clip(0, 255).round().astype("u1")


def through(frames, **options):
    stream = Stream(**options)
    return np.array([stream(frame) for frame in frames])


@pytest.mark.parametrize("model", MODELS)
def test_the_first_frame_is_as_enhance_gives_it(model):
    frame = image_for(model)
    assert largest_difference(Stream(model)(frame), enhance(frame, model=model)) <= 1


@pytest.mark.parametrize("model", MODELS)
def test_a_frame_that_is_repeated_gives_the_same_again(model):
    results = through([image_for(model)] * 6, model=model, dtype=float)
    assert largest_difference(results[-1], results[0]) < 1 / 255


@settings(max_examples=5)
@given(st.integers(0, 2**31), st.floats(0.05, 0.3))
def test_what_stands_still_does_not_flicker_as_a_lamp_passes(seed, light):
    frames = []
    for number, place in enumerate(np.random.default_rng(seed).integers(0, 50, 10)):
        frames.append(SCENE * light)
        frames[-1][place : place + 40, : 30 * (number % 3)] = 230
    steady = through(shot(each, 0, 0) for each in frames)[:, :, 100:]
    assert np.abs(np.diff(steady.reshape(-1, 6, 20, 3, 20, 3).mean((2, 4, 5)), axis=0)).max() < 2


@pytest.mark.parametrize(
    "after", [SCENE * 0.7, SCENE * 0.03, data.astronaut()[::3, ::3][:120, :160] * 0.15]
)
def test_after_a_switch_or_a_cut_the_exposure_is_right_at_once(after):
    frames = [shot(SCENE * 0.1 if n < 4 else after, n, 1) for n in range(6)]
    assert through(frames)[-1].mean() == pytest.approx(enhance(frames[-1]).mean(), abs=3)


@pytest.mark.parametrize("end", [0.03, 0.5])
def test_the_exposure_follows_a_fade(end):
    lights = [*np.geomspace(0.12, end, 20), *[end] * 12]
    frames = [shot(SCENE * light, n, 1) for n, light in enumerate(lights)]
    assert through(frames)[-1].mean() == pytest.approx(enhance(frames[-1]).mean(), abs=5)


def test_a_recipe_fixes_the_exposure():
    frames = [shot(SCENE * light, 0) for light in (0.2, 0.1, 0.1)]
    recipe = analyze(frames[0])
    expected = enhance(frames[-1], recipe=recipe).mean()
    assert through(frames, recipe=recipe)[-1].mean() == pytest.approx(expected, abs=2)
    with pytest.raises(ValueError, match="strength=2 conflicts"):
        Stream(recipe=recipe, strength=2)


def test_a_still_camera_gains_from_earlier_frames():
    frames = [shot(SCENE * 0.3 + 10, n, 3) for n in range(14)]
    options = {"dtype": float, **PURE_DENOISER}
    results = through(frames, **options)[-1], enhance(frames[-1], **options)
    averaged, alone = (psnr(each, SCENE * 0.3 + 10, 255) for each in results)
    assert averaged > alone + 1


def test_a_microscope_gains_from_them_too():
    frames = [camera(20 * cells() + 2, n) for n in range(14)]
    results = through(frames, model="fluorescence", dtype=float, **PURE_DENOISER)
    last, first = (np.std(results[n] - 20 * cells()) for n in (-1, 0))
    assert last < 0.9 * first


@pytest.mark.parametrize("contrast", [2, 6, 60])
def test_what_moves_leaves_no_trail(contrast):
    lights = np.full((14, 96, 192, 3), 30.0)
    for number, light in enumerate(lights):
        light[30:62, 16 * max(number - 8, 0) :][:, :32] += contrast
    results = through(map(shot, lights, range(14)), dtype=float, **PURE_DENOISER)
    assert abs(results[-1, 34:58, 50:76].mean() - 30) < 0.05 * contrast + 0.15


@pytest.mark.parametrize("shape", [(120, 160), (401, 777)])
def test_a_pulse_of_a_fraction_of_a_level_does_not_show(shape):
    scene = data.retina()[400:, 300:][: shape[0], : shape[1]] / 64
    frames = [shot(scene + 0.22 * (n % 2), n, 0.6) for n in range(8)]
    for each in frames:
        each[:12] = 0
    options = {"denoise": 0, "strength": 1.5}
    results = through(frames, **options)
    fixed = through(frames, recipe=analyze(frames[0], **options))
    ours, unheld = (np.abs(np.diff(x.mean((1, 2, 3)))).max() for x in (results, fixed))
    assert ours < 2.5 < unheld
    assert not results[:, :12].any()


@pytest.mark.parametrize("contrast", [1, 4, 60])
def test_steadying_leaves_no_trail(contrast):
    lights = np.tile(SCENE * 0.06 + 2, (14, 1, 1, 1))
    for number, light in enumerate(lights):
        light[30:62, 16 * max(number - 8, 0) :][:, :32] += contrast
    stream = Stream(denoise=0)
    last = [stream(frame := shot(each, 0, 1)) for each in lights][-1]
    trail = last / 1 - enhance(frame, recipe=stream.recipe)
    assert abs(trail[34:58, 50:76].mean()) < 1.5


def test_later_frames_and_the_callers_buffer_change_nothing():
    frames, stream = [shot(SCENE * 0.1, n) for n in range(4)], Stream()
    buffer, results = np.empty_like(frames[0]), []
    for frame in frames:
        buffer[:] = frame
        results.append(stream(buffer))
        assert np.array_equal(buffer, frame)
    assert np.array_equal(results[:3], through(frames[:3]))


@pytest.mark.parametrize("change", [lambda x: x[:90], lambda x: x * np.uint16(257)])
def test_another_size_or_dtype_starts_anew(change):
    frame, stream = shot(SCENE * 0.1, 0), Stream()
    stream(shot(SCENE * 0.12, 1))
    assert np.array_equal(stream(change(frame)), Stream()(change(frame)))


def test_alpha_and_gaps_pass_through():
    alpha = np.arange(160, dtype="u1") + np.zeros((120, 1), "u1")
    frames = [np.dstack([shot(SCENE * 0.1, n), alpha]) for n in range(3)]
    assert np.array_equal(through(frames)[-1, ..., 3], alpha)
    frames = np.array([camera(20 * cells(), n) for n in range(3)], "f4")
    frames[1, 20:40, 30:50] = np.nan
    assert np.array_equal(np.isnan(through(frames, model="fluorescence")), np.isnan(frames))


def test_a_black_frame_spoils_no_other():
    frames = [shot(SCENE * 0.1, n) * np.uint8(n != 3) for n in range(6)]
    means = through(frames).mean((1, 2, 3))
    assert means[3] == 0
    assert means[4:] == pytest.approx([means[2]] * 2, abs=3)


def test_memory_does_not_grow():
    stream, frame, sizes = Stream(), shot(SCENE * 0.1, 0), []
    tracemalloc.start()
    for _ in range(40):
        stream(frame)
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[-1] - sizes[15] < 4 * frame.nbytes


def test_a_stack_or_a_bad_option_is_refused():
    with pytest.raises(ValueError, match="one frame at a time"):
        Stream()(np.zeros((2, 20, 20, 3), np.uint8))
    with pytest.raises(TypeError, match="unknown option strenght"):
        Stream(strenght=1)
