"""Gets a better estimate out of the starting weights than they give in one pass."""

import os
import statistics
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext.pipeline.api import enhance
from lowlight_ext.training.adapting.noise_model import NoiseModel, grain_size
from lowlight_ext.training.adapting.risk import risk

VIEWS = 8
_PLANES_FOR_GRAIN = 8
# Of the variance. Detail that a wide grain loses counts as noise, which flatters it.
_CLEAR_WIN = 0.08


class Teacher:
    def __init__(self, weights: str | os.PathLike[str], device: torch.device) -> None:
        self._weights, self._device = weights, str(device)

    def best_grain(self, pieces: Sequence[Tensor]) -> int:
        """Return how far apart pixels should lie. Slightly correlated noise is best left so."""
        planes = [each[len(each) // 2] for each in pieces[:: len(pieces) // _PLANES_FOR_GRAIN + 1]]
        sizes = list(map(grain_size, planes))
        if (widest := statistics.median_low(sizes)) == 1:
            return 1
        plane = planes[sizes.index(widest)][None]
        clean = self.estimate(plane, widest, views=2)
        model = NoiseModel.measured(plane, clean, torch.ones_like(plane, dtype=torch.bool))
        if not model.explains(plane - clean, clean, widest):
            return 1
        probes = model.probes(np.random.default_rng(0), plane)

        def error(grain: int) -> float:
            return float(risk(partial(self.each, grain=grain), plane[None], probes[None])[0].mean())

        saving = (error(1) - error(widest)) / float(model.variance(clean).mean())
        return widest if saving > _CLEAR_WIN else 1

    def estimate(self, planes: Tensor, grain: int, views: int = VIEWS) -> Tensor:
        """Average over mirrored, turned and shifted views of D×H×W planes, whose errors differ."""
        total = torch.zeros_like(planes)
        for view in range(views):
            flips = [axis for axis in range(3) if (view % 3 == 1, view & 1, view & 2)[axis]]
            top, left = (
                grain * (view % 2 + view // 4 * 2),
                grain * (view // 2 % 2 + view % 3 // 2 * 2),
            )
            seen = (planes.mT if view & 4 else planes).flip(flips)
            seen = self.one_pass(F.pad(seen, (left, 0, top, 0), mode="reflect"), grain)
            seen = seen[:, top:, left:].flip(flips)
            total += seen.mT if view & 4 else seen
        return total / views

    def each(self, stacks: Tensor, grain: int) -> Tensor:
        return torch.stack([self.one_pass(planes, grain) for planes in stacks])

    def one_pass(self, planes: Tensor, grain: int = 1) -> Tensor:
        """Denoise each set of pixels that lie a grain apart, whose noise is independent."""
        height, width = planes.shape[1:]
        padded = F.pad(planes, (0, -width % grain, 0, -height % grain), mode="reflect")
        denoised = enhance(
            F.pixel_unshuffle(padded[:, None], grain).numpy(),
            model=self._weights,
            channel_axis=None,
            stack_axis=0,
            strength=0,
            preserve_range=True,
            device=self._device,
        )
        return F.pixel_shuffle(torch.from_numpy(denoised), grain)[:, 0, :height, :width]
