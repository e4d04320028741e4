"""`Recorded`: a tape gives what torch gives, and refuses what it cannot hold."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import dark_photo
from skimage import data
from torch.nn import functional as F

from lowlight_ext import _native, analyze
from lowlight_ext.engine import Recorded, kernels

FILTERS = torch.linspace(-1, 1, 5 * 2 * 9).view(5, 2, 3, 3).sin()


def changed_through_a_view(x):
    own = x + 1
    own[..., 0] -= own[..., -1] * 2
    return own, x


FUNCTIONS = {
    "arithmetic": lambda x: [x + x[0], 1 - x * x[:, :1], 2 / (x**2 + 1), (abs(x) + 1) ** -2],
    "powers": lambda x: [x.exp(), (x / 1e4).expm1() * 1e4, abs(x).sqrt(), (abs(x) + 1e-9).log()],
    "saturating": lambda x: [(30 * x).tanh(), x.sigmoid(), F.silu(x), F.softplus(9 * x)],
    "small logarithms": lambda x: [(abs(x) / 1e6).log1p() * 1e6, (abs(x) * 1e9).log1p()],
    "choices": lambda x: [x.where((x > 0) & ~(x > 1), 7), x.clamp(-1, 0.5), (x == x[0]) | (x < 0)],
    "rounding": lambda x: [(4 * x).floor(), (4 * x).round(), (x.round() / 2).round()],
    "sums": lambda x: [x.sum(0), x.mean((1, 2), keepdim=True), x.amin(2), x.max(), x.softmax(1)],
    "scans": lambda x: [x.cumsum(1), x.cummin(2).values, F.pad(x, (1, 0), value=2).diff(dim=2)],
    "orders": lambda x: [x.sort().values, x.flatten().sort().values, x.argsort(1)],
    "products": lambda x: [x @ x.mT, x.mT @ x[0], F.linear(x[..., :1], FILTERS.view(-1, 1))],
    "moves": lambda x: [torch.cat([x.flip(1), torch.ones_like(x)], dim=2).permute(2, 0, 1)],
    "places": lambda x: [x[0, 0][x[0].argsort(1)], x.scatter_add(2, (x < -99).long(), x)],
    "filters": lambda x: [
        F.conv2d(x[:1].expand(3, 2, -1, -1), FILTERS, FILTERS[:, 0, 0, 0], (2, 2), (1, 1))
    ],
    "constants first": lambda x: [
        FILTERS[0, 0, :1, :1].expand_as(x),
        FILTERS.sum().where(x > 0, x),
    ],
    "aliases": changed_through_a_view,
}


@pytest.fixture(params=_native.instruction_sets())
def _instruction_set(request):
    best = _native.instruction_set()
    _native.use_instruction_set(request.param)
    yield
    _native.use_instruction_set(best)


@pytest.mark.usefixtures("_instruction_set")
@pytest.mark.parametrize("name", FUNCTIONS)
@settings(max_examples=8)
@given(shape=st.tuples(st.integers(1, 3), st.integers(1, 19), st.integers(1, 70)))
def test_a_tape_gives_what_torch_gives(name, shape):
    recorded = Recorded(FUNCTIONS[name])
    for x in np.random.default_rng(0).normal(size=(2, *shape)):
        for ours, theirs in zip(recorded(x), recorded.in_torch(x), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=2e-5, strict=True)


def test_it_is_recorded_once_for_each_shape_and_setting():
    seen = []

    @Recorded
    def scaled(x, absent, *, factor):
        seen.append(absent)
        return [x * factor]

    calls = [([1], 2), ([3], 2), ([1], 5), ([1, 2], 2)]
    results = [scaled(x, None, factor=factor)[0].tolist() for x, factor in calls]
    assert (results, seen) == ([[2], [6], [5], [2, 4]], [None] * 3)


def test_threads_share_a_tape():
    recorded, rows = Recorded(FUNCTIONS["orders"]), np.random.default_rng(0).random((64, 2, 9, 99))
    with ThreadPoolExecutor(4) as pool:
        results = [each[0] for each in pool.map(recorded, rows)]
    assert np.array_equal(results, np.sort(rows.astype("f4")))


@pytest.mark.usefixtures("_instruction_set")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_numbers_that_are_not_finite_stay_in_their_memory(name):
    x = np.random.default_rng(0).choice([np.nan, np.inf, -np.inf, 1e38, 0], (2, 5, 37))
    recorded = Recorded(FUNCTIONS[name])
    assert [each.shape for each in recorded(x)] == [
        each.shape for each in recorded(np.ones_like(x))
    ]


@pytest.mark.parametrize(
    "function", [lambda x: x.sin(), lambda x: x**0.3, lambda x: x.sum((0, 2)), lambda x: x or x]
)
def test_what_a_tape_cannot_hold_is_refused(function):
    with pytest.raises(TypeError, match="a tape"):
        Recorded(function)(np.ones((2, 2, 2)))


@pytest.mark.parametrize(
    ("name", "operands", "sides"),
    [
        ("sin", [[0]], [1, 1, 1, 1]),
        ("exp", [[-1]], [1, 1, 1, 1]),
        ("exp", [[99]], [1, 1, 1, 1]),
        ("exp", [[2**30]], [1, 1, 1, 1]),
        ("exp", [[0]], [2, 1, 1, 1]),
        ("exp", [[]], [0, 1, 1, 1]),
        ("add", [[0]], [1, 1, 1, 1]),
        ("matmul", [[0], [0]], [2**24] * 4),
    ],
)
def test_a_bad_step_is_refused(name, operands, sides):
    with pytest.raises(ValueError, match="a tape"):
        _native.Tape(4).add(name, [np.array(each, np.int64) for each in operands], sides)


def test_too_little_memory_is_refused():
    with pytest.raises(ValueError, match="too small"):
        _native.Tape(4).play(np.zeros(4, np.float32))


@pytest.mark.parametrize(
    "make",
    [dark_photo, lambda: dark_photo()[:33, :40, 1], lambda: data.astronaut() // 3, data.coffee],
)
def test_a_photos_analysis_is_the_same_in_torch(make, monkeypatch):
    native = analyze(make(), model="photo").curves[0]
    monkeypatch.setattr(kernels, "FASTER_ON", set())
    for name, value in analyze(make(), model="photo").curves[0].items():
        slack = 1e-12 if name == "variances" else 3e-4
        assert native[name] == pytest.approx(value, rel=2e-3, abs=slack), name
