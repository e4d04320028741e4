"""Bad arguments raise, and nothing crashes the core. `make asan` runs this under a sanitizer."""

import contextlib
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from op_cases import LAYOUTS, NUMBERS, OPS, TOLERANCE, assert_matches_reference, inputs_for
from torch.utils.dlpack import to_dlpack

from lowlight_ext import _native, ops
from lowlight_ext.ops import native

BINARY = ["power_map", "polynomial", "ssim"]


@pytest.mark.parametrize("name", BINARY)
def test_mismatches_name_both_sides(name):
    x, other = inputs_for(name)
    op = getattr(ops, name)
    with pytest.raises(ValueError, match=r"(?=.*13, 17\))(?=.*13, 16\))"):
        op(x, other[..., 1:])
    with pytest.raises(TypeError, match=r"x is torch.float64 but \w+ is torch.float32"):
        op(x, other.float())
    with pytest.raises(ValueError, match=r"x is on cpu but \w+ is on meta"):
        op(x, other.to("meta"))


@pytest.mark.parametrize("name", OPS)
def test_what_is_no_batch_of_images(name):
    x, *others = inputs_for(name)
    for bad, error, cause in [
        (x[0], ValueError, "N×C×H×W"),
        (x.int(), TypeError, "int32"),
        (x.numpy(), TypeError, "ndarray"),
    ]:
        with pytest.raises(error, match=cause):
            getattr(ops, name)(bad, *others)


@pytest.mark.parametrize("value", [-1, math.nan, math.inf])
@pytest.mark.parametrize(
    ("name", "option"),
    [("power_map", "eps"), ("log_gradient_loss", "delta"), ("ssim", "data_range")],
)
def test_numbers_out_of_range(name, option, value):
    with pytest.raises(ValueError, match=option):
        getattr(ops, name)(*inputs_for(name), **{option: value})


@pytest.mark.parametrize("module", [ops, ops.reference], ids=["fused", "reference"])
@pytest.mark.parametrize("kind", [np.float16, np.float32, np.float64, np.uint8, np.int64])
def test_numpy_scalars_are_numbers(kind, module):
    x, grid = inputs_for("tone_grid")
    for use in (
        lambda number: module.power_map(x, number(2), number(1)),
        lambda number: module.log_gradient_loss(x, number(2), number(1)),
        lambda number: module.ssim(x, x / 2, number(255)),
        lambda number: module.tone_grid(x, grid, [number(n) for n in (200, 100, 250, 250)]),
    ):
        assert torch.equal(use(kind), use(float))
    with pytest.raises(TypeError, match="eta must be a tensor or a number, not ndarray"):
        module.power_map(x, np.ones(1, kind))


def test_an_unknown_reduction():
    with pytest.raises(ValueError, match="'mean', 'sum' or 'none', not 'max'"):
        ops.ssim(*inputs_for("ssim"), reduction="max")


def test_ssim_needs_a_whole_window():
    with pytest.raises(ValueError, match="11×11"):
        ops.ssim(*inputs_for("ssim", (1, 1, 10, 40)))


def test_a_tensor_whose_memory_is_gone_or_misaligned():
    x = torch.rand(1, 1, 4, 4)
    x.untyped_storage().resize_(0)
    with pytest.raises((ValueError, RuntimeError), match="storage"):
        ops.log_gradient_loss(x)
    odd = torch.frombuffer(bytearray(65), dtype=torch.float32, offset=1).view(1, 1, 4, 4)
    with pytest.raises(ValueError, match="aligned"):
        ops.log_gradient_loss(odd)


def test_the_core_checks_what_it_is_lent():
    x, out = to_dlpack(torch.rand(4, 1, 4, 4)), to_dlpack(torch.empty(()))
    for short in (torch.empty(1), torch.empty(1).expand(99), torch.empty(0, 99)):
        with pytest.raises(ValueError, match="too little"):
            _native.log_gradient_loss(lambda _, t=short: to_dlpack(t), 0, x, 1.2, 1e-4, out)
    torch.from_dlpack(x)
    with pytest.raises(ValueError, match=r"(?i)capsule"):
        _native.log_gradient_loss(print, 0, x, 1.2, 1e-4, out)


@given(st.data())
@pytest.mark.parametrize("name", OPS)
def test_any_shape_and_mix_of_layouts_matches_the_reference(name, device, data):
    side = st.integers(11 if name == "ssim" else 1, 40)
    shape = data.draw(st.tuples(st.integers(1, 2), st.integers(1, 4), side, side))
    layouts = st.sampled_from(list(LAYOUTS))
    tensors = [LAYOUTS[data.draw(layouts)](t) for t in inputs_for(name, shape, device=device)]
    assert_matches_reference(name, tensors, layout=data.draw(layouts))


@st.composite
def wild_tensors(draw, shape, dtype, device):
    """Mostly of `shape` and `dtype`, with any strides and bits, in no more memory than needed."""
    if draw(st.integers(0, 7)) == 7:
        shape = draw(st.lists(st.sampled_from([0, 1, 2, 3, 12]), max_size=5))
    if draw(st.integers(0, 15)) == 15:
        dtype = draw(st.sampled_from([*TOLERANCE, torch.int32, torch.complex64]))
    strides = [draw(st.sampled_from([0, 1, 2, 3, 12, 40, 200])) for _ in shape]
    extent = 1 + sum(max(size - 1, 0) * step for size, step in zip(shape, strides, strict=True))
    memory = torch.randint(256, (extent * dtype.itemsize,), dtype=torch.uint8, device=device)
    return memory.view(dtype).as_strided(shape, strides)


@given(st.data())
@settings(max_examples=80)
@pytest.mark.parametrize("name", OPS)
def test_the_core_refuses_or_stays_in_bounds(name, device, data):
    small, side = st.sampled_from([1, 3, 2, 0]), st.sampled_from([11, 16, 33, 1, 0])
    shape = data.draw(st.tuples(small, small, side, side))
    dtype = data.draw(st.sampled_from(list(TOLERANCE)))
    shapes = [tuple(t.shape) for t in inputs_for(name, shape)]
    result_shape = shapes[0] if name in ("power_map", "polynomial", "tone_grid") else ()
    if data.draw(st.booleans()):
        result_shape = (shape[0], 1, 1, 1) if name == "ssim" else result_shape
        shapes[1:] = [[data.draw(st.sampled_from([n, 1])) for n in each] for each in shapes[1:]]
    numbers = [data.draw(st.floats()) for _ in NUMBERS[name]]

    def draw(shape):
        return data.draw(wild_tensors(shape, dtype, device))

    tensors = [draw(each) for each in shapes]
    before = [t.untyped_storage().clone() for t in tensors]
    with contextlib.suppress(ValueError):
        native.call(name, *tensors, *numbers, draw(result_shape))
    gradients = [draw(each) if data.draw(st.booleans()) else None for each in shapes]
    with contextlib.suppress(ValueError):
        native.call(f"{name}_backward", draw(result_shape), *tensors, *numbers, *gradients)
    for tensor, storage in zip(tensors, before, strict=True):
        now = tensor.untyped_storage()
        assert torch.equal(*(torch.ByteTensor().to(device).set_(s) for s in (now, storage)))
