"""The fused inference kernels against the torch code that they stand in for."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lowlight_ext import _native
from lowlight_ext.networks import load_model
from lowlight_ext.networks.layers import Conv
from lowlight_ext.ops import inference, workspace

BALANCE = {"red": 1.1, "green": 1.0, "blue": 0.8}


@pytest.fixture(params=_native.instruction_sets(), autouse=True)
def _instruction_set(request, monkeypatch):
    best = _native.instruction_set()
    _native.use_instruction_set(request.param)
    monkeypatch.setattr(inference, "FASTER_ON", {request.param})
    yield
    _native.use_instruction_set(best)


def check_conv(conv, x, with_residual):
    exact, fused = copy.deepcopy(conv).double(), copy.deepcopy(conv)
    fused.freeze()
    assert fused.fuses(x)
    expected = exact(x.double()).detach()
    residual = torch.randn(expected.shape) if with_residual else None
    expected += residual if with_residual else 0
    torch.testing.assert_close(fused(x, residual).double(), expected, atol=2e-4, rtol=0)


@given(
    channels=st.tuples(*[st.sampled_from([1, 3, 8, 15, 16, 17, 32, 48])] * 2),
    size=st.tuples(st.integers(1, 3), st.integers(2, 21), st.integers(2, 70)),
    slope=st.sampled_from([0, 0.1, 1]),
    flags=st.tuples(*[st.booleans()] * 6),
)
def test_conv_matches_torch(channels, size, slope, flags):
    bias, zero_padding, halve, twice, with_residual, cropped = flags
    conv = Conv(
        *channels, slope=slope, bias=bias, zero_padding=zero_padding, halve=halve, twice=twice
    )
    if bias:
        torch.nn.init.normal_(conv.bias)
    x = torch.randn(size[0], channels[0], size[1] + cropped, size[2] + cropped)
    if cropped:
        x = x.contiguous(memory_format=torch.channels_last)[..., 1:, 1:]
    check_conv(conv, x, with_residual)


@pytest.mark.parametrize("size", [(1, 1), (1, 9), (190, 201)], ids=["pixel", "row", "streamed"])
def test_conv_at_extreme_sizes(size):
    check_conv(Conv(5, 32), torch.randn(1, 5, *size), with_residual=True)


def test_conv_does_not_depend_on_threads_or_batch():
    conv, x, threads = Conv(32, 32), torch.randn(3, 32, 50, 70), torch.get_num_threads()
    conv.freeze()
    together = conv(x)
    torch.set_num_threads(1)
    try:
        assert torch.equal(conv(x[1:2]), together[1:2])
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize("name", ["photo", "fluorescence", "selfennet", "polynet"])
@pytest.mark.parametrize(("strength", "denoise"), [(1, True), (0, True), (0.5, False), (2, True)])
@pytest.mark.parametrize("size", [(37, 50), (3, 5)])
def test_frozen_models_stay_within_one_level_of_torch(name, strength, denoise, size):
    model = load_model(name)
    x = torch.rand(2, model.channels, *size) ** 8 / 3
    core = (slice(1, size[0]), slice(1, size[1] - 1))
    curve = {"gain": 40.0, "scale": 2.0, "grey": 0, "exponent": 0.5, "toe": 0.01} | BALANCE
    with torch.no_grad():
        plain, fused = (
            each.tone(each.restore(x, core, curve, None, denoise=denoise), curve, strength)
            for each in (model, load_model(name).freeze())
        )
    torch.testing.assert_close(fused.clamp(0, 1), plain.clamp(0, 1), atol=0.5 / 255, rtol=0)


@pytest.mark.parametrize(("dtype", "white"), [(torch.uint8, 255), (torch.uint16, 65535)])
def test_integers_fold_into_the_first_and_last_pass(dtype, white):
    model, curve = load_model("photo").freeze(), {"gain": 30.0, "scale": 1.0, "grey": 0} | BALANCE
    pixels, core = (torch.rand(1, 3, 20, 33) ** 6 * white).to(dtype), (slice(0, 20), slice(0, 33))
    folded, floats = (
        model.tone(model.restore(x, core, curve, None, denoise=True), curve, 1, x.dtype)
        for x in (pixels, pixels.float() / white)
    )
    assert folded.dtype == dtype
    assert (folded.float() - floats * white).abs().max() <= 0.51


@given(st.lists(st.tuples(*[st.integers(0, 5)] * 4), min_size=2, max_size=2), st.booleans())
def test_buffers_that_do_not_fit_are_refused(shapes, halve):
    x, out = (np.zeros(shape, np.float32) for shape in shapes)
    filters, bias = np.zeros(36 * 16 * x.shape[3] + 1, np.float32), np.zeros(16, np.float32)
    with pytest.raises(ValueError, match=r"^(x|out|filters) "):
        _native.conv(x, filters, bias, None, out, 0, False, halve, False)
    with pytest.raises(ValueError, match=r"^(pixels|blocks) "):
        _native.photo_input(x, out, 1, 1, [0, 0])
    with pytest.raises(ValueError, match=r"^(pixels|blocks|advice) "):
        _native.photo_output(x, x, out, 0, 0, 1, 1, 1, 1, 1, [0, 0, 0])


def test_memory_is_reused_only_when_no_view_of_it_is_left():
    view = workspace.empty((1, 7, 11, 13)).numpy()[0]
    address = view.ctypes.data
    other = workspace.empty((1, 7, 11, 13))
    assert other.data_ptr() != address
    del view
    assert workspace.empty((1, 7, 11, 13)).data_ptr() == address
