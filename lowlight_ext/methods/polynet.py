"""PolyNet's method: one network brightens and denoises at once."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from lowlight_ext import ops
from lowlight_ext.methods.colour import ColourMethod, as_rgb
from lowlight_ext.methods.messages import Group, Needs, Window
from lowlight_ext.methods.parameters import Parameters
from lowlight_ext.networks.base import crop
from lowlight_ext.networks.polynet import GAIN_CELL, PolyNet


@dataclass(frozen=True)
class NoDenoiser(Parameters):
    def denoises(self) -> bool:
        return False


class Layers(NamedTuple):
    original: Tensor
    enhanced: Tensor


class PolyNetMethod(ColourMethod[PolyNet, Parameters, Layers]):
    name = PolyNet.architecture
    parameters = NoDenoiser

    def needs(self, *, stacked: bool) -> Needs:
        network = self.network
        return Needs(network.halo, network.alignment, tile_side=640, survey_strides=(GAIN_CELL,))

    def survey(self, samples: list[Tensor], group: Group[Parameters]) -> Tensor:
        return self.network.gain(samples[0], cell=1)

    def infer(self, values: Tensor, window: Window, group: Group[Parameters]) -> Layers:
        pixels = as_rgb(values)
        original = crop(pixels, window.core)
        if group.options.strength == 0:
            return Layers(original, original)
        return Layers(original, self.network(pixels, window.survey, window.core))

    def apply_curve(self, layers: Layers, group: Group[Parameters]) -> Tensor:
        strength = group.options.strength
        if strength <= 1:
            return layers.original.lerp(layers.enhanced, strength)
        return ops.power_map(layers.enhanced, 1 / strength, eps=0)
