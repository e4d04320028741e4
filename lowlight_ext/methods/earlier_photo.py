"""Runs `EarlierPhoto` in plain torch, for stored recipes and weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext import ops
from lowlight_ext.image.ranges import Range
from lowlight_ext.methods.colour import ColourMethod, as_rgb
from lowlight_ext.methods.messages import Analyser, Experiment, Group, Needs, Window
from lowlight_ext.methods.parameters import Parameters, bounded
from lowlight_ext.methods.photo.analysis import MeasuringAnalyser
from lowlight_ext.methods.photo.thumbnail import SURVEY_STRIDE, thumbnails_of
from lowlight_ext.networks import earlier_photo as earlier
from lowlight_ext.networks.base import crop
from lowlight_ext.networks.earlier_photo import CELL, CHANGES, EarlierPhoto
from lowlight_ext.options import Options

_VISIBLE_NOISE = (1.4 / 255, 2.2 / 255)


@dataclass(frozen=True)
class EarlierExposure(Parameters):
    gain: float = bounded(1, 1e6)
    scale: float = bounded(1, 1e6)
    red: float = bounded(0.01, 100)
    green: float = bounded(0.01, 100)
    blue: float = bounded(0.01, 100)
    grey: float = bounded(0, 1)
    saturation: float = bounded(0, 100, default=1.0)
    lift: float = bounded(0, 100, default=0.0)
    grain: float | None = bounded(0, 1e6, default=None)
    kept: float = bounded(0, 1, default=0.0)
    noise: float = bounded(0, 1e6, default=0.0)

    @property
    def exponents(self) -> tuple[float, float, float]:
        return self.red, self.green, self.blue

    def may_show_noise(self) -> bool:
        return self.gain != 1 or self.lift > 0 or (self.grain or 0) > _VISIBLE_NOISE[0]

    def denoises(self) -> bool:
        return self.may_show_noise() and self.kept < 1

    def surveys(self) -> bool:
        return self.grain is not None and self.may_show_noise()

    @classmethod
    def tones_in_words(cls, groups: Sequence[Self], options: Options) -> str | None:
        factors = {
            x for g in groups for x in (g.gain, g.scale, g.saturation, g.lift + 1, *g.exponents)
        }
        if options.strength <= 1 and factors == {1}:
            return None
        stops = ", ".join(f"{math.log2(each.gain):.1f}" for each in groups)
        local = "a per-pixel exponent"
        if options.shadows and any(each.lift for each in groups):
            local = f"a local lift of the shadows by {options.shadows:g}"
        strength = f"strength {options.strength:g}"
        return f"brightened non-linearly by {stops} stops of exposure and {local} at {strength}"


class _Analyser(MeasuringAnalyser):
    def __init__(self, experiment: Experiment, network: EarlierPhoto) -> None:
        super().__init__(experiment)
        self._network = network

    def decide(
        self, group: int, limits: Sequence[Range], seen: NDArray[Any]
    ) -> tuple[Sequence[Range], float, EarlierExposure]:
        network, found = self._network, self.measures(group, limits, seen)
        like, scale, grey = network.balance.weight, found.scale, found.grey
        noise, stated = self.told(group, limits, found)
        measured, deviation = (
            np.sqrt(x.at(found.median)[:, 0] * x.spectra.reshape(3, 4, 4)[:, 1:, 1:].mean((1, 2)))
            @ ([3**-0.5, 0, 0] if grey else [0, 0.5, 0.5])
            for x in (found.noise, noise)
        )
        beyond_rounding = max(measured**2 - (0.3 / 255) ** 2, 0) ** 0.5
        readings, total = like.new_zeros(1, 9), 0.0
        for colours, visible, weight in self.thumbnails(
            group, limits, scale, network.thumbnail_side
        ):
            relative = like.new_tensor([beyond_rounding / (colours[:, visible].mean() + 1e-9)])
            shown = torch.from_numpy(visible.ravel())
            readings += weight * network.read(like.new_tensor(colours[None]), relative, shown)
            total += weight
        curve = torch.cat([each.flatten() for each in network.curve(readings / (total or 1))])
        gain, red, green, blue, saturation, lift = curve.tolist()
        step, unwanted = min(found.step, 1 / 255), self.experiment.options.noise_of(0) == (0, 0)
        grain = max(deviation, 0.7 * step) if network.cells else None
        tones = gain, scale, red, green, blue, grey and len(seen) == 3, saturation, lift
        return limits, stated, EarlierExposure(*tones, grain, unwanted, max(deviation, 0.45 * step))


class Survey(NamedTuple):
    lifts: Tensor | None = None
    denoising: Tensor | None = None
    """N×1×cells×cells shares of the denoiser's work that are wanted."""
    empty: Tensor | None = None
    """N×3: which colours are 0 all over a plane."""


class Layers(NamedTuple):
    values: Tensor
    """Pixels, or else blocks, for which there are `outputs`."""
    window: Window
    survey: Survey
    outputs: Tensor | None = None
    rim: int = 0


class EarlierPhotoMethod(ColourMethod[EarlierPhoto, EarlierExposure, Layers]):
    name, is_earlier = EarlierPhoto.architecture, True
    parameters = EarlierExposure
    most_pixels = 2**25

    def needs(self, *, stacked: bool) -> Needs:
        return Needs(self.network.halo, self.network.alignment, survey_strides=(SURVEY_STRIDE,))

    def analyser(self, experiment: Experiment) -> Analyser:
        return _Analyser(experiment, self.network)

    def sample(
        self,
        mosaic: NDArray[Any],
        alpha: NDArray[Any] | None,
        stride: int,
        group: Group[EarlierExposure],
    ) -> Tensor:
        scale, side = group.parameters.scale, self.network.thumbnail_side
        return thumbnails_of(mosaic, alpha, group.ranges, scale, side).to(self.device)

    def survey(self, samples: list[Tensor], group: Group[EarlierExposure]) -> Survey:
        thumbnails, exposure = samples[0], group.parameters
        numbers = exposure.gain, exposure.exponents, exposure.saturation, exposure.lift
        curve = earlier.Curve(*(thumbnails.new_tensor([x] * len(thumbnails)) for x in numbers))
        lifts = self.network.lifts(thumbnails, curve) if exposure.lift else None
        levels = thumbnails.mean(dim=1, keepdim=True).clamp_min(2 / 255)
        scaled = None if lifts is None else lifts * group.options.shadows
        toned = earlier.apply_curve(levels.expand(-1, 3, -1, -1), curve, scaled)
        slopes = (toned.mean(dim=1, keepdim=True) / levels).clamp_min(1)
        noise = (exposure.grain or 0) * F.max_pool2d(slopes, 2 * CELL, CELL, CELL // 2)
        return Survey(lifts, earlier.ramp(noise, *_VISIBLE_NOISE), thumbnails.amax(dim=(2, 3)) == 0)

    def infer(self, values: Tensor, window: Window, group: Group[EarlierExposure]) -> Layers:
        network, exposure, found = self.network, group.parameters, window.survey or Survey()
        values = as_rgb(values * exposure.scale)
        if window.survey is None and exposure.surveys():
            found = self.survey([self.sample(window.pixels, window.alpha, 1, group)], group)
        # Without local tones, the denoiser's exponents are a part of the curve.
        wanted = group.options.denoise and exposure.denoises()
        if not (wanted or (not network.cells and exposure.may_show_noise())):
            return Layers(values, window, found)
        rim = network.alignment * (min(values.shape[2:]) > network.alignment)
        numbers = network.denoiser_gain(exposure.gain, exposure.noise), exposure.noise
        told = (values.new_full((len(values),), each) for each in numbers)
        blocks = network.to_blocks(F.pad(values, [rim] * 4, mode="reflect"), *told)
        outputs = network.network(blocks)
        if exposure.grey:
            samples = blocks[:, :CHANGES].unflatten(1, (3, 4))
            neutral = (samples == samples[:, :1]).all(dim=(1, 2))[:, None, None]
            for part in (outputs[:, :CHANGES], outputs[:, CHANGES:]):
                colours = part.unflatten(1, (3, -1))
                colours.copy_(colours.mean(dim=1, keepdim=True).where(neutral, colours))
        if found.empty is not None and found.denoising is not None:
            outputs[:, :CHANGES] *= ~found.empty.repeat_interleave(4, dim=1)[:, :, None, None]
            nodes, weights = found.denoising.shape[2], []
            for start, extent, count in zip(
                window.corner, window.plane_shape, outputs.shape[2:], strict=True
            ):
                centres = start - rim + 2 * torch.arange(count).to(outputs) + 1
                at = (centres * (nodes / extent) - 0.5).clamp(0, nodes - 1)
                weights.append((1 - (at[:, None] - torch.arange(nodes).to(at)).abs()).relu())
            outputs *= weights[0] @ found.denoising @ weights[1].T
        return Layers(blocks, window, found, outputs, rim)

    def apply_curve(self, layers: Layers, group: Group[EarlierExposure]) -> Tensor:
        network, exposure, options = self.network, group.parameters, group.options
        pixels, window, found, outputs, rim = layers
        share, ones = min(options.strength, 1), pixels.new_ones(len(pixels))
        gain = exposure.gain**share * 4 ** min(options.strength - share, 8)
        lifts = None if found.lifts is None else found.lifts * (share * options.shadows)
        grid = earlier.tone_nodes(gain * ones, exposure.saturation**share * ones, lifts)
        if found.empty is not None:
            least = found.empty.any(dim=1)[:, None, None, None].float()
            grid[:, grid.shape[1] // 2 :].clamp_(min=least)
        exponents = pixels.new_tensor(exposure.exponents)[:, None, None] ** share
        if outputs is not None:
            seen_gain = network.denoiser_gain(exposure.gain, exposure.noise)
            of_changes, of_exponents = map(float, network.weights_of_outputs(seen_gain * ones[0]))
            of_changes *= options.denoise * (1 - exposure.kept)
            of_exponents *= share * (options.denoise if network.cells else 1)
            exposed, own = (
                each[..., rim:, rim:]
                for each in earlier.from_blocks(pixels, outputs, of_changes, of_exponents)
            )
            pixels, exponents = (
                earlier.expose(exposed, 1 / seen_gain),
                exponents * crop(own, window.core),
            )
        (top, left), (rows, columns) = window.corner, window.core
        place = top + rows.start, left + columns.start, *window.plane_shape
        toned = ops.tone_grid(crop(pixels, window.core), grid, place) * exposure.scale ** (
            share - 1
        )
        return ops.power_map(toned.clamp(0, 1), exponents, eps=0)

    def as_seen(self, values: Tensor, group: Group[EarlierExposure]) -> Tensor:
        return values.clamp(0, 1 / group.parameters.scale)

    def unclipped(self, group: Group[EarlierExposure]) -> Range:
        lowest, highest = super().unclipped(group)
        return lowest, highest / group.parameters.scale
