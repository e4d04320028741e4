"""A model that uses every op gives the same values in ONNX Runtime."""

import io

import pytest
import torch
from op_cases import TOLERANCE, assert_close, inputs_for

from lowlight_ext import ops
from lowlight_ext.ops import native

# The exporters use what torch has deprecated, and the older one warns of every check of a shape.
pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),
    pytest.mark.filterwarnings("ignore::FutureWarning"),
    pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning"),
    pytest.mark.filterwarnings("ignore::UserWarning:torch"),
]


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.exponents = torch.nn.Parameter(torch.rand(3, 1, 1) + 0.3)

    def forward(self, x, grid):
        lifted = ops.power_map(x, self.exponents)
        return (
            lifted,
            ops.power_map(x, 0.5, eps=0),
            ops.polynomial(x, torch.cat([x, lifted], dim=1)),
            ops.tone_grid(x, grid),
            ops.ssim(x, lifted),
            ops.polynomial(x, self.exponents),
            ops.log_gradient_loss(x),
        )


def by_export(model, example):
    free = torch.export.Dim.DYNAMIC
    sizes = {0: free, 2: free, 3: free}, {0: free}
    program = torch.onnx.export(model, example, dynamic_shapes=sizes, verbose=False)
    return program.model_proto.SerializeToString()


def by_torchscript(model, example):
    sizes = {"x": {0: "n", 2: "height", 3: "width"}, "grid": {0: "n"}}
    file = io.BytesIO()
    torch.onnx.export(model, example, file, input_names=[*sizes], dynamic_axes=sizes, dynamo=False)
    return file.getvalue()


@pytest.mark.parametrize("export", [by_export, by_torchscript])
def test_the_same_values_for_another_size(export, monkeypatch):
    import onnxruntime

    model = Model().eval()
    content = export(model, tuple(inputs_for("tone_grid", dtype=torch.float32)))
    session = onnxruntime.InferenceSession(content)
    x, grid = inputs_for("tone_grid", (3, 3, 24, 19), torch.float32)
    results = session.run(None, {"x": x.numpy(), "grid": grid.numpy()})

    calls, call = [], native.call
    monkeypatch.setattr(native, "call", lambda *passed: (calls.append(passed), call(*passed)))
    for result, expected in zip(results, model(x, grid), strict=True):
        assert_close(
            torch.tensor(result), expected.detach().double(), TOLERANCE[torch.float32] / 10
        )
    assert len(calls) == len(results), "after an export, the kernels run again"
