"""A method from outside the package, and how far the shipped ones reach."""

from dataclasses import dataclass

import dask.array as da
import numpy as np
import pytest
import tifffile
import torch
from scenes import MODELS, PURE_DENOISER, micrograph
from scipy.ndimage import uniform_filter

from lowlight_ext import Recipe, analyze, enhance, enhance_file, read_record
from lowlight_ext.formats.views import OnDemand
from lowlight_ext.image.axes import Layout
from lowlight_ext.methods import METHODS, Method
from lowlight_ext.methods.messages import Finding, Needs
from lowlight_ext.methods.parameters import Parameters, bounded
from lowlight_ext.networks import Network, load_network
from lowlight_ext.networks.store import serialise
from lowlight_ext.pipeline import loop
from lowlight_ext.pipeline.plan import Plan


class Box(Network):
    architecture = "box"

    def __init__(self):
        super().__init__()
        self.config = {}
        self.weight = torch.nn.Parameter(torch.full((1, 5, 3, 3), 1 / 45))

    def forward(self, planes):
        padded = torch.nn.functional.pad(planes, [1] * 4, mode="reflect")
        return torch.nn.functional.conv2d(padded.double(), self.weight.double()).float()


@dataclass(frozen=True)
class Lift(Parameters):
    factor: float = bounded(1, 9)


class Largest:
    value = 0.0

    def add(self, cell):
        self.value = max(self.value, float(cell.pixels.max()))

    def findings(self, asked):
        return [Finding(asked or [(0.0, self.value)], 0.0, Lift(2), 0.0)]


class BoxMethod(Method):
    """The mean over five planes and 3×3 pixels."""

    name, parameters = "box", Lift

    def needs(self, *, stacked):
        return Needs(halo=1, stack_halo=2 * stacked)

    def analyser(self, experiment):
        return Largest()

    def infer(self, values, window, group):
        alone = window.around is None
        planes = values.expand(-1, 5, -1, -1) if alone else values[window.around, 0]
        return self.network(planes)[..., *window.core]

    def apply_curve(self, layers, group):
        return layers * group.parameters.factor**group.options.strength


@pytest.fixture
def box(tmp_path):
    (tmp_path / "box").write_bytes(serialise(Box(), {}))
    return {"model": tmp_path / "box", "tile_size": 24, "dtype": "float32", **PURE_DENOISER}


@pytest.mark.parametrize(("axes", "used"), [("TZYX", 1), ("ZTYX", 0), ("TQYX", 0), ("QQYX", 1)])
def test_a_method_from_outside_runs_on_arrays_dask_and_files(box, tmp_path, axes, used):
    stack = micrograph((11, 13, 40, 50))
    result = enhance(stack, stack_axis=used, **box)
    sizes = [5 if axis == used else 1 for axis in (0, 1)] + [3, 3]
    np.testing.assert_allclose(result, uniform_filter(stack / 1, sizes, mode="mirror"), atol=1e-3)
    lazy = enhance(da.from_array(stack, chunks=(2, 3, 17, 50)), stack_axis=used, **box)
    assert np.array_equal(lazy.compute(), result)
    tifffile.imwrite(tmp_path / "a.tif", stack, photometric="minisblack")
    enhance_file(tmp_path / "a.tif", tmp_path / "b.tif", axes=axes, **box)
    assert np.array_equal(tifffile.imread(tmp_path / "b.tif"), result)
    recipe = Recipe.from_record(read_record(tmp_path / "b.tif"))
    along = {"Z": "Z", "T": "time", "Q": "the stack"}[axes[used]]
    assert recipe.curves == (Lift(2),)
    assert f"2 planes on either side along {along}," in recipe.methods()


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_short_stacks_are_mirrored(box, depth):
    stack = micrograph((depth, 20, 30))
    expected = uniform_filter(stack / 1, (5, 3, 3), mode="mirror")
    np.testing.assert_allclose(enhance(stack, channel_axis=None, **box), expected, atol=1e-3)


@pytest.mark.parametrize("kept_bytes", [0, 2**28])
def test_each_plane_is_read_once_for_each_tile_of_it(box, monkeypatch, kept_bytes):
    monkeypatch.setattr(loop, "_KEPT_BYTES", kept_bytes)
    stack, reads = micrograph((23, 48, 48)), np.zeros((23, 48, 48), int)

    def read(index):
        reads[index] += 1
        return stack[index]

    source, result = OnDemand(stack.shape, stack.dtype, read), np.empty(stack.shape, "float32")
    plan = Plan.of(analyze(stack, **box), (source, Layout.of(stack.shape, None)), tile_size=24)
    loop.run(plan, source, result)
    assert len(plan.grid[0]) > 3
    assert (reads[:, :23, :23] == 1).all()
    assert np.array_equal(result, enhance(stack, **box))


def farthest_influence(function, channels, alignment):
    """Return how far outside an aligned tile the pixels lie on which its gradient depends."""
    start, side = 32 * alignment, 8 * alignment
    image = torch.rand(1, channels, 2 * alignment, 2 * start + side, dtype=torch.float64)
    result = function(image.mul_(0.1).requires_grad_())[..., start : start + side]
    (gradient,) = torch.autograd.grad((result * torch.rand_like(result)).sum(), image)
    columns = gradient.abs().sum((0, 1, 2)).nonzero()
    return int(max(start - columns.min(), columns.max() + 1 - start - side))


@pytest.mark.parametrize("model", MODELS)
def test_halos_are_sufficient_and_minimal(model):
    shipped = load_network(model)
    # Fresh weights, as a trained ReLU can be closed to everything.
    network = type(shipped)(**shipped.config).double()
    for parameter in network.parameters():
        parameter.data += 0.01 * torch.randn_like(parameter)
    needs = METHODS[model](network, torch.device("cpu")).needs(stacked=False)
    gain = torch.full((1, 1, 1, 1), 9.0, dtype=torch.float64)
    gates = {
        (n, i): torch.ones(1, 32, 1, 1) for n in ("guess", "feedback", "denoise") for i in range(4)
    }
    function = {
        "photo": lambda x: network.denoiser(x, x.new_ones(1, 3, 6)),
        "fluorescence": lambda x: network(x, x.new_ones(1, 6)),
        "selfennet": lambda x: network.denoise(x, network.exponent_map(x, gates), gates),
        "polynet": lambda x: network(x, gain),
    }[model]
    reach = farthest_influence(function, 1 if model == "fluorescence" else 3, needs.alignment)
    assert needs.halo - needs.alignment < reach <= needs.halo
