"""Broadcast parameters and `ssim` for each image, in graphs and in memory."""

import pytest
import torch
from op_cases import evaluate, inputs_for

from lowlight_ext import ops

pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning:torch"),
    pytest.mark.filterwarnings("ignore::FutureWarning"),
]


def test_they_compile_as_one_graph_for_any_size():
    def model(x, coeffs, grid):
        return ops.ssim(ops.polynomial(x, coeffs), ops.tone_grid(x, grid), reduction="none")

    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for shape in [(2, 3, 13, 17), (4, 3, 20, 12)]:
        x, grid = inputs_for("tone_grid", shape)
        tensors, grad = [x, torch.randn(6, 1, 1).double(), grid[:1]], torch.rand(len(x)).double()
        torch.testing.assert_close(*(evaluate(each, tensors, grad) for each in (compiled, model)))


@pytest.mark.filterwarnings("ignore::UserWarning:torch")
def test_a_curve_for_each_image_is_never_spread_over_its_pixels():
    x, coeffs = torch.rand(2, 3, 256, 256), torch.rand(2, 9, 1, 1)
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        evaluate(ops.polynomial, [x, coeffs], x, [False, True])
    sizes = [each.nbytes() for each in profile.kineto_results.events() if each.name() == "[memory]"]
    assert x.nbytes <= sum(size for size in sizes if size > 0) < 1.05 * x.nbytes
