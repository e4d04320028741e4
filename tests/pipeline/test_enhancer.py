"""`Enhancer` gives what `enhance` does, wherever torch can take a module."""

import numpy as np
import pytest
import torch
from scenes import MODELS, dark_photo, micrograph, psnr, well_lit

from lowlight_ext import Enhancer, enhance


def batch_for(model, height=61, width=83):
    """Two images that need different analyses."""
    if model == "fluorescence":
        planes = [micrograph((height, width), 60**seed, seed) / 4095 for seed in (1, 2)]
        return torch.tensor(np.array([planes, planes[::-1]])).float()
    photos = np.array([dark_photo(height, width), well_lit(height, width) // 3]) / 255
    return torch.tensor(photos).float().permute(0, 3, 1, 2)


def expected(images, model, **options):
    axes = "CYX" if model == "fluorescence" else "SYX"
    return np.array(
        [enhance(x, model=model, axes=axes, **options) for x in images.numpy(force=True)]
    )


@pytest.mark.parametrize("gradients", [False, True])
@pytest.mark.parametrize("model", MODELS)
def test_each_image_gets_what_enhance_gives_it(model, gradients):
    images = batch_for(model).requires_grad_(gradients)
    result = Enhancer(model)(images)
    assert psnr(result.detach(), expected(images, model), 1) > 80
    if gradients:
        result.square().sum().backward()
        assert images.grad.isfinite().all()
        assert images.grad.abs().mean() > 0.01


@pytest.mark.parametrize(
    "options",
    [
        {"strength": 0, "preserve_range": True},
        {"strength": 1.5, "denoise": 0.5},
        {"denoise": False, "shadows": 2},
        {"noise": 0.002, "in_range": (0, 1.2)},
        {"preserve_range": True},
    ],
)
@pytest.mark.parametrize("model", ["photo", "fluorescence"])
def test_options_mean_the_same(model, options):
    images = batch_for(model).requires_grad_()
    assert (
        psnr(Enhancer(model, **options)(images).detach(), expected(images, model, **options), 1)
        > 70
    )


@pytest.mark.parametrize("level", [0.0, 0.3, 1.0])
@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (2, 3, 7, 9), (1, 1, 40, 40)])
@pytest.mark.parametrize("model", MODELS)
def test_flat_and_tiny_images_have_finite_gradients(model, shape, level):
    images = torch.full(shape, level, requires_grad=True)
    result = Enhancer(model)(images)
    result.sum().backward()
    assert result.shape == shape
    assert images.grad.isfinite().all()
    assert psnr(result.detach(), Enhancer(model)(images.detach()).numpy(), 1) > 60


@pytest.mark.parametrize("model", MODELS)
def test_under_autocast_and_in_a_model_that_is_cast(model):
    images = batch_for(model).requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        assert psnr(Enhancer(model)(images).detach(), expected(images, model), 1) > 80
    result = Enhancer(model).bfloat16()(rounded := images.bfloat16())
    assert result.dtype == torch.bfloat16
    assert psnr(result.detach().float(), expected(rounded.float(), model), 1) > 50


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("model", MODELS)
def test_it_compiles_as_one_graph_and_exports_for_any_size(model):
    module, images, free = Enhancer(model), batch_for(model), torch.export.Dim.AUTO
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    assert psnr(compiled(images), expected(images, model), 1) > 80
    program = torch.export.export(module, (images,), dynamic_shapes=({2: free, 3: free},))
    other = batch_for(model, 96, 47)
    assert psnr(program.module()(other), expected(other, model), 1) > 80


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (torch.zeros(1, 3, 8, 8, dtype=torch.uint8), "floats from 0 to 1"),
        (np.zeros((1, 3, 8, 8)), "a tensor"),
        (torch.zeros(3, 8, 8), "N×3×H×W"),
        (torch.zeros(1, 8, 8, 3), "N×3×H×W"),
    ],
)
def test_other_input_is_refused(images, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Enhancer()(images)


@pytest.mark.parametrize("model", MODELS)
def test_with_gradients_a_gap_spoils_no_other_pixel(model):
    images = torch.rand(1, 3, 40, 48) / 8
    images[0, :, 20, 20] = torch.nan
    result = Enhancer(model)(images.requires_grad_())
    result.nansum().backward()
    assert torch.equal(result.isnan(), images.isnan())
    assert images.grad.isfinite().all()
