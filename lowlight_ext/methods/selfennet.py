"""SelfEnNet's method: an exponent for each pixel, applied to the denoised image."""

from typing import NamedTuple

from torch import Tensor

from lowlight_ext import ops
from lowlight_ext.methods.base import denoised_by
from lowlight_ext.methods.colour import ColourMethod, as_rgb
from lowlight_ext.methods.messages import Group, Needs, Window
from lowlight_ext.methods.parameters import Parameters
from lowlight_ext.networks.base import crop, widen
from lowlight_ext.networks.selfennet import Gates, SelfEnNet


class Layers(NamedTuple):
    noisy: Tensor
    denoised: Tensor
    exponent: Tensor


class SelfEnNetMethod(ColourMethod[SelfEnNet, Parameters, Layers]):
    name = SelfEnNet.architecture

    def needs(self, *, stacked: bool) -> Needs:
        grid = self.network.grid
        return Needs(self.network.halo, grid, tile_side=640, survey_strides=(grid, 1))

    def survey(self, samples: list[Tensor], group: Group[Parameters]) -> Gates:
        (cells, pixels), network = samples, self.network
        gates: Gates = {}
        network.exponent_on_grid(cells, gates)
        if group.options.denoise:
            network.denoise(pixels, network.exponent_map(pixels, gates), gates)
        return gates

    def infer(self, values: Tensor, window: Window, group: Group[Parameters]) -> Layers:
        pixels, core, network = as_rgb(values), window.core, self.network
        exponent = network.exponent_map(pixels, window.survey)
        noisy = denoised = crop(pixels, core)
        if group.options.denoise:
            near, inner = widen(core, network.denoiser_halo, pixels.shape)
            denoised = network.denoise(crop(pixels, near), crop(exponent, near), window.survey)
            denoised = crop(denoised, inner)
        return Layers(noisy, denoised, crop(exponent, core))

    def apply_curve(self, layers: Layers, group: Group[Parameters]) -> Tensor:
        strength, exponent = group.options.strength, layers.exponent
        pixels = denoised_by(group.options.denoise, layers.noisy, layers.denoised)
        if strength == 0:
            return pixels
        if strength < 1:
            exponent = exponent**strength
        elif strength > 1:
            exponent = exponent * exponent.clamp_max(1) ** (strength - 1)
        return ops.power_map(pixels, exponent)
