"""Small dim things are kept, and neighbouring planes help and never leak."""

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


def denoised(image, **options):
    return enhance(image, dtype="float32", channel_axis=None, **PURE_DENOISER, **options) - 100


def gain_over_single_planes(light, noisy=None):
    noisy = camera(light) if noisy is None else noisy
    return psnr(denoised(noisy), light, 1) - psnr(denoised(noisy, stack_axis=None), light, 1)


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


def test_a_still_specimen_gains_much():
    assert gain_over_single_planes(np.stack([SCENE] * 9)) > 2.5


def test_a_volume_gains_and_beats_any_blur():
    light = 20 * ndimage.gaussian_filter(cells((12, 96, 96)), (1.5, 0, 0)) + 1
    noisy = camera(light)
    blurs = (
        ndimage.gaussian_filter(noisy - 100.0, (z, s, s)) for z in (0.5, 1) for s in (1.5, 2.5)
    )
    assert gain_over_single_planes(light) > 0.7
    assert psnr(denoised(noisy), light, 1) > max(psnr(each, light, 1) for each in blurs)


@pytest.mark.parametrize("photons", [6, 40, 1000])
@pytest.mark.parametrize("kind", ["unrelated", "far apart", "flickering", "two"])
def test_planes_that_differ_do_as_well_as_each_alone(kind, photons):
    scenes = {
        "unrelated": [discs((128, 128), seed) for seed in range(6)],
        "two": [discs((192, 192), seed) for seed in range(2)],
        "far apart": [np.roll(discs((128, 128)), 9 * n, 1) for n in range(6)],
        "flickering": [discs((128, 128)) * 3 ** (n % 2) / 2 + 0.1 * (n % 3) for n in range(6)],
    }[kind]
    assert gain_over_single_planes(photons * (np.stack(scenes) + 0.05)) > -0.1


@pytest.mark.parametrize("photons", [200, 3000])
def test_bright_things_that_shift_a_little_do_nearly_as_well_as_each_alone(photons):
    """So crowded a field has no background in which to measure the noise."""
    steps = np.random.default_rng(0).normal(0, 0.4, (8, 2)).cumsum(0)
    light = np.stack([ndimage.shift(spots((128, 128), 1.8, 12), step) for step in steps]).clip(0)
    assert gain_over_single_planes(photons * (light + 0.02)) > -0.2


def test_a_repeated_plane_comes_out_as_it_does_alone():
    stack = np.stack([camera(SCENE)] * 5)
    assert largest_difference(denoised(stack), denoised(stack, stack_axis=None)) < 0.01


def test_still_spots_are_steady():
    added = 13 * spots((200, 200), 1.3, 40)
    kept = denoised(camera(np.stack([25 + added] * 12))) - 25
    peaks = kept[:, (added == ndimage.maximum_filter(added, 9)) & (added > 5)]
    assert np.median(peaks.std(0) / peaks.mean(0)) < 0.2
    assert share_kept(kept, added).min() > 0.75


@pytest.mark.parametrize("frame", [0, 1, 4])
@pytest.mark.parametrize("height", [30, 3000])
def test_a_flash_leaves_no_ghost(frame, height):
    light, added = np.full((9, 160, 160), 25.0), height * spots((160, 160), 1.5, 32)
    light[frame] += added
    kept = share_kept(denoised(camera(light)) - 25, added)
    assert kept[frame] > 0.8
    assert np.abs(np.delete(kept, frame)).max() < min(0.08, 5 / height)


def test_moving_spots_leave_no_trail():
    added = np.stack([np.roll(30 * spots((160, 160), 1.5, 40), 7 * n, 1) for n in range(7)])
    result = denoised(camera(25 + added)) - 25
    assert share_kept(result[3], added[3]) > 0.8
    assert max(abs(share_kept(result[3], added[n])) for n in (1, 2, 4, 5)) < 0.08


@pytest.mark.parametrize("fading", [1, 0.97, 0.85])
def test_every_plane_keeps_its_brightness(fading):
    noisy = camera(SCENE * fading ** np.arange(10)[:, None, None])
    means = denoised(noisy).mean((1, 2))
    np.testing.assert_allclose(means, noisy.mean((1, 2)) - 100, rtol=0.01, atol=0.02)


def test_a_plane_of_nan_passes_through_and_harms_none():
    light = np.stack([SCENE] * 5)
    noisy = camera(light).astype(np.float32)
    noisy[2] = np.nan
    result, rest = denoised(noisy), [0, 1, 3, 4]
    assert np.isnan(result[2]).all()
    assert psnr(result[rest], SCENE, 1) > psnr(denoised(noisy, stack_axis=None)[rest], SCENE, 1)
    assert np.isnan(enhance(noisy * np.nan)).all()


def test_arrays_dask_and_files_give_the_same_pixels_and_say_which_planes_helped(tmp_path):
    light = 20 * ndimage.gaussian_filter(cells((3, 9, 2, 70, 150)), (0, 2, 0, 0, 0))
    stack, options = camera(light), {"channel_axis": 2, "tile_size": 80}
    expected = enhance(stack, **options)
    assert np.array_equal(
        enhance(da.from_array(stack, (2, 4, 1, 50, 50)), **options).compute(), expected
    )
    assert largest_difference(enhance(stack, channel_axis=2), expected) <= 65535 / 255
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "TZCYX"})
    (file,) = enhance_file(tmp_path / "a.tif", tmp_path / "b.tif", tile_size=80)
    assert np.array_equal(tifffile.imread(file), expected)
    assert (read_record(file)["neighbours"], read_record(file)["neighbours_along"]) == (3, "Z")
    turned = enhance(stack.swapaxes(0, 1), stack_axis=0, **options).swapaxes(0, 1)
    assert np.abs(turned - expected.astype(int)).mean() < 300


def test_the_sentence_names_planes_only_where_they_were_used(tmp_path):
    stack = camera(np.stack([SCENE] * 5))
    assert "up to 3 planes on either side" in analyze(stack).methods()
    assert "the next plane" in analyze(stack[:2], channel_axis=None).methods()
    for recipe in (
        analyze(stack[0]),
        analyze(stack, stack_axis=None),
        analyze(stack, denoise=False),
    ):
        assert "either side" not in recipe.methods()
        assert recipe.record()["neighbours"] == 0
    tifffile.imwrite(tmp_path / "a.tif", stack[0])
    (file,) = enhance_file(
        tmp_path / "a.tif", tmp_path / "b.tif", recipe=analyze(stack, stack_axis=0)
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
    result = network(planes, Stack(around, torch.ones(1, 2)))[..., 160:240]
    (gradient,) = torch.autograd.grad((result * torch.rand_like(result)).sum(), planes)
    columns = gradient.abs().sum((0, 1, 2)).nonzero()
    reach = max(160 - columns.min(), columns.max() + 1 - 240)
    assert network.halo_in_stacks - network.alignment < reach <= network.halo_in_stacks
