"""A model's weights without our kernels: in eager PyTorch, ONNX Runtime and OpenVINO."""

import itertools
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from lowlight_ext import Recipe
from lowlight_ext.engine import kernels
from lowlight_ext.methods import METHODS, Method
from lowlight_ext.methods.fluorescence import FluorescenceMethod, Layers
from lowlight_ext.methods.messages import Group, Needs, Window
from lowlight_ext.methods.photo import PhotoMethod
from lowlight_ext.networks import Network
from lowlight_ext.ops import functional
from lowlight_ext.pipeline.tiles import even_spans

Runner = Callable[[NDArray[Any]], NDArray[Any]]
AT_ITS_DEFAULT = "OpenVINO's default"


def plain(network: Network, device: str) -> Method[Any, Any, Any]:
    return METHODS[network.architecture](network.to(device), torch.device(device))


def _sampled(volumes: Tensor, at: Tensor, **_: Any) -> Tensor:
    """`grid_sample` of a volume, as two of its planes laid end to end. OpenVINO has only those."""
    (depth, height), (across, down, deep) = volumes.shape[2:4], at[:, 0].unbind(-1)
    row = ((down + 1) * height / 2).clamp(0.5, height - 0.5)
    place = ((deep + 1) * depth / 2 - 0.5).clamp(0, depth - 1)
    below = place.floor().clamp_max(depth - 2)
    lower, upper = (
        torch.grid_sampler(
            volumes.flatten(2, 3),
            torch.stack([across, (plane * height + row) * 2 / (depth * height) - 1], dim=-1),
            interpolation_mode=0,  # Bilinear, and beyond the border its values.
            padding_mode=1,
            align_corners=False,
        )
        for plane in (below, below + 1)
    )
    return (lower + (upper - lower) * (place - below)[:, None])[:, :, None]


class Whole(nn.Module):
    """From H×W×C uint8 pixels to the same, with the analysis already done."""

    def __init__(
        self, method: Method[Any, Any, Any], recipe: Recipe, example: NDArray[Any]
    ) -> None:
        super().__init__()
        self.method, self.network = method, method.network
        self.group = Group(recipe.ranges, recipe.noise[0], recipe.curves[0], recipe.options)
        if isinstance(method, FluorescenceMethod):
            noise = self.group.parameters.noise_model(self.group.noise)
            self.register_buffer("told", noise.told())
        if isinstance(method, PhotoMethod):
            # The others are spared the survey and the curves.
            pixels, (height, width) = example.transpose(2, 0, 1)[None], example.shape[:2]
            core = slice(0, height), slice(0, width)
            window = Window(pixels, core, None, (0, 0), (height, width), np.zeros(1, np.intp))
            with torch.no_grad():
                layers = method.infer(method.load(pixels, self.group), window, self.group)
                self.finish = method.finish(layers, self.group).on(method.device)
            self.register_buffer("told", self.group.parameters.noise.told())

    def forward(self, pixels: Tensor) -> Tensor:
        (black, white), (height, width) = self.group.ranges[0], pixels.shape[:2]
        x = (pixels[None].permute(0, 3, 1, 2).float() - black) / (white - black)
        core, unused = (slice(0, height), slice(0, width)), np.empty(0)
        window = Window(unused, core, None, (0, 0), (height, width), unused)
        references = patch.object(functional, "has_kernels", lambda _: False)
        with references, patch.object(kernels, "FASTER_ON", set()):
            if isinstance(self.method, PhotoMethod):
                # The others are spared the bound.
                planes = self.network.denoiser.planes(x, self.told, 1)
                with patch.object(F, "grid_sample", _sampled):
                    toned = self.finish._replace(source=x, planes=planes).result()
            elif self.method.colour:
                toned = self.method.apply_curve(
                    self.method.infer(x, window, self.group), self.group
                )
            else:
                # They are spared the search for hot pixels too.
                denoised = self.network(x, self.told)
                toned = self.method.apply_curve(Layers(x, denoised, denoised), self.group)
        return (toned[0].clamp(0, 1) * 255).round().permute(1, 2, 0).to(torch.uint8)


def eager(graph: nn.Module, device: str) -> Runner:
    graph.to(device)
    return torch.no_grad()(lambda pixels: graph(torch.from_numpy(pixels).to(device)).cpu().numpy())


def runners(graph: nn.Module, example: NDArray[Any], device: str) -> dict[str, Runner]:
    """Each is built for the shape of `example`, and has run once."""
    found = {"Eager": eager(graph.eval(), device)}
    if device == "cpu":
        import onnxruntime
        import openvino

        exported = torch.onnx.export(graph, (torch.from_numpy(example),), verbose=False)
        content = exported.model_proto.SerializeToString()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        session, core = onnxruntime.InferenceSession(content, options), openvino.Core()
        exact, usual = (
            core.compile_model(
                core.read_model(content),
                "CPU",
                {"INFERENCE_NUM_THREADS": torch.get_num_threads(), **hint},
            )
            for hint in ({"INFERENCE_PRECISION_HINT": "f32"}, {})
        )
        name = session.get_inputs()[0].name
        found["ONNX Runtime"] = lambda pixels: session.run(None, {name: pixels})[0]
        found["OpenVINO"] = lambda pixels: exact(pixels)[0]
        # It alone rounds by default: to bfloat16, where the processor has that.
        found[AT_ITS_DEFAULT] = lambda pixels: usual(pixels)[0]
    for run in found.values():
        run(example)
    return found


def windows(size: int, needs: Needs) -> list[slice]:
    """Return spans of one length that overlap by the halo, about as our own tiles do."""
    spans = even_spans(size, needs.tile_side, needs.alignment)
    halo = min(needs.halo, 64)  # SelfEnNet's is wider only on its coarse grid.
    length = min(spans[0].stop + halo * min(len(spans) - 1, 2), size)
    starts = (min(max(span.start - halo, 0), size - length) for span in spans)
    return [slice(start, start + length) for start in starts]


def tiled(run: Runner, planes: NDArray[np.uint8], needs: Needs) -> NDArray[np.uint8]:
    """Do the work for N×H×W×C pixels. Overlaps are overwritten, as only the time counts."""
    result = np.empty_like(planes)
    rows, columns = (windows(size, needs) for size in planes.shape[1:3])
    for index in itertools.product(range(len(planes)), rows, columns):
        result[index] = run(np.ascontiguousarray(planes[index]))
    return result
