"""A blind denoiser for one channel, followed by one monotone curve."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from lowlight_ext import ops
from lowlight_ext.methods.base import Method, denoised_by
from lowlight_ext.methods.fluorescence.analysis import Curve, FluorescenceAnalyser
from lowlight_ext.methods.messages import Analyser, Experiment, Group, Needs, Restored, Window
from lowlight_ext.networks.fluorescence import Fluorescence, median_of_neighbours

_OUTLIER = 4  # Times white, and times the pixel's neighbours.


class Layers(NamedTuple):
    noisy: Tensor
    denoised: Tensor


class FluorescenceMethod(Method[Fluorescence, Curve, Layers]):
    name = Fluorescence.architecture
    parameters = Curve

    def needs(self, *, stacked: bool) -> Needs:
        return Needs(self.network.halo, self.network.alignment)

    def analyser(self, experiment: Experiment) -> Analyser:
        return FluorescenceAnalyser(experiment, lambda x: self.network(x.to(self.device)))

    def restore(self, window: Window, group: Group[Curve]) -> Restored[Layers]:
        restored = super().restore(window, group)
        if restored.layers is None:
            return restored
        clipped = self.count_clipped(restored.layers.denoised, restored.missing, group)
        return replace(restored, clipped=clipped)

    def infer(self, values: Tensor, window: Window, group: Group[Curve]) -> Layers:
        noisy = window.tile(values)
        if not group.options.denoise:
            return Layers(noisy, noisy)
        lowest, highest = values.aminmax()
        if max(-lowest, highest) <= _OUTLIER:
            return Layers(noisy, window.tile(self.network(values)))
        # The network would smear a little of a hot or dead pixel, which is much, over its
        # surroundings. So those go round it.
        median = median_of_neighbours(values)
        outliers = values.abs() > _OUTLIER * median.abs().clamp_min(1)
        denoised = self.network(torch.where(outliers, median, values))
        return Layers(noisy, window.tile(torch.where(outliers, values, denoised)))

    def apply_curve(self, layers: Layers, group: Group[Curve]) -> Tensor:
        strength, pixels = group.options.strength, denoised_by(group.options.denoise, *layers)
        if strength == 0:
            return pixels
        # The toe keeps the slope at black finite, and with it what is left of the noise.
        exponent, toe = group.parameters.exponent**strength, group.parameters.toe
        ends = pixels.new_tensor([[[[0, 1]]]])
        black, white = ops.power_map(ends, exponent, eps=toe).flatten()
        return ops.power_map(pixels, exponent, eps=toe).sub_(black).div_(white - black)
