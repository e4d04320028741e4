"""What is particular to `tone_grid`. The tests of every op cover it too."""

import math

import numpy as np
import pytest
import torch
from op_cases import assert_matches_reference, inputs_for
from scipy.ndimage import map_coordinates

from lowlight_ext import ops


def node(gain, saturation=1.0):
    return torch.tensor([gain, saturation], dtype=torch.float64).view(1, 2, 1, 1)


def test_it_agrees_with_scipys_interpolation_and_the_documented_curve(device):
    x, grid = torch.rand(1, 3, 9, 14).double(), torch.rand(1, 12, 3, 4).double() * 5 + 1

    def encode(light):
        return np.sqrt(1.08 * light + 0.04**2) - 0.04

    light = (x[0] * (x[0] + 0.08) / 1.08).numpy()
    rows, columns = np.mgrid[:9, :14] + 0.5
    at = [encode(encode(light.mean(0))) * 5, rows / 9 * 3 - 0.5, columns / 14 * 4 - 0.5]
    gain, saturation = (
        map_coordinates(part, at, order=1, mode="nearest") for part in grid[0].split(6)
    )
    toned = encode(0.8 * gain * light / (1 + (gain - 1) * light) + 0.2 * light)
    expected = toned.mean(0) + saturation * (toned - toned.mean(0))
    np.testing.assert_allclose(ops.tone_grid(x.to(device), grid.to(device))[0].cpu(), expected)


@pytest.mark.parametrize("gain", [1.0, 3.0, 4096.0])
def test_a_gain_keeps_black_and_white_and_its_reciprocal_undoes_it(gain, device):
    x = torch.linspace(0, 1, 300, dtype=torch.float64, device=device).view(1, 3, 10, 10)
    exposed = ops.tone_grid(x, node(gain).to(device))
    assert exposed.min() == 0
    assert exposed.max().item() == pytest.approx(1)
    assert (exposed.flatten().diff() > 0).all()
    torch.testing.assert_close(ops.tone_grid(exposed, node(1 / gain).to(device)), x)


def test_each_bin_rules_the_grey_that_it_stands_for():
    greys = ops.reference.bin_levels(7).double().expand(1, 3, 1, 7)
    gains = torch.arange(2.0, 9.0).double()
    toned = ops.tone_grid(greys, torch.cat([gains, gains * 0 + 1]).view(1, 14, 1, 1))
    alone = [ops.tone_grid(greys[..., [i]], node(gain)) for i, gain in enumerate(gains)]
    torch.testing.assert_close(toned, torch.cat(alone, dim=3), atol=1e-6, rtol=0)


def test_a_tile_in_its_place_is_that_part_of_the_whole(device):
    x, grid = inputs_for("tone_grid", (2, 3, 40, 50), torch.float32, device)
    tile = ops.tone_grid(x[..., 11:30, 7:44], grid, (11, 7, 40, 50))
    assert torch.equal(tile, ops.tone_grid(x, grid)[..., 11:30, 7:44])


@pytest.mark.parametrize("place", [None, (5, 9, 200, 40), (-30, 400, 7, 9)], ids=str)
@pytest.mark.parametrize("size", [(2, 1, 1), (4, 1, 5), (50, 12, 12), (2, 70, 90)], ids=str)
def test_grids_coarser_and_finer_than_the_pixels(size, place, device):
    x = inputs_for("tone_grid", (2, 3, 61, 23), device=device)[0]
    assert_matches_reference("tone_grid", [x, torch.rand(2, *size).to(x) * 3 + 0.1], place=place)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize("count", [0, 1, 3])
def test_one_grid_serves_a_batch(count, dtype, device):
    x, grid = inputs_for("tone_grid", (3, 3, 61, 23), dtype, device)
    x = x[:count]
    for shared in (grid[:1], grid[0]):
        assert_matches_reference("tone_grid", [x, shared])
        assert torch.equal(ops.tone_grid(x, shared), ops.tone_grid(x, grid[[0] * count]))


def test_nan_stays_in_its_pixel(device):
    x, grid = inputs_for("tone_grid", device=device)
    x[1, 0, 4, 5] = math.nan
    spoilt = ops.tone_grid(x, grid).isnan()
    assert spoilt[1, :, 4, 5].all()
    assert spoilt.sum() == 3


def test_bad_arguments_are_named():
    x, grid = inputs_for("tone_grid")
    with pytest.raises(ValueError, match="three colours"):
        ops.tone_grid(x[:, :2], grid)
    for bad in (grid[[0, 1, 1]], grid[:, :3], grid[0, 0], grid[..., :0]):
        with pytest.raises(ValueError, match="grid of shape"):
            ops.tone_grid(x, bad)
    for place in [(0, 0, 0, 5), (math.nan, 0, 5, 5), (0, 0, 5)]:
        with pytest.raises(ValueError, match="place"):
            ops.tone_grid(x, grid, place)
