"""Along time, what stands still comes from many frames, and what changes from the frame alone."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
import tifffile
import torch
import xarray
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import PURE_DENOISER, camera, dark_photo, discs, largest_difference, psnr
from scipy.ndimage import gaussian_filter, map_coordinates

from lowlight_ext import Recipe, analyze, enhance, enhance_file, read_record
from lowlight_ext.formats.views import OnDemand
from lowlight_ext.image.axes import Layout
from lowlight_ext.methods import fluorescence
from lowlight_ext.methods.fluorescence import frames
from lowlight_ext.noise.model import NoiseModel
from lowlight_ext.pipeline import loop
from lowlight_ext.pipeline.plan import Plan
from lowlight_ext.pipeline.preview import Preview

SCENE = 4 + 12 * discs((48, 48), count=3)
LIGHT = np.stack([SCENE] * 60)
MOVIE = camera(LIGHT).astype(np.float32)
PURE = {"dtype": "float32", **PURE_DENOISER}


@pytest.fixture(scope="module")
def recipe():
    return analyze(MOVIE, **PURE)


@pytest.fixture(scope="module")
def result(recipe):
    return enhance(MOVIE, recipe=recipe)


@pytest.fixture
def short_blocks(monkeypatch):
    monkeypatch.setattr(fluorescence, "_BLOCK", 5)


def test_a_still_movie_beats_its_planes_alone_and_any_blur(result):
    blurs = [gaussian_filter(MOVIE, (t, s, s)) for t in (3, 10) for s in (0.5, 1)]
    ours = psnr(result - 100, LIGHT, 1)
    assert ours > psnr(enhance(MOVIE, stack_axis=None, **PURE) - 100, LIGHT, 1) + 5
    assert ours > max(psnr(each - 100, LIGHT, 1) for each in blurs)


@settings(max_examples=12)
@given(
    frame=st.integers(0, len(MOVIE) - 1),
    height=st.sampled_from([-4, 2, 6, 30, 3000]),
    top=st.integers(0, 30),
    side=st.sampled_from([3, 12, 48]),
)
def test_one_frame_changes_the_others_by_no_more_than_its_share(
    recipe, result, frame, height, top, side
):
    changed = MOVIE.copy()
    changed[frame, top : top + side, :side] += height
    others = np.delete(enhance(changed, recipe=recipe) - result, frame, axis=0)
    # A frame that stands out leaves the mean, and takes its own noise along.
    whole = np.linalg.norm(changed[frame] - MOVIE[frame])
    assert np.linalg.norm(others, axis=(1, 2)).max() <= whole / len(MOVIE)


@pytest.mark.parametrize(
    "value", [0, 100, 60_000, np.nan], ids=["dropped", "black", "flash", "nan"]
)
def test_a_bad_frame_spoils_no_other(result, value):
    movie = MOVIE.copy()
    movie[[20, 21]] = value
    rest = np.delete(np.arange(len(movie)), [20, 21])
    spoilt = enhance(movie, **PURE)
    assert psnr(spoilt[rest] - 100, SCENE, 1) > psnr(result[rest] - 100, SCENE, 1) - 0.5
    np.testing.assert_allclose(spoilt[20].mean(), value, atol=1)


def test_a_transient_starts_in_its_own_frame():
    cells, since = discs((96, 96), count=8) > 0.3, np.arange(80) - 40
    response = 5 * (since >= 0) * np.exp(-since.clip(0) / 6)
    noisy = camera(4 + cells * (5 + response[:, None, None]))
    raw, trace = (each[:, cells].mean(1) for each in (noisy, enhance(noisy, **PURE)))
    rest = trace[:30].mean()
    assert np.abs(trace[36:40] - rest).max() < 0.06 * 5
    assert trace[40] - rest > 0.88 * (raw[40] - raw[:30].mean())


@pytest.mark.usefixtures("short_blocks")
@pytest.mark.parametrize("kept", [0, 2**26], ids=["by tile", "by frame"])
def test_arrays_dask_files_and_the_preview_give_the_same_pixels(tmp_path, monkeypatch, kept):
    monkeypatch.setattr(loop, "_KEPT_MEAN_VALUES", kept)
    movie = camera(np.stack([[2 + 20 * discs((40, 180), seed) for seed in (0, 1)]] * 13))
    options = {"axes": "TCYX", "tile_size": 60}
    expected = enhance(movie, **options)
    assert np.array_equal(
        enhance(da.from_array(movie, (3, 1, 30, 70)), **options).compute(), expected
    )
    tifffile.imwrite(tmp_path / "a.tif", movie, imagej=True, metadata={"axes": "TCYX"})
    (file,) = enhance_file(tmp_path / "a.tif", tmp_path / "b.tif", tile_size=60)
    assert np.array_equal(tifffile.imread(file), expected)
    plan = Plan.of(Recipe.from_record(read_record(file)), (movie, None), 60)
    preview = Preview(plan)
    covered = preview.look_at(movie, (slice(6, 7), *plan.layout.whole[1:]), 9)
    assert np.array_equal(preview.pixels(covered, plan.recipe.options), expected[6:7])


@pytest.mark.usefixtures("short_blocks")
def test_each_frame_is_read_twice_and_memory_does_not_grow(recipe):
    class Nowhere:
        def __setitem__(self, index, value):
            pass

    def peak(count):
        reads = np.zeros(count, int)

        def read(index):
            reads[index[0]] += 1
            return MOVIE[: index[0].stop - index[0].start, *index[1:]]

        source = OnDemand((count, *SCENE.shape), MOVIE.dtype, read)
        plan = Plan.of(recipe, (source, Layout.of(source.shape, None)), tile_size=160)
        tracemalloc.start()
        loop.run(plan, source, Nowhere())
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert (reads == 2).all()
        return most

    peak(20)
    assert peak(400) < peak(100) + 20 * MOVIE[0].nbytes


def test_z_and_time_both_help():
    light = np.broadcast_to(SCENE, (12, 5, *SCENE.shape))
    noisy = camera(light)
    both, z, time = (
        psnr(enhance(noisy, axes="TZYX", stack_axis=axis, **PURE) - 100, light, 1)
        for axis in ("auto", "Z", "t")
    )
    assert both > max(z, time)
    words = analyze(noisy, axes="TZYX").methods()
    assert "3 planes on either side along Z and of the mean of up to 12 frames along time" in words


def test_unrelated_images_help_none():
    assert np.array_equal(enhance(MOVIE[:5], axes="PYX"), enhance(MOVIE[:5], stack_axis=None))


def test_letters_names_and_numbers_mean_the_same():
    stack = MOVIE[:10].reshape(2, 5, 48, 48)
    expected = enhance(stack, axes="czyx")
    named = xarray.DataArray(stack, dims=("dye", "z", "y", "x"))
    for same in (
        enhance(stack, axes="QZYX", channel_axis=0),
        enhance(stack, axes="TZYX", channel_axis="T", stack_axis="Z"),
        enhance(named, channel_axis="dye", stack_axis="z"),
        enhance(named, channel_axis="dye", stack_axis="Z"),
        enhance(stack, recipe=analyze(stack, axes="CZYX")),
        enhance(stack.transpose(2, 3, 1, 0), axes="YXZC").transpose(3, 2, 0, 1),
    ):
        assert largest_difference(same, expected) < 1e-3


def test_a_photo_may_have_its_colours_first():
    photo = dark_photo()
    first = np.moveaxis(photo, -1, 0)
    assert np.array_equal(np.moveaxis(enhance(first, axes="SYX"), 0, -1), enhance(photo))
    with pytest.raises(ValueError, match=r"axes='CYX'.*axes='SYX'"):
        enhance(first)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"axes": "YX"}, "axes YX .* has 2 letters"),
        ({"axes": "YYX"}, "axes YYX .* repeats Y"),
        ({"axes": "WYX"}, "axes WYX .* unknown letter W"),
        ({"axes": "TZX"}, "axes TZX .* lacks Y"),
        ({"axes": "SYX"}, "axes SYX .* has 5 colours"),
        ({"axes": 3}, "axes must be letters"),
        ({"axes": "TYX", "stack_axis": "Z"}, "stack_axis='Z' is not an axis"),
        ({"axes": "TYX", "channel_axis": 1}, "channel_axis=1 contradicts"),
        ({"channel_axis": "C"}, "channel_axis='C' .* pass axes"),
    ],
)
def test_bad_axes_name_themselves(options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        enhance(MOVIE[:5], **options)


@pytest.mark.parametrize("count", [5, 7, 12])
def test_a_few_values_last_may_be_channels(count):
    image = np.moveaxis(MOVIE[:count], 0, -1)
    with pytest.raises(ValueError, match="axes='YXC' or channel_axis=2"):
        enhance(image)
    assert len(analyze(image, axes="YXC").ranges) == count


def test_unrest_is_the_variance_along_time_beyond_the_noise():
    rng, noise = np.random.default_rng(0), NoiseModel(2)
    movie = rng.normal(500, 2, (96, 1, 61, 128))
    movie[..., 64:] += np.kron(rng.normal(0, 2 / 8 * 6**0.5, (96, 1, 8, 8)), np.ones((8, 8)))[
        ..., :61, :
    ]
    movie += np.linspace(3, 0, 96)[:, None, None, None]  # Bleaching is none.
    sums = None
    for part in torch.from_numpy(movie).float().split(12):
        sums = frames.summed(part, None, noise, sums)
    unrest = frames.mean_of(sums).unrest
    assert np.abs(unrest[..., :6]).max() < 0.15
    assert unrest[..., :7, 10:].mean() == pytest.approx(np.log(4) / 2, abs=0.12)


def test_cells_that_all_wander_lose_nothing_against_their_frames_alone():
    rng, ground = np.random.default_rng(0), discs((160, 160), count=70)
    places = np.indices((96, 96)) + 32.0
    flows = gaussian_filter(rng.normal(0, 14, (24, 2, 96, 96)), (0, 0, 8, 8)).cumsum(axis=0)
    truth = np.stack(
        [1 + 8 * map_coordinates(ground, places + 2 * flow, order=1) for flow in flows]
    )
    together, alone = (enhance(camera(truth), stack_axis=axis, **PURE) - 100 for axis in (0, None))
    assert psnr(together, truth, 1) > psnr(alone, truth, 1) - 0.1
