"""Offsets and counts that do not fit 32 bits, or one grid of blocks."""

import os

import pytest
import torch
from op_cases import LOSSES, OPS, assert_close, assert_matches_reference, evaluate, inputs_for

from lowlight_ext import ops


@pytest.mark.parametrize("axis", range(4))
@pytest.mark.parametrize("name", OPS)
def test_strides_that_reach_past_2_to_the_31(name, axis, device):
    x, *others = inputs_for(name, (3, 3, 11, 11), torch.bfloat16, device)
    strides = list(x.stride())
    strides[axis] = 2**31 // (x.shape[axis] - 1) + 8
    # Only the pages that are touched take up memory.
    spread = torch.empty_strided(x.shape, strides, dtype=x.dtype, device=device).copy_(x.abs())
    assert_matches_reference(name, [spread, *others])


@pytest.mark.parametrize("device", ["emulated", "gpu"], indirect=True)
@pytest.mark.parametrize("name", OPS)
def test_more_tiles_than_the_grid_has_blocks(name, device):
    """A launch has at most 32 blocks for each processor, and each image takes one or more."""
    on_gpu = device.type == "cuda"
    processors = torch.cuda.get_device_properties(device).multi_processor_count if on_gpu else 1
    shape = 2 * 32 * processors + 1, 3, 33, 47
    assert_matches_reference(name, inputs_for(name, shape, torch.float32, device))


@pytest.mark.skipif(not os.environ.get("LOWLIGHT_LARGE"), reason="takes 9 GiB; set LOWLIGHT_LARGE")
@pytest.mark.parametrize("name", OPS)
def test_more_than_2_to_the_31_elements(name, real_device):
    batch = 2**31 // (3 * 256 * 256) + 2
    one = inputs_for(name, (1, 3, 256, 256), torch.bfloat16, real_device)
    many = [t.expand(batch, -1, -1, -1) for t in one]
    grad = one[0].new_ones(() if name in LOSSES else one[0].shape)
    wanted = [True] + [False] * (len(one) - 1)
    expected = evaluate(getattr(ops.reference, name), [t.double() for t in one], grad, wanted)
    grads = grad * batch if name in LOSSES else grad.expand_as(many[0])
    actual = evaluate(getattr(ops, name), many, grads, wanted)
    for ours, theirs in zip(actual, expected, strict=True):
        for part in (ours[:1], ours[-1:]) if ours.ndim else (ours,):
            assert_close(part, theirs.cpu(), 1e-2)
