"""Small dim things are kept, and other planes help and never leak, along Z and along time."""

import dask.array as da
import numpy as np
import pytest
import tifffile
import torch
from scenes import PURE_DENOISER, camera, cells, discs, largest_difference, psnr, spots
from scipy import ndimage

from lowlight_ext import analyze, enhance, enhance_file, read_record
from lowlight_ext.networks import Fluorescence
from lowlight_ext.networks.fluorescence import Stack

SCENE = 2 + 20 * discs((128, 128))


@pytest.fixture(params=["ZYX", "TYX"])
def axes(request):
    return request.param


def denoised(image, axes=None, **options):
    options |= {"axes": axes, "channel_axis": None, "dtype": "float32"}
    return enhance(image, **PURE_DENOISER, **options) - 100


def gain_over_single_planes(light, axes):
    noisy = camera(light)
    return psnr(denoised(noisy, axes), light, 1) - psnr(denoised(noisy, stack_axis=None), light, 1)


def share_kept(result, added):
    return (result * added).sum(axis=(-2, -1)) / (added**2).sum()


@pytest.mark.parametrize("sigma", [0.7, 1, 1.5])
@pytest.mark.parametrize(("ratio", "least"), [(7, 0.68), (10, 0.83)])
def test_dim_spots_keep_their_height(sigma, ratio, least):
    """The ratio is that of signal to noise after a matched filter."""
    added = spots((320, 320), sigma, 28) * ratio * np.sqrt(44 / np.pi) / sigma
    assert least < share_kept(denoised(camera(40 + added)) - 40, added) < 1.05


@pytest.mark.parametrize("planes", [(), (5,)])
def test_noise_hardly_ever_becomes_a_spot(planes):
    noisy = camera(np.full((*planes, 400, 400), 21.0))
    assert np.mean(np.abs(denoised(noisy) - 21) > 0.75 * 5) < 2e-4


def test_a_still_specimen_gains_much(axes):
    assert gain_over_single_planes(np.stack([SCENE] * 9), axes) > 2.5


def test_a_volume_gains_and_beats_any_blur():
    light = 20 * ndimage.gaussian_filter(cells((12, 96, 96)), (1.5, 0, 0)) + 1
    noisy = camera(light)
    blurs = (
        ndimage.gaussian_filter(noisy - 100.0, (z, s, s)) for z in (0.5, 1) for s in (1.5, 2.5)
    )
    assert gain_over_single_planes(light, "ZYX") > 0.7
    assert psnr(denoised(noisy, "ZYX"), light, 1) > max(psnr(each, light, 1) for each in blurs)


@pytest.mark.parametrize("photons", [6, 40, 1000])
@pytest.mark.parametrize("kind", ["unrelated", "far apart", "flickering", "two"])
def test_planes_that_differ_do_as_well_as_each_alone(kind, photons, axes):
    scenes = {
        "unrelated": [discs((128, 128), seed) for seed in range(6)],
        "two": [discs((192, 192), seed) for seed in range(2)],
        "far apart": [np.roll(discs((128, 128)), 9 * n, 1) for n in range(6)],
        "flickering": [discs((128, 128)) * 3 ** (n % 2) / 2 + 0.1 * (n % 3) for n in range(6)],
    }[kind]
    assert gain_over_single_planes(photons * (np.stack(scenes) + 0.05), axes) > -0.1


@pytest.mark.parametrize("photons", [200, 3000])
def test_bright_things_that_shift_a_little_do_nearly_as_well_as_each_alone(photons, axes):
    """So crowded a field has no background in which to measure the noise."""
    steps = np.random.default_rng(0).normal(0, 0.4, (8, 2)).cumsum(0)
    light = np.stack([ndimage.shift(spots((128, 128), 1.8, 12), step) for step in steps]).clip(0)
    assert gain_over_single_planes(photons * (light + 0.02), axes) > -0.2


def test_a_repeated_plane_comes_out_as_it_does_alone(axes):
    stack = np.stack([camera(SCENE)] * 5)
    assert largest_difference(denoised(stack, axes), denoised(stack, stack_axis=None)) < 0.01


def test_still_spots_are_steady(axes):
    added = 13 * spots((200, 200), 1.3, 40)
    kept = denoised(camera(np.stack([25 + added] * 12)), axes) - 25
    peaks = kept[:, (added == ndimage.maximum_filter(added, 9)) & (added > 5)]
    assert np.median(peaks.std(0) / peaks.mean(0)) < 0.2
    assert share_kept(kept, added).min() > 0.75


@pytest.mark.parametrize("frame", [0, 1, 4])
@pytest.mark.parametrize("height", [30, 3000])
def test_a_flash_leaves_no_ghost(frame, height, axes):
    light, added = np.full((9, 160, 160), 25.0), height * spots((160, 160), 1.5, 32)
    light[frame] += added
    kept = share_kept(denoised(camera(light), axes) - 25, added)
    assert kept[frame] > 0.8
    assert np.abs(np.delete(kept, frame)).max() < min(0.08, 5 / height)


def test_moving_spots_leave_no_trail(axes):
    added = np.stack([np.roll(30 * spots((160, 160), 1.5, 40), 7 * n, 1) for n in range(7)])
    result = denoised(camera(25 + added), axes) - 25
    assert share_kept(result[3], added[3]) > 0.8
    assert max(abs(share_kept(result[3], added[n])) for n in (1, 2, 4, 5)) < 0.08


@pytest.mark.parametrize("fading", [1, 0.97, 0.85])
def test_every_plane_keeps_its_brightness(fading, axes):
    noisy = camera(SCENE * fading ** np.arange(10)[:, None, None])
    means = denoised(noisy, axes).mean((1, 2))
    np.testing.assert_allclose(means, noisy.mean((1, 2)) - 100, rtol=0.01, atol=0.02)


def test_a_plane_of_nan_passes_through_and_harms_none(axes):
    light = np.stack([SCENE] * 5)
    noisy = camera(light).astype(np.float32)
    noisy[2] = np.nan
    result, rest = denoised(noisy, axes), [0, 1, 3, 4]
    assert np.isnan(result[2]).all()
    assert psnr(result[rest], SCENE, 1) > psnr(denoised(noisy, stack_axis=None)[rest], SCENE, 1)
    assert np.isnan(enhance(noisy * np.nan)).all()


def test_arrays_dask_and_files_give_the_same_pixels_and_say_which_planes_helped(tmp_path):
    light = 20 * ndimage.gaussian_filter(cells((4, 9, 2, 70, 150)), (0, 2, 0, 0, 0))
    stack, options = camera(light), {"axes": "TZCYX", "tile_size": 80}
    expected = enhance(stack, **options)
    assert np.array_equal(
        enhance(da.from_array(stack, (2, 4, 1, 50, 50)), **options).compute(), expected
    )
    assert largest_difference(enhance(stack, axes="TZCYX"), expected) <= 65535 / 255
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "TZCYX"})
    (file,) = enhance_file(tmp_path / "a.tif", tmp_path / "b.tif", tile_size=80)
    assert np.array_equal(tifffile.imread(file), expected)
    assert (read_record(file)["neighbours"], read_record(file)["neighbours_along"]) == (3, "Z")
    assert (read_record(file)["frames"], read_record(file)["frames_along"]) == (4, "time")
    turned = enhance(stack.swapaxes(0, 1), axes="ZTCYX", tile_size=80).swapaxes(0, 1)
    assert np.abs(turned - expected.astype(int)).mean() < 300


def test_the_sentence_names_planes_only_where_they_were_used(tmp_path):
    stack = camera(np.stack([SCENE] * 5))
    assert "up to 3 planes on either side along Z" in analyze(stack, axes="ZYX").methods()
    assert "mean of up to 5 frames along time" in analyze(stack, axes="TYX").methods()
    assert "mean of up to 5 frames along the stack" in analyze(stack).methods()
    assert "the next plane" in analyze(stack[:2], axes="ZYX").methods()
    for recipe in (
        analyze(stack[0]),
        analyze(stack, stack_axis=None),
        analyze(stack, denoise=False),
    ):
        assert "help" not in recipe.methods()
        assert recipe.record()["neighbours"] == recipe.record()["frames"] == 0
    tifffile.imwrite(tmp_path / "a.tif", stack[0])
    (file,) = enhance_file(
        tmp_path / "a.tif", tmp_path / "b.tif", recipe=analyze(stack, axes="ZYX", stack_axis=0)
    )
    assert read_record(file)["neighbours"] == 0


def test_an_amount_of_denoising_lies_between_none_and_all():
    noisy = camera(np.stack([SCENE] * 5))
    none, some, everything = (denoised(noisy, denoise=amount) for amount in (0, 0.3, 1))
    assert np.array_equal(none + 100, noisy)
    np.testing.assert_allclose(some, 0.7 * none + 0.3 * everything, atol=1e-3)
    assert "denoised by 30%" in analyze(noisy, denoise=0.3).methods()
    assert "denoised" not in analyze(noisy, denoise=0).methods()


def test_the_halo_in_a_stack_is_sufficient_and_minimal():
    network, around = Fluorescence(neighbours=1).double(), torch.tensor([[0, 1, 2]])
    planes = torch.randn(3, 1, 16, 400, dtype=torch.float64, requires_grad=True)
    result = network(planes, torch.ones(1, 6).double(), Stack(around, torch.ones(1, 2)))[
        ..., 160:240
    ]
    (gradient,) = torch.autograd.grad((result * torch.rand_like(result)).sum(), planes)
    columns = gradient.abs().sum((0, 1, 2)).nonzero()
    reach = max(160 - columns.min(), columns.max() + 1 - 240)
    assert network.halo_in_stacks - network.alignment < reach <= network.halo_in_stacks


@pytest.mark.parametrize("gap", [np.nan, 0], ids=["nan", "padding"])
def test_tiles_do_not_matter_beside_a_gap_in_some_planes(axes, gap):
    stack = camera(np.stack([2 + 30 * discs((330, 330))] * 5)).astype(np.float32)
    stack[2:4, 70:, 70:] = gap
    whole, tiled = (enhance(stack, axes=axes, tile_size=side) for side in (4096, 168))
    assert np.nanmax(np.abs(whole - tiled)) <= 1 / 255


def test_a_gap_in_a_neighbour_dims_nothing():
    light = np.full((5, 128, 128), 20.0)
    light[:, 40:90, 40:90] += 2
    noisy = camera(light).astype(np.float32)
    noisy[[1, 3], 8:, 8:] = np.nan
    square = np.s_[2, 45:85, 45:85]
    assert denoised(noisy, "ZYX")[square].mean() == pytest.approx(
        noisy[square].mean() - 100, abs=0.3
    )
