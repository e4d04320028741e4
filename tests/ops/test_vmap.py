"""`torch.vmap`, against a loop over the reference."""

import functools
import itertools

import pytest
import torch
from op_cases import NUMBERS, OPS, inputs_for
from torch.func import grad, jacrev, vmap

from lowlight_ext import ops
from lowlight_ext.ops import native

every_op = pytest.mark.parametrize("name", OPS)


def samples_for(name, device="cpu", count=3):
    each = (inputs_for(name, (2, 3, 11, 12), device=device) for _ in range(count))
    return [torch.stack(tensors) for tensors in zip(*each, strict=True)]


def with_gradients(op, count):
    gradients = grad(lambda *tensors: op(*tensors).square().sum(), tuple(range(count)))
    return lambda *tensors: (op(*tensors), *gradients(*tensors))


def assert_as_in_a_loop(op, reference, samples, axes):
    pairs = list(zip(samples, axes, strict=True))
    given = [each[0] if axis is None else each.movedim(0, axis) for each, axis in pairs]
    looped = (
        with_gradients(reference, len(axes))(
            *(each[i * (axis is not None)] for each, axis in pairs)
        )
        for i in range(len(samples[0]))
    )
    torch.testing.assert_close(
        vmap(with_gradients(op, len(axes)), axes)(*given),
        tuple(map(torch.stack, zip(*looped, strict=True))),
    )


@every_op
def test_values_and_per_sample_gradients_along_any_axes(name, real_device):
    samples = samples_for(name, real_device)
    for axes in itertools.product([0, 3, None], repeat=len(samples)):
        if set(axes) != {None}:
            assert_as_in_a_loop(getattr(ops, name), getattr(ops.reference, name), samples, axes)


@pytest.mark.parametrize("shape", [(), (12,), (3, 1, 1), (1, 1, 11, 12), (2, 1, 1, 1)], ids=str)
@pytest.mark.parametrize("axes", [(0, 0), (0, None), (None, 0)], ids=str)
def test_an_exponent_that_broadcasts(shape, axes):
    samples = [samples_for("power_map")[0], torch.rand(3, *shape).double() + 0.2]
    assert_as_in_a_loop(ops.power_map, ops.reference.power_map, samples, axes)


@pytest.mark.parametrize(
    ("name", "shape"),
    [("polynomial", (6, 1, 1)), ("polynomial", (2, 3, 11, 1)), ("tone_grid", (1, 4, 2, 3))],
    ids=str,
)
@pytest.mark.parametrize("axes", [(0, 0), (0, None), (None, 0)], ids=str)
def test_coefficients_and_grids_that_broadcast(name, shape, axes):
    samples = [samples_for(name)[0], torch.rand(3, *shape).double() + 0.2]
    assert_as_in_a_loop(getattr(ops, name), getattr(ops.reference, name), samples, axes)


@pytest.mark.parametrize("axes", [(0, 0), (None, 0)], ids=str)
def test_ssim_of_each_image(axes):
    both = (functools.partial(each.ssim, reduction="none") for each in (ops, ops.reference))
    assert_as_in_a_loop(*both, samples_for("ssim"), axes)


@every_op
def test_nested_and_under_plain_autograd(name):
    samples = [each.unflatten(0, (2, 2)).requires_grad_() for each in samples_for(name, count=4)]
    ours, theirs = (vmap(vmap(getattr(each, name)))(*samples) for each in (ops, ops.reference))
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        *(torch.autograd.grad(each.square().sum(), samples) for each in (ours, theirs))
    )


@every_op
def test_jacobians(name):
    x, *others = (each[:1] for each in inputs_for(name, (1, 1, 11, 11)))
    ours, theirs = (jacrev(getattr(each, name))(x, *others) for each in (ops, ops.reference))
    torch.testing.assert_close(ours, theirs)


@every_op
def test_no_samples(name):
    samples = samples_for(name)
    mapped = vmap(with_gradients(getattr(ops, name), len(samples)))
    some, none = mapped(*samples), mapped(*(each[:0] for each in samples))
    assert [each.shape for each in none] == [each[:0].shape for each in some]


@every_op
def test_the_registered_op_as_a_compiled_or_exported_graph_calls_it(name):
    def registered(*tensors):
        return getattr(torch.ops.lowlight_ext, name)(*tensors, *NUMBERS[name])

    def reference(*tensors):
        numbers = [NUMBERS[name]] if name == "tone_grid" else NUMBERS[name]
        return getattr(ops.reference, name)(*tensors, *numbers)

    samples = samples_for(name)
    assert_as_in_a_loop(registered, reference, samples, (0,) * len(samples))


@pytest.mark.parametrize("name", ["power_map", "polynomial", "tone_grid"])
def test_all_samples_of_an_op_on_pixels_share_one_kernel_call(name, monkeypatch):
    calls, call = [], native.call
    monkeypatch.setattr(native, "call", lambda *passed: (calls.append(passed[0]), call(*passed)))
    vmap(grad(lambda *tensors: getattr(ops, name)(*tensors).sum()))(*samples_for(name))
    assert calls == [name, f"{name}_backward"]
