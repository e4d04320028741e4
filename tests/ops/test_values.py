"""Every set of kernels against the reference, and the reference against independent ones."""

import itertools
import math

import numpy as np
import pytest
import torch
from op_cases import (
    LAYOUTS,
    LOSSES,
    OPS,
    TOLERANCE,
    assert_close,
    assert_matches_reference,
    evaluate,
    incoming_gradient,
    inputs_for,
)
from skimage import data as samples
from skimage.metrics import structural_similarity

from lowlight_ext import ops


@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", OPS)
def test_dtypes_and_layouts(name, layout, dtype, device):
    for shape in [(2, 3, 13, 19), (1, 3, 12, 32)]:
        x, *others = inputs_for(name, shape, dtype, device)
        # The gradients at black are more than float16 can hold.
        tensors = [x.abs() + 1 / 8 if dtype == torch.float16 else x, *others]
        assert_matches_reference(name, [LAYOUTS[layout](t) for t in tensors], layout=layout)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    "shape",
    [(1, 1, 1, 1), (2, 3, 1, 9), (3, 2, 7, 1), (1, 5, 67, 65), (1, 1, 270, 21), (1, 2, 12, 1031)],
    ids=str,
)
@pytest.mark.parametrize("name", OPS)
def test_odd_sizes_and_tile_borders(name, shape, dtype, device):
    if name == "ssim":
        shape = (*shape[:2], max(shape[2], 11), max(shape[3], 11))
    assert_matches_reference(name, inputs_for(name, shape, dtype, device))


@pytest.mark.parametrize("side", [256, 257, 266, 267, 512, 513])
@pytest.mark.parametrize("name", LOSSES)
def test_sides_that_end_at_a_tile(name, side, device):
    for shape in [(1, 1, 11, side), (1, 1, side, 11)]:
        assert_matches_reference(name, inputs_for(name, shape, device=device))


@pytest.mark.parametrize("wanted", [[True, False], [False, True]], ids=str)
@pytest.mark.parametrize("name", ["power_map", "polynomial", "ssim", "tone_grid"])
def test_one_gradient_alone(name, wanted, device):
    assert_matches_reference(name, inputs_for(name, device=device), wanted)


@pytest.mark.parametrize("level", [0.0, 0.5, -0.25])
@pytest.mark.parametrize("name", OPS)
def test_black_and_flat_images(name, level, device):
    x, *others = inputs_for(name, device=device)
    tensors = [x.fill_(level), *others]
    assert_matches_reference(name, tensors)
    results = evaluate(getattr(ops, name), tensors, incoming_gradient(name, x))
    assert all(result.isfinite().all() for result in results)


@pytest.mark.parametrize("shape", [(0, 3, 12, 12), (2, 0, 12, 12)], ids=str)
@pytest.mark.parametrize("name", OPS)
def test_empty_tensors(name, shape, device):
    tensors = inputs_for(name, shape, device=device)
    assert_matches_reference(name, tensors)
    if name in LOSSES:
        assert getattr(ops, name)(*tensors).isnan()


@pytest.mark.parametrize(
    ("name", "poisoned"),
    [(name, i) for name in OPS[:4] for i in range(1 if name == "log_gradient_loss" else 2)],
)
@pytest.mark.parametrize("place", [(0, 0), (12, 15), (24, 36)], ids=str)
def test_nan_spreads_as_in_the_reference(name, poisoned, place, device):
    tensors = inputs_for(name, (2, 3, 25, 37), device=device)
    tensors[poisoned][(1, 0, *place)] = math.nan
    assert_matches_reference(name, tensors)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize("shape", [(2, 3, 5, 7), (2, 2, 2, 2100)], ids=str)
def test_every_way_to_broadcast_eta(shape, dtype, device):
    x = torch.rand(shape).add(0.05).to(device, dtype)
    for eta_shape in [*itertools.product(*[(1, size) for size in shape]), (), shape[1:]]:
        eta = torch.rand(eta_shape).add(0.2).to(x)
        assert_matches_reference("power_map", [x, eta])
        assert_matches_reference("power_map", [LAYOUTS["channels_last"](x), eta])
    assert_matches_reference("power_map", [x, x.new_tensor(0.4).expand(shape)])


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("shape", "degree"), [((2, 3, 5, 32), 3), ((2, 1, 2, 2100), 2), ((0, 3, 2, 2), 1)], ids=str
)
def test_every_way_to_broadcast_coeffs(shape, degree, dtype, device):
    x, (count, channels, height, width) = torch.rand(shape).to(device, dtype), shape
    sizes = itertools.product((1, count), [degree * channels], (1, height), (1, width))
    for size in [*sizes, (degree * channels, 1, 1)]:
        coeffs = torch.randn(size).to(x)
        assert_matches_reference("polynomial", [x, coeffs])
        assert_matches_reference("polynomial", [LAYOUTS["channels_last"](x), coeffs], [False, True])
        copied = coeffs.expand(count, -1, height, width).contiguous()
        assert torch.equal(ops.polynomial(x, coeffs), ops.polynomial(x, copied))


@pytest.mark.parametrize("module", [ops, ops.reference], ids=["fused", "reference"])
@pytest.mark.parametrize(
    ("name", "bound", "inward"),
    [("power_map", 0, 1), ("log_gradient_loss", 0, 1), ("tone_grid", 0, 1), ("tone_grid", 1, -1)],
)
def test_the_gradient_at_a_bound_is_that_just_inside_it(name, bound, inward, module):
    x, *others = inputs_for(name, (1, 1, 4, 4))
    x, gradients = x.clamp(0.1, 0.9), []
    for value in (bound, bound + inward * 1e-14):
        x[0, 0, 1, 1] = value
        grad = torch.ones_like(incoming_gradient(name, x))
        gradients.append(evaluate(getattr(module, name), [x, *others], grad)[1][0, 0, 1, 1].item())
    assert gradients[0] == pytest.approx(gradients[1], rel=1e-6)
    assert gradients[0] != 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_power_map_is_accurate_over_the_whole_range(dtype, device):
    info = torch.finfo(dtype)
    x = torch.logspace(math.log10(info.tiny) - 5, math.log10(info.max) - 1, 999, dtype=torch.double)
    x = x.to(dtype).view(1, 1, 1, -1)
    eta = torch.rand(x.shape, dtype=dtype) * 1.6 - 0.8
    actual = ops.power_map(x.to(device), eta.to(device), eps=0).cpu().double()
    expected = x.double() ** eta.double()
    # Rounding the product of exponent and logarithm costs an error in proportion to it.
    assert ((actual / expected - 1).abs() < 2 * info.eps * (2 + expected.log2().abs())).all()


@pytest.mark.parametrize("eps", [0, 1e-6])
def test_power_map_at_special_values(eps, device):
    x = torch.tensor([-math.inf, -1, -0.0, 0, 0.5, 1, 2, math.inf, math.nan], dtype=torch.float64)
    eta = torch.tensor([-2000, -1, 0, 0.5, 1, 2, 2000, math.nan], dtype=torch.float64)
    tensors = [grid[None, None] for grid in torch.meshgrid(x, eta, indexing="ij")]
    grad = torch.ones_like(tensors[0])
    actual = evaluate(ops.power_map, [t.to(device) for t in tensors], grad.to(device), eps=eps)
    expected = evaluate(ops.reference.power_map, tensors, grad, eps=eps)
    torch.testing.assert_close(actual, expected, equal_nan=True, check_device=False)


def test_without_eps_black_stays_black(device):
    black = torch.zeros(1, 1, 2, 2, device=device)
    results = evaluate(ops.power_map, [black, black + 0.4], black + 1, eps=0)
    assert not any(result.any() for result in results)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_16_bit_values_convert_and_round_as_in_torch(dtype, device):
    every = torch.arange(-(2**15), 2**15).short().view(dtype).view(1, 1, 256, 256).to(device)
    for factor in (0.0, 0.5, -0.75):  # The result is exact in float32, so it is rounded once.
        coeffs = torch.full_like(every, factor)
        expected = ops.reference.polynomial(every, coeffs)
        keep = ~(every.float().abs() < 1e-30) if dtype == torch.bfloat16 else ...
        actual = ops.polynomial(every, coeffs)
        torch.testing.assert_close(actual[keep], expected[keep], rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("degree", [1, 2, 3, 6])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_polynomial_of_any_degree(channels, degree, device):
    x = torch.rand(2, channels, 5, 7, dtype=torch.float64)
    coeffs = torch.randn(2, degree * channels, 5, 7, dtype=torch.float64)
    assert_matches_reference("polynomial", [x.to(device), coeffs.to(device)])
    by_power = np.stack([0 * x.numpy(), *np.split(coeffs.numpy(), degree, axis=1)])
    expected = x.numpy() + np.polynomial.polynomial.polyval(x.numpy(), by_power, tensor=False)
    np.testing.assert_allclose(ops.polynomial(x.to(device), coeffs.to(device)).cpu(), expected)


@pytest.mark.parametrize(("delta", "eps"), [(0.5, 1e-2), (1.0, 1e-4), (2.0, 1.0)])
def test_log_gradient_options_and_tied_channels(delta, eps, device):
    x = torch.randint(0, 3, (2, 3, 9, 21), device=device).double() / 4
    assert_matches_reference("log_gradient_loss", [x], delta=delta, eps=eps)


def test_log_gradient_by_hand(device):
    x = torch.tensor([[0.1, 0.4], [0.2, 0.1]], dtype=torch.float64, device=device).view(1, 2, 1, 2)
    expected = (0.3**2 + 0.1**2) / 2 / (math.log(0.400001 / 0.200001) ** 1.2 + 1e-4)
    assert ops.log_gradient_loss(x).item() == pytest.approx(expected, rel=1e-12)
    assert ops.log_gradient_loss(x.mT).item() == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(("dtype", "error"), [(torch.float64, 1e-12), (torch.float32, 1e-5)])
def test_ssim_agrees_with_scikit_image(dtype, error, device):
    first = samples.astronaut()[60:141, 180:275].astype(float)
    second = first * 0.6 + np.random.default_rng(0).normal(20, 9, first.shape)
    expected = structural_similarity(
        first,
        second,
        data_range=255,
        channel_axis=-1,
        gaussian_weights=True,
        use_sample_covariance=False,
    )
    x, y = (torch.tensor(a).permute(2, 0, 1)[None].to(device, dtype) for a in (first, second))
    assert ops.ssim(x, y, data_range=255).item() == pytest.approx(expected, abs=error)


@pytest.mark.parametrize("padding", [0, 20])
@pytest.mark.parametrize("offset", [32768, -32768, 65000])
def test_ssim_of_counts_with_an_offset(offset, padding, device):
    clean = samples.camera()[60:130, 180:250] * (300 / 255)
    pair = [clean, clean + np.random.default_rng(0).normal(0, 10, clean.shape)]
    pair = [np.pad(each.round() + offset, (padding, 0)) for each in pair]
    options = {"gaussian_weights": True, "use_sample_covariance": False}
    expected = structural_similarity(*pair, data_range=300, **options)
    exact, grad = [torch.tensor(each)[None, None] for each in pair], torch.tensor(1e4)
    gradients = evaluate(ops.reference.ssim, exact, grad.double(), data_range=300)[1:]
    for module in (ops, ops.reference):
        tensors = [each.to(device, torch.float32) for each in exact]
        value, *ours = evaluate(module.ssim, tensors, grad.to(device), data_range=300)
        assert value.item() == pytest.approx(expected, abs=1e-5)
        for each, wanted in zip(ours, gradients, strict=True):
            # The pixels themselves are exact to 4e-3, against differences of 10.
            assert_close(each, wanted, 2e-3)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize("shape", [(3, 2, 45, 13), (1, 1, 11, 11), (0, 1, 11, 11)], ids=str)
def test_ssim_of_each_image(shape, dtype, device):
    x, y = inputs_for("ssim", shape, dtype, device)
    exact, weights = [x.cpu().double(), y.cpu().double()], torch.arange(1.0, 1 + len(x)).double()

    def one_by_one(x, y):
        values = [ops.reference.ssim(a[None], b[None]) for a, b in zip(x, y, strict=True)]
        return torch.stack(values) if values else (x + y).sum((1, 2, 3))

    expected = evaluate(one_by_one, exact, weights)
    for module in (ops, ops.reference):
        actual = evaluate(module.ssim, [x, y], weights.to(x), reduction="none")
        actual.append(module.ssim(x, y, reduction="sum"))
        for ours, theirs in zip(actual, [*expected, expected[0].sum()], strict=True):
            assert ours.dtype == dtype
            assert_close(ours, theirs, TOLERANCE[dtype])
