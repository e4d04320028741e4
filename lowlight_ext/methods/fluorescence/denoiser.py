"""Runs the network on a window, keeps from it what it would smear, and bounds what it removes."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from lowlight_ext.methods.fluorescence import frames, passes
from lowlight_ext.methods.fluorescence.defects import REACH, without_defects
from lowlight_ext.methods.fluorescence.passes import Units
from lowlight_ext.methods.messages import Removal, Window
from lowlight_ext.networks.base import Region, crop, widen
from lowlight_ext.networks.fluorescence import MEAN_CELL, Fluorescence, Mean, Stack
from lowlight_ext.networks.layers import pad_to_multiple, shrink
from lowlight_ext.networks.merge import CELL
from lowlight_ext.noise.bound import Bound, Limits
from lowlight_ext.noise.model import NoiseModel, between_planes
from lowlight_ext.numeric import Value, most, sent

KNEE = 1.5  # Times white. The network sees only the logarithm of what is brighter.
_NO_KNEE = 1e30  # Beyond any value.
_BATCH_PIXELS = 300_000  # A larger batch falls out of the cache.
# Where white is at most so many deviations of its own noise, neighbours are trusted in full.
_DIM, _MOST_CAUTION = 5, 0.15


def most_light(noise: NoiseModel) -> Value:
    """Unlimited, a slight error on something bright would spill into the dark round it."""
    return most(noise.deviation / 2, noise.quantum)


@dataclass(frozen=True)
class Denoiser:
    """For values whose background is near 0 and whose white is near 1.

    Recipes of format 1 have no `noise`: hot pixels stay, and nothing is compressed. Those of format
    2 have no `bound`, and replace hot pixels even in a crowd.
    """

    network: Fluorescence
    noise: NoiseModel | None
    bound: Bound | None
    keeps_points: bool = False
    """Whether what looks like a hot pixel is real."""

    def __call__(
        self, values: Tensor, window: Window, units: Units = (1, 0), gaps: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None, Removal]:
        """Return the window's tile without its noise, and without its faulty pixels, if it has any.

        The first is scaled and shifted by `units`. `gaps` were filled in.
        """
        network, noise = self.network, self.noise
        given, values = values, self._cleaned(values)
        # The network runs on no more than it reaches, and in a stack its weights look further.
        near, core = widen(window.core, network.halo, values.shape, network.alignment)
        own, mean = replace(window, core=near).tile(values), None
        if window.means is not None:
            mean = frames.for_frames(window.means.within(near, MEAN_CELL), own)
            frames.forget_rim(mean.unrest, core, own.shape[2:], network.halo)
            mean = mean._replace(values=self._tamed(self._cleaned(mean.values)))
        tamed = self._tamed(values)
        denoised = self._in_batches(tamed, window, near, mean, gaps)
        if tamed is not values:
            denoised = passes.untamed(own, denoised, KNEE if noise else _NO_KNEE)
        if not noise:
            return crop(denoised, core), None, Removal()
        removal = Removal()
        if self.bound is not None:
            denoised, report = self.bound(own, denoised, Limits.of(noise))
            removal = Removal.of(report, core, None if gaps is None else window.tile(gaps))
        cleaned = None if values is given else crop(own, core)
        return passes.with_light_of(own, denoised, core, most_light(noise), units), cleaned, removal

    def _cleaned(self, values: Tensor) -> Tensor:
        if not self.noise or self.keeps_points:
            return values
        cleaned = without_defects(planes := values[:, 0], self.noise, REACH if self.bound else 0)
        return values if cleaned is planes else cleaned[:, None]

    def _tamed(self, values: Tensor) -> Tensor:
        knee = KNEE if self.noise else _NO_KNEE
        if not values.is_cpu:  # To ask whether that is needed would be to wait.
            return passes.tamed(values, knee)
        lowest, highest = values.aminmax()
        is_wild = max(-float(lowest), float(highest)) > min(knee, passes.OUTLIER)
        return passes.tamed(values, knee) if is_wild else values

    def _in_batches(
        self, values: Tensor, window: Window, part: Region, mean: Mean | None, gaps: Tensor | None
    ) -> Tensor:
        network, noise = self.network, self.noise
        told = sent((noise or NoiseModel(0)).told(), values.device)
        if window.around is None or noise is None:
            planes = replace(window, core=part).tile(values)
            return network(planes, told.expand(len(planes), -1), None, mean)
        variance = self._between_planes(noise, told)
        planes = pad_to_multiple(values, network.alignment)
        present = None
        if gaps is not None:
            present = 1 - shrink(pad_to_multiple(gaps.float(), network.alignment), CELL)
        aligned, inner = widen(part, 0, planes.shape, network.alignment)
        batch, results = max(_BATCH_PIXELS // math.prod(planes.shape[2:]), 1), []
        for start in range(0, len(window.around), batch):
            these = np.s_[start : start + batch]
            around = torch.from_numpy(window.around[these])
            used = np.s_[int(around.min()) : int(around.max()) + 1]
            own_told, own_variance = (each.expand(len(around), -1) for each in (told, variance))
            stack = Stack(
                around - used.start,
                own_variance,
                None if present is None else present[used],
                self.bound is not None,
            )
            own_mean = mean and Mean(*(each[these] for each in mean))
            results.append(crop(network(planes[used], own_told, stack, own_mean, aligned), inner))
        return results[0] if len(results) == 1 else torch.cat(results)

    def _between_planes(self, noise: NoiseModel, told: Tensor) -> Tensor:
        """With plenty of light a neighbour has little to give, and a slight shift is an error."""
        caution = min(max(_DIM * noise.deviation_at(1), _MOST_CAUTION), 1)
        if self.bound:
            return between_planes(told) * caution
        return told.new_tensor([[noise.deviation**2 + noise.quantum**2 / 4, caution * noise.gain]])
