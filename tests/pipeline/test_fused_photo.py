"""The photo method's native passes against its torch code."""

import numpy as np
import pytest
from scenes import largest_difference

from lowlight_ext import analyze, enhance
from lowlight_ext.engine import kernels


@pytest.mark.parametrize(("strength", "denoise"), [(1, 1), (0, 1), (0.5, 0), (2, 0.4)])
@pytest.mark.parametrize("size", [(37, 50), (3, 5)])
@pytest.mark.parametrize(("dtype", "white"), [("uint8", 255), ("uint16", 65535), ("float32", 1)])
def test_fused_passes_stay_within_one_level(monkeypatch, strength, denoise, size, dtype, white):
    image = (np.random.default_rng(0).random((2, *size, 3)) ** 8 / 3 * white).astype(dtype)
    recipe = analyze(image, strength=strength, denoise=denoise, channel_axis=-1)
    assert recipe.curves[0].gain > 2
    fused = enhance(image, recipe=recipe)
    monkeypatch.setattr(kernels, "FASTER_ON", set())
    assert largest_difference(fused, enhance(image, recipe=recipe)) <= white / 255
