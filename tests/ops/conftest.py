import pytest
import torch

from lowlight_ext import _native
from lowlight_ext.ops import native


@pytest.fixture
def gpu():
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    assert not native.cuda_problem(0)
    return torch.device("cuda", 0)


@pytest.fixture(params=[*_native.instruction_sets(), "emulated", "gpu"])
def device(request, monkeypatch):
    """Each set of kernels in turn, as the device on which to put tensors for it."""
    if request.param == "gpu":
        yield request.getfixturevalue("gpu")
    elif request.param == "emulated":
        reason = "the CUDA emulation is built by `make test` alone"
        monkeypatch.setattr(
            native, "core", pytest.importorskip("lowlight_ext._emulated", reason=reason)
        )
        yield torch.device("cpu")
    else:
        best = _native.instruction_set()
        _native.use_instruction_set(request.param)
        yield torch.device("cpu")
        _native.use_instruction_set(best)


@pytest.fixture(params=["cpu", "gpu"])
def real_device(request):
    return request.getfixturevalue("gpu") if request.param == "gpu" else torch.device("cpu")
