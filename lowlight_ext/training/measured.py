"""A piece of a micrograph on the scale on which the network sees it, with its noise."""

import os
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lowlight_ext.image.ranges import fill_gaps
from lowlight_ext.methods import load_method
from lowlight_ext.noise.model import NoiseModel
from lowlight_ext.pipeline.api import analyze, enhance
from lowlight_ext.pipeline.recipe import Recipe
from lowlight_ext.training.micrographs import AXES


class Measured(NamedTuple):
    """T×Z×H×W values whose background is near 0 and whose white is near 1."""

    values: Tensor
    valid: Tensor
    noise: NoiseModel
    recipe: Recipe
    """It only denoises, and takes values on this scale."""

    @property
    def typical_noise(self) -> float:
        return float(self.noise.variance(self.values.mean()).sqrt())

    def denoised(
        self, values: Tensor, weights: str | os.PathLike[str], device: torch.device
    ) -> Tensor:
        """Run the whole pipeline on `values` that are like its own, without measuring again."""
        options = replace(self.recipe.options, model=os.fspath(weights))
        digest = load_method(weights, device).network.digest
        recipe = replace(self.recipe, options=options, model_hash=digest)
        result = enhance(values.numpy(), recipe=recipe, axes=AXES, device=str(device))
        return torch.from_numpy(result)


def measured(pixels: NDArray[Any]) -> Measured | None:
    """Take T×Z×H×W pixels. Return None if they are of one value, or mostly not data."""
    recipe = analyze(
        pixels,
        model="fluorescence",
        axes=AXES,
        strength=0,
        preserve_range=True,
        dtype=np.float32,
        device="cpu",
    )
    channel: Any = recipe.curves[0]
    valid = np.isfinite(pixels) & (pixels != channel.no_data)
    if not channel.denoises() or valid.mean() < 0.5 or not valid.any(axis=(2, 3)).all():
        return None
    values = np.where(
        valid, (pixels.astype(np.float64) - channel.background) / channel.span, np.nan
    )
    planes = values.astype(np.float32).reshape(-1, 1, *pixels.shape[2:])
    values = fill_gaps(planes, mirrored=True).reshape(pixels.shape)
    noise = channel.noise_model(recipe.noise[0])
    scaled = replace(
        channel, background=0.0, span=1.0, gain=noise.gain, quantum=noise.quantum, no_data=None
    )
    recipe = replace(recipe, ranges=((0.0, 1.0),), noise=(noise.deviation,), curves=(scaled,))
    return Measured(torch.from_numpy(values), torch.from_numpy(valid), noise, recipe)
