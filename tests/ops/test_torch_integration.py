"""The ops behave like torch's own."""

import sys
import threading

import pytest
import torch
from op_cases import LAYOUTS, LOSSES, NUMBERS, OPS, evaluate, incoming_gradient, inputs_for
from torch.autograd import forward_ad
from torch.utils.data import DataLoader

from lowlight_ext import ops
from lowlight_ext.ops import native

# The compiler and forward mode load parts of torch that use what torch has deprecated.
pytestmark = [
    pytest.mark.parametrize("name", OPS),
    pytest.mark.filterwarnings("ignore::DeprecationWarning:torch"),
    pytest.mark.filterwarnings("ignore::FutureWarning"),
]


def smooth_inputs(name, device):
    x, *others = inputs_for(name, (1, 2, 11, 12), device=device)
    return [t.requires_grad_() for t in (torch.rand_like(x) + 0.1, *others)]


def both_entries(name):
    op = getattr(torch.ops.lowlight_ext, name)
    return [getattr(ops, name), lambda *tensors: op(*tensors, *NUMBERS[name])]


def test_gradcheck(name, real_device):
    assert torch.autograd.gradcheck(getattr(ops, name), smooth_inputs(name, real_device))


# torch reads `.grad` of its own copies and hides the warning, but too late if warnings are errors.
@pytest.mark.filterwarnings("ignore:The .grad attribute:UserWarning:torch._subclasses.meta_utils")
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_opcheck(name, layout, real_device):
    tensors = [LAYOUTS[layout](t) for t in inputs_for(name, device=real_device)]
    leaves = [t.clone().requires_grad_() for t in tensors]
    torch.library.opcheck(getattr(torch.ops.lowlight_ext, name), (*leaves, *NUMBERS[name]))
    grad, wanted = incoming_gradient(name, tensors[0]), [True] * len(tensors)
    backward = getattr(torch.ops.lowlight_ext, f"{name}_backward")
    torch.library.opcheck(backward, (wanted, grad, *tensors, *NUMBERS[name]))


def test_compile_as_one_graph_for_any_size(name, real_device):
    op = getattr(ops, name)
    backend = "aot_eager" if sys.platform == "win32" else "inductor"  # That needs Visual Studio.
    compiled = torch.compile(op, fullgraph=True, dynamic=True, backend=backend)
    for shape in [(2, 3, 13, 17), (4, 3, 20, 12)]:
        tensors = inputs_for(name, shape, torch.float32, real_device)
        grad = incoming_gradient(name, tensors[0])
        torch.testing.assert_close(evaluate(compiled, tensors, grad), evaluate(op, tensors, grad))


@pytest.mark.parametrize("strict", [False, True])
def test_export_keeps_the_op_and_its_gradient(name, strict, real_device):
    op = getattr(ops, name)

    class Model(torch.nn.Module):
        def forward(self, *tensors):
            return op(*tensors)

    tensors = inputs_for(name, device=real_device)
    sizes = [dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC) for _ in tensors]
    program = torch.export.export(
        Model(), tuple(tensors), dynamic_shapes=(tuple(sizes),), strict=strict
    )
    tensors = inputs_for(name, (3, 3, 15, 12), device=real_device)
    assert f"torch.ops.lowlight_ext.{name}" in program.graph_module.code
    grad = incoming_gradient(name, tensors[0])
    torch.testing.assert_close(
        evaluate(program.module(), tensors, grad), evaluate(op, tensors, grad)
    )


@pytest.mark.parametrize("module", [ops, ops.reference], ids=["fused", "reference"])
def test_autocast_promotes_mixed_dtypes_and_narrows_nothing(name, module, real_device):
    *first, last = inputs_for(name, dtype=torch.float32, device=real_device)
    tensors = [*first, last.bfloat16() if first else last]
    op, grad = getattr(module, name), incoming_gradient(name, tensors[0])
    with torch.autocast(real_device.type, torch.bfloat16):
        result = op(*(t.requires_grad_() for t in tensors))
    expected = evaluate(op, [t.float() for t in tensors], grad)
    torch.testing.assert_close(result, expected[0])
    torch.testing.assert_close(
        torch.autograd.grad(result, tensors[-1], grad)[0], expected[-1].to(tensors[-1].dtype)
    )


@pytest.mark.parametrize("module", [ops, ops.reference], ids=["fused", "reference"])
def test_autocast_gives_losses_in_float32_and_leaves_pixels_as_they_are(name, module, real_device):
    tensors, op = inputs_for(name, dtype=torch.bfloat16, device=real_device), getattr(module, name)
    expected = op(*(t.float() if name in LOSSES else t for t in tensors))
    with torch.autocast(real_device.type, torch.bfloat16):
        torch.testing.assert_close(op(*tensors), expected, rtol=0, atol=0)
        assert op(*(t.double() for t in tensors)).dtype == torch.float64


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no torch.jit.trace")
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("module", [ops, ops.reference], ids=["fused", "reference"])
def test_a_trace_serves_another_size(name, module):
    op = getattr(module, name)
    traced = torch.jit.trace(lambda *tensors: op(*tensors), inputs_for(name))
    assert not traced.graph.findAllNodes("prim::PythonOp"), "which could not be saved"
    tensors = inputs_for(name, (3, 3, 20, 12))
    grad = incoming_gradient(name, tensors[0])
    torch.testing.assert_close(evaluate(traced, tensors, grad), evaluate(op, tensors, grad))


def test_func_grad(name, real_device):
    tensors = inputs_for(name, device=real_device)

    def gradients(module):
        def total(*tensors):
            return getattr(module, name)(*tensors).sum()

        return torch.func.grad(total, tuple(range(len(tensors))))(*tensors)

    torch.testing.assert_close(gradients(ops), gradients(ops.reference))


def test_second_derivatives_raise(name):
    x, *others = smooth_inputs(name, "cpu")
    for op in both_entries(name):
        (gradient,) = torch.autograd.grad(op(x, *others).sum(), x, create_graph=True)
        with pytest.raises(NotImplementedError, match="second derivative"):
            (gradient.sum() + x.sum()).backward()
    first = torch.func.grad(lambda x: getattr(ops, name)(x, *others).sum())
    with pytest.raises(NotImplementedError, match="second derivative"):
        torch.func.grad(lambda x: first(x).sum())(x)


def test_forward_mode_raises(name):
    x, *others = inputs_for(name)
    for op in both_entries(name):
        with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
            op(forward_ad.make_dual(x, torch.ones_like(x)), *others)


def test_what_raises_points_to_the_reference_which_does_it(name):
    x, *others = smooth_inputs(name, "cpu")
    ones = torch.ones_like(x)

    def batched_gradients(op):
        total = op(x).sum()
        return torch.autograd.grad(total, x, total.new_ones(2), is_grads_batched=True)

    for use in (
        lambda op: torch.func.jvp(op, (x,), (ones,)),
        lambda op: torch.func.jvp(torch.func.grad(lambda x: op(x).sum()), (x,), (ones,)),
        lambda op: torch.autograd.functional.hvp(lambda x: op(x).sum(), x, ones),
        lambda op: torch.func.functionalize(op)(x),
        batched_gradients,
    ):
        with pytest.raises(NotImplementedError, match=f"lowlight_ext.ops.reference.{name} has"):
            use(lambda x: getattr(ops, name)(x, *others))
        use(lambda x: getattr(ops.reference, name)(x, *others))


class Results(torch.utils.data.Dataset):
    def __init__(self, name):
        self.name, self.tensors = name, inputs_for(name, (4, 3, 96, 96), torch.float32)

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return getattr(ops, self.name)(*self.tensors)


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot fork")
@pytest.mark.usefixtures("two_threads")
def test_in_forked_dataloader_workers(name):
    results = Results(name)
    expected = results[0]  # Also starts the threads that a forked worker must not wait for.
    loader = DataLoader(results, None, num_workers=1, multiprocessing_context="fork", timeout=60)
    assert [torch.equal(result, expected) for result in loader] == [True, True]


def test_same_bits_with_any_number_of_threads(name):
    x, *others = inputs_for(name, (5, 3, 300, 530), torch.float32)
    tensors = [x, torch.rand(3, 1, 1)] if name in ("power_map", "polynomial") else [x, *others]
    grad, threads, runs = incoming_gradient(name, x), torch.get_num_threads(), []
    try:
        for count in (1, 2, 3, 7):
            torch.set_num_threads(count)
            runs.append(evaluate(getattr(ops, name), tensors, grad))
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(runs[1:], runs[:1] * 3, rtol=0, atol=0)


@pytest.mark.usefixtures("two_threads")
def test_from_several_python_threads(name):
    tensors, results = inputs_for(name, (4, 3, 96, 96)), []
    op = getattr(ops, name)
    threads = [threading.Thread(target=lambda: results.append(op(*tensors))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    torch.testing.assert_close(results, [op(*tensors)] * 4, rtol=0, atol=0)


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_nothing_is_copied_saved_or_computed_unasked(name, layout, monkeypatch):
    x, *others = tensors = [LAYOUTS[layout](t) for t in inputs_for(name)]
    calls, saved, call = [], [], native.call
    monkeypatch.setattr(native, "call", lambda *passed: (calls.append(passed), call(*passed)))
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        result = getattr(ops, name)(x.requires_grad_(), *others)
    result.sum().backward()
    forward, backward = calls
    for seen in (saved, forward[1 : 1 + len(tensors)], backward[2 : 2 + len(tensors)]):
        assert [t.data_ptr() for t in seen] == [t.data_ptr() for t in tensors]
    assert [t is not None for t in backward[-len(tensors) :]] == [True] + [False] * len(others)
    assert x.grad.stride() == x.stride()
    assert name in LOSSES or result.stride() == x.stride()


def test_devices_without_kernels_use_the_reference(name, monkeypatch):
    monkeypatch.delattr(native, "call")
    tensors = inputs_for(name, device="meta")
    result = getattr(ops, name)(*(t.requires_grad_() for t in tensors))
    assert result.shape == (() if name in LOSSES else tensors[0].shape)
    assert torch.autograd.grad(result.sum(), tensors[0], create_graph=True)[0].is_meta
