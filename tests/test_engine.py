"""The engine's kernels against the torch code that they stand in for."""

import contextlib
import copy
from unittest.mock import patch

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lowlight_ext import _native, engine
from lowlight_ext.engine import filters, kernels, workspace
from lowlight_ext.engine.modules import FrozenConv
from lowlight_ext.engine.program import Convolution, lend_floats
from lowlight_ext.networks import load_network
from lowlight_ext.networks.layers import Chain, Conv
from lowlight_ext.networks.merge import Merge
from lowlight_ext.networks.selfennet import Trunk
from lowlight_ext.networks.unet import UNet
from lowlight_ext.ops.native import to_dlpack

CPU = torch.device("cpu")


@pytest.fixture(params=_native.instruction_sets(), autouse=True)
def _instruction_set(request, monkeypatch):
    best = _native.instruction_set()
    _native.use_instruction_set(request.param)
    monkeypatch.setattr(kernels, "FASTER_ON", {request.param})
    yield
    _native.use_instruction_set(best)


def frozen(conv):
    (prepared,) = engine.prepare(torch.nn.Sequential(conv), CPU)
    assert isinstance(prepared, FrozenConv)
    return prepared


def check_conv(conv, x, with_residual):
    exact, exact_x = copy.deepcopy(conv).double(), x.double().requires_grad_()
    residual = torch.randn(exact(exact_x).shape) if with_residual else None
    expected = exact(exact_x, residual)
    for side in (4, 6):
        with patch.object(filters, "side_for", return_value=side):
            ours = frozen(conv)(x, residual)
        torch.testing.assert_close(ours.double(), expected, atol=2e-4, rtol=0)

    # Rounding decides on which side of the activation's kink a value near 0 falls.
    clear = (expected - (residual if with_residual else 0)).abs() > 1e-4
    weights, x = torch.randn(expected.shape) * clear, x.detach().requires_grad_()
    with engine.learning(network := torch.nn.Sequential(conv), CPU):
        assert network[0] is not conv
        network[0](x, residual).backward(weights)
    assert network[0] is conv
    expected.backward(weights.double())
    for ours, theirs in zip([x, *conv.parameters()], [exact_x, *exact.parameters()], strict=True):
        tolerance = 2e-4 * max(float(theirs.grad.abs().max()), 1)
        torch.testing.assert_close(ours.grad.double(), theirs.grad, atol=tolerance, rtol=0)


@given(
    channels=st.tuples(*[st.sampled_from([1, 3, 8, 15, 16, 17, 32, 48])] * 2),
    size=st.tuples(st.integers(1, 3), st.integers(2, 21), st.integers(2, 70)),
    slope=st.sampled_from([0, 0.1, 1]),
    flags=st.tuples(*[st.booleans()] * 7),
)
def test_conv_and_its_gradients_match_torch(channels, size, slope, flags):
    *options, with_residual, cropped = flags
    names = ("bias", "zero_padding", "zero_sum", "downsample", "upsample")
    conv = Conv(*channels, slope=slope, **dict(zip(names, options, strict=True)))
    if conv.bias is not None:
        torch.nn.init.normal_(conv.bias)
    x = torch.randn(size[0], channels[0], size[1] + cropped, size[2] + cropped)
    if cropped:
        x = x.contiguous(memory_format=torch.channels_last)[..., 1:, 1:]
    check_conv(conv, x, with_residual)


@pytest.mark.parametrize("size", [(1, 1), (1, 9), (190, 201)], ids=["pixel", "row", "banded"])
def test_conv_at_extreme_sizes(size):
    check_conv(Conv(5, 32), torch.randn(1, 5, *size), with_residual=True)


@contextlib.contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class Tangle(torch.nn.Module):
    """Each layer takes the one before, and perhaps joins or adds any earlier one of its size."""

    def __init__(self, choices):
        super().__init__()
        self.chain, self.convs, self.links, levels = Chain(), torch.nn.ModuleList(), [], [0]
        for step, joined, added in choices:
            level = min(max(levels[-1] + step, 0), 2)
            beside, like = (
                [i for i, n in enumerate(levels) if n == m] for m in (levels[-1], level)
            )
            joined = None if joined is None else beside[joined % len(beside)]
            self.links.append((joined, like[added % len(like)] if like and added else None))
            resampled = {"downsample": level > levels[-1], "upsample": level < levels[-1]}
            self.convs.append(Conv(16 if joined is None else 32, 16, slope=0.5, **resampled))
            levels.append(level)

    def forward(self, x):
        return self.chain(self.layers, x)

    def layers(self, x):
        values = [x]
        for conv, (joined, added) in zip(self.convs, self.links, strict=True):
            x = values[-1] if joined is None else torch.cat([values[-1], values[joined]], dim=1)
            values.append(conv(x, None if added is None else values[added]))
        return values[-1], values[1]


@settings(max_examples=12)
@given(
    choices=st.lists(
        st.tuples(st.integers(-1, 1), st.none() | st.integers(0, 8), st.integers(0, 8)),
        min_size=2,
        max_size=7,
    ),
    shape=st.sampled_from([(1, 200, 92), (3, 52, 140), (30, 20, 24), (2, 4, 2100), (1, 4, 4)]),
)
def test_any_chain_matches_torch_through_its_rings(choices, shape):
    network, x = Tangle(choices).requires_grad_(False), torch.randn(shape[0], 16, *shape[1:])
    with threads(1):
        torch.testing.assert_close(engine.prepare(network, CPU)(x), network(x), atol=5e-4, rtol=0)


def test_a_chain_does_not_depend_on_threads_or_batch():
    network, x = engine.prepare(UNet(4, 4, equivariant=True), CPU), torch.randn(2, 4, 100, 72)
    with threads(3):
        together = network(x)
    with threads(1):
        assert torch.equal(network(x[1:]), together[1:])


def test_a_chain_keeps_bands_and_not_images(monkeypatch):
    asked, empty = [], workspace.empty
    monkeypatch.setattr(workspace, "empty", lambda shape: asked.append(shape[3]) or empty(shape))
    network = engine.prepare(Tangle([(0, None, 1)] * 3), CPU)
    with threads(1):
        for height in (300, 1200):
            network(torch.zeros(1, 16, height, 64).contiguous(memory_format=torch.channels_last))
    assert max(asked[3:]) < 1.2 * max(asked[:3])


def test_attention_is_pooled_and_applied_as_in_torch():
    plain = Trunk(3, zero_padding=False).requires_grad_(False)
    native, image, hint = engine.prepare(plain, CPU), *torch.rand(2, 4, 70, 75).split(3, dim=1)
    ours, theirs = {}, {}
    expected = plain(image, hint, theirs, "")
    for _ in ("pooling the gates", "given them"):
        torch.testing.assert_close(native(image, hint, ours, ""), expected, atol=2e-5, rtol=0)
        torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize(
    "method",
    [torch.relu, lambda x: x.mean(dim=2, keepdim=True), lambda x: torch.cat([x, x], dim=0)],
)
def test_a_chain_refuses_what_it_cannot_run(method):
    (chain,) = engine.prepare(torch.nn.Sequential(Chain()), CPU)
    with pytest.raises(TypeError, match=r"^a chain can"):
        chain(method, torch.zeros(1, 16, 4, 4))


@pytest.mark.parametrize("name", ["fluorescence", "polynet"])
def test_a_prepared_network_is_a_copy_that_gives_the_same(name):
    network = load_network(name)
    x = torch.rand(2, 1 if name == "fluorescence" else 3, 37, 50) / 3
    prepared = engine.prepare(network, CPU)
    assert not any(isinstance(layer, Conv) for layer in prepared.modules())
    assert all(parameter.requires_grad for parameter in network.parameters())
    given = [x, torch.rand(2, 6) / 100] if name == "fluorescence" else [x]
    torch.testing.assert_close(prepared(*given), network(*given), atol=0.5 / 255, rtol=0)


@given(st.integers(1, 4), st.integers(1, 4), st.integers(1, 5), st.integers(1, 9))
def test_planes_are_compared_and_averaged_as_in_torch(reach, count, height, width):
    plain = Merge(reach).requires_grad_(False)
    native = engine.prepare(plain, CPU)
    assert type(native.differences) is not type(plain.differences)
    assert type(native.mean) is not type(plain.mean)
    given = torch.randn(5, 1, 4 * height, 4 * width), torch.randint(5, (count, 2 * reach + 1))
    weights = torch.rand(count, 2 * reach, height, width)
    noise = torch.rand(count, 2)
    torch.testing.assert_close(native.differences(*given, noise), plain.differences(*given, noise))
    torch.testing.assert_close(native.mean(*given, weights), plain.mean(*given, weights))


@pytest.mark.parametrize(
    ("shape", "around", "name"),
    [
        ((3, 1, 8, 8), [0, 1, 3], "around"),
        ((3, 1, 8, 8), [-1, 1, 2], "around"),
        ((3, 1, 8, 8), [0, 1], "around"),
        ((3, 1, 8, 8), [0, 1, 2, 1, 0], "(out|weights)"),
        ((3, 1, 8, 12), [0, 1, 2], "(out|weights)"),
        ((3, 1, 8, 9), [0, 1, 2], "planes"),
    ],
)
def test_planes_that_do_not_fit_are_refused(shape, around, name):
    results = {"differences": [(9, 2), (2, 2)], "weighted_mean": [(2, 2), (4, 4), (4, 4)]}
    for kernel, sizes in results.items():
        tensors = [workspace.empty((1, channels, side, side)).zero_() for channels, side in sizes]
        tensors = [torch.ones(2), *tensors] if kernel == "differences" else tensors
        kernels.call(kernel, torch.zeros(3, 1, 8, 8), [0, 1, 2], *tensors)
        with pytest.raises(ValueError, match=f"^{name} "):
            kernels.call(kernel, torch.zeros(shape), around, *tensors)


def run_conv(x, filters, bias, residual, out, sources=(0, -1, 1), kind="conv", **changes):
    lent = [to_dlpack(each) for each in (x, residual, filters, bias, out)]
    conv = Convolution(*lent[2:4], 4, 5, 0, False, False, False)._replace(**changes)
    _native.chain(
        lent[:2], [(kind, sources, conv)], lent[4:], 2, lambda n: to_dlpack(torch.ones(n))
    )


def fitting_arguments(kernel):
    x, out = workspace.empty((2, 3, 8, 6)).zero_(), workspace.empty((2, 5, 8, 6)).zero_()
    if kernel == "conv":
        parameters = {"filters": torch.zeros(36 * 16 * 3), "bias": torch.zeros(16)}
        return {"x": x} | parameters | {"residual": out, "out": out}, run_conv
    return {
        "x": x,
        "out": out,
        "out_gradient": out,
        "transposed_filters": torch.zeros(36 * 16 * 5),
        "x_gradient": x,
        "filter_gradients": torch.zeros(2 * 36 * 16 * 3),
        "bias_gradients": torch.zeros(2 * 16),
    }, lambda *tensors: kernels.call(kernel, *tensors, 2, 0, False, False, lend_floats)


@pytest.mark.parametrize("kernel", ["conv", "conv_backward"])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda t: t[..., :-1],
        lambda t: t[1:],
        lambda t: t[:0],
        lambda t: t.double(),
        lambda t: t.to(torch.uint8),
        lambda t: t.contiguous() if t.ndim == 4 else t.repeat(2)[::2],
    ],
)
def test_each_tensor_that_does_not_fit_is_refused_by_name(kernel, spoil):
    tensors, call = fitting_arguments(kernel)
    call(*tensors.values())
    for name, tensor in tensors.items():
        # The shape of x is what the others are held to, and each input of a chain is an x.
        named = {"x": "(x|out|residual)", "residual": "(x|residual)"}.get(name, name)
        with pytest.raises(ValueError, match=f"^{named} "):
            call(*(tensors | {name: spoil(tensor)}).values())


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"sources": (2, -1, 1)}, "layers"),
        ({"sources": (-1, -1, 1)}, "layers"),
        ({"sources": (0, -2, 1)}, "layers"),
        ({"sources": (0, 0, 1)}, "joined"),
        ({"kind": "other"}, "layers"),
        ({"kind": "gated"}, "layers"),
        ({"kind": "gated", "sources": (1, 0, 1)}, "change"),
        ({"kind": "gated", "sources": (1, 1, 1)}, "gate"),
        ({"kind": "row_means", "sources": (1, -1, -1)}, "out"),
        ({"side": 5}, "side"),
        ({"side": 6}, "filters"),
        ({"outputs": -5}, "outputs"),
        ({"slope": 2}, "slope"),
        ({"upsample": True}, "residual"),
    ],
)
def test_a_layer_that_does_not_fit_is_refused(change, name):
    with pytest.raises(ValueError, match=f"^{name} "):
        run_conv(**fitting_arguments("conv")[0], **change)


def test_memory_is_reused_only_when_no_view_of_it_is_left():
    view = workspace.empty((1, 7, 11, 13)).numpy()[0]
    address = view.ctypes.data
    other = workspace.empty((1, 7, 11, 13))
    assert other.data_ptr() != address
    del view
    assert workspace.empty((1, 7, 11, 13)).data_ptr() == address
