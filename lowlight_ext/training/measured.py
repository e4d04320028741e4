"""A piece of a micrograph on the scale on which the network sees it, with its noise."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lowlight_ext.image.ranges import fill_gaps
from lowlight_ext.noise.model import NoiseModel
from lowlight_ext.pipeline.api import analyze


class Measured(NamedTuple):
    """D×H×W values whose background is near 0 and whose white is near 1."""

    values: Tensor
    valid: Tensor
    noise: NoiseModel

    @property
    def typical_noise(self) -> float:
        return float(self.noise.variance(self.values.mean()).sqrt())


def measured(pixels: NDArray[Any]) -> Measured | None:
    """Return None for a piece that is of one value, or mostly not data."""
    recipe = analyze(pixels, model="fluorescence", channel_axis=None, device="cpu")
    channel: Any = recipe.curves[0]
    valid = np.isfinite(pixels) & (pixels != channel.no_data)
    if not channel.denoises() or valid.mean() < 0.5 or not valid.any(axis=(1, 2)).all():
        return None
    values = np.where(
        valid, (pixels.astype(np.float64) - channel.background) / channel.span, np.nan
    )
    values = fill_gaps(values.astype(np.float32)[:, None], mirrored=True)[:, 0]
    noise = channel.noise_model(recipe.noise[0])
    return Measured(torch.from_numpy(values), torch.from_numpy(valid), noise)
