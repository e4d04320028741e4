"""Streams, graphs and devices, which only a real GPU can show, and the fallback without kernels."""

import contextlib

import pytest
import torch
from op_cases import OPS, assert_matches_reference, evaluate, incoming_gradient, inputs_for

from lowlight_ext import _native
from lowlight_ext.ops import functional, native

SHAPE = (4, 3, 200, 300)
every_op = pytest.mark.parametrize("name", OPS)


def case(name, device):
    tensors = inputs_for(name, SHAPE, torch.float32, device)
    return getattr(functional, name), tensors, incoming_gradient(name, tensors[0])


@every_op
def test_gpu_work_queues_on_the_callers_stream_without_waiting(name, gpu):
    op, tensors, grad = case(name, gpu)
    expected = evaluate(op, tensors, grad)
    late = [torch.zeros_like(t) for t in tensors]
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        evaluate(op, late, grad)  # Fills the allocator's pool for this stream.
        torch.cuda.synchronize()
        torch.cuda._sleep(2_000_000_000)  # A kernel on any other stream would now read zeros.
        for target, source in zip(late, tensors, strict=True):
            target.copy_(source)
        actual = evaluate(op, late, grad)
        assert not stream.query()
    torch.cuda.synchronize()
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@every_op
def test_gpu_graph_capture(name, gpu):
    op, tensors, grad = case(name, gpu)
    evaluate(op, tensors, grad)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = evaluate(op, tensors, grad)
    tensors[0].uniform_()
    graph.replay()
    torch.testing.assert_close(captured, evaluate(op, tensors, grad), rtol=0, atol=0)


@every_op
def test_gpu_results_repeat(name, gpu):
    op, tensors, grad = case(name, gpu)
    runs = [evaluate(op, tensors, grad) for _ in range(20)]
    torch.testing.assert_close(runs[1:], runs[:-1], rtol=0, atol=0)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("name", OPS)
def test_gpu_that_is_not_the_current_one(name):
    assert_matches_reference(name, inputs_for(name, device="cuda:1"))
    assert torch.cuda.current_device() == 0


@pytest.mark.parametrize("hip", [None, "7.0"])
def test_one_warning_says_why_the_kernels_do_not_run(hip, monkeypatch):
    missing = torch.device("cuda", 99)
    monkeypatch.setattr(torch.version, "hip", hip)
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    native._runs_on_gpu.cache_clear()
    with pytest.warns(RuntimeWarning) as warned:
        assert [native.has_kernels(missing), native.has_kernels(missing)] == [False, False]
    (warning,) = warned
    reason = "ROCm" if hip else _native.cuda_problem(99)
    assert reason
    assert str(warning.message).endswith(reason)
