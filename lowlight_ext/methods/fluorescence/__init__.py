"""A denoiser for one channel that draws on neighbouring planes, then one monotone curve."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lowlight_ext.engine.pixels import Pixels
from lowlight_ext.image import ranges
from lowlight_ext.methods import transfer
from lowlight_ext.methods.base import Method, denoised_by
from lowlight_ext.methods.fluorescence import padding, passes
from lowlight_ext.methods.fluorescence.analysis import FluorescenceAnalyser
from lowlight_ext.methods.fluorescence.defects import Noise
from lowlight_ext.methods.fluorescence.denoiser import denoise
from lowlight_ext.methods.fluorescence.dither import dither
from lowlight_ext.methods.fluorescence.parameters import Channel
from lowlight_ext.methods.messages import Analyser, Experiment, Group, Needs, Restored, Window
from lowlight_ext.networks import Fluorescence

# Up to this many counts above the background, plain rounding could lose a twentieth of the light.
_FEW_COUNTS = 10


class Layers(NamedTuple):
    noisy: Tensor
    denoised: Tensor
    corner: tuple[int, int] = (0, 0)
    plane_numbers: NDArray[np.intp] = np.zeros(1, np.intp)


class FluorescenceMethod(Method[Fluorescence, Channel, Layers]):
    name = Fluorescence.architecture
    parameters = Channel
    most_cells = 4096

    def needs(self, *, stacked: bool) -> Needs:
        network = self.network
        if stacked and network.neighbours:
            return Needs(network.halo_in_stacks, network.alignment, network.neighbours)
        return Needs(network.halo, network.alignment)

    def analyser(self, experiment: Experiment) -> Analyser:
        return FluorescenceAnalyser(experiment)

    def restore(self, window: Window, group: Group[Channel]) -> Restored[Layers]:
        original, pixels, channel = window.tile(window.pixels), window.pixels, group.parameters
        missing, rim = ranges.gaps(original), None
        if channel.no_data is not None and (empty := pixels == channel.no_data).any():
            floor = (channel.background or 0) - 5 * group.noise
            pixels = ranges.unmasked(
                np.ma.array(pixels, mask=padding.with_rim(empty, pixels < floor))
            )
            if channel.no_data == 0:
                empty &= padding.beside(empty)  # A lone zero is a dead pixel.
            rim = np.isnan(window.tile(pixels)) & (original != channel.no_data) & (original < floor)
            missing = window.tile(empty) if missing is None else missing | window.tile(empty)
        filled = ranges.fill_gaps(pixels, mirrored=channel.span is not None)
        layers = self.infer(self.load(filled, group), window, group)
        clipped = self.count_clipped(layers.denoised, missing, group)
        compressed = 0
        if channel.shoulder and group.options.strength:
            compressed = transfer.count_outside(
                layers.denoised, (-np.inf, self.unclipped(group)[1]), missing
            )
        if rim is not None:
            as_read, kept = self.load(original, group), torch.from_numpy(rim).to(self.device)
            layers = layers._replace(noisy=as_read, denoised=as_read.where(kept, layers.denoised))
        return Restored(original, layers, clipped - compressed, missing, compressed)

    def infer(self, values: Tensor, window: Window, group: Group[Channel]) -> Layers:
        channel, noisy = group.parameters, window.tile(values)
        if not group.options.denoise or channel.constant:
            denoised = noisy
        elif channel.background is None or channel.span is None:
            denoised = denoise(self.network, values, window, None)
        else:
            # The network sees the channel's own scale, whatever range was asked for.
            (black, white), span = group.ranges[0], channel.span
            scale, shift = span / (white - black), (channel.background - black) / (white - black)
            noise = Noise(group.noise / span, channel.gain / span, channel.quantum / span)
            own_scale = (values - shift).div_(scale)
            denoised = denoise(self.network, own_scale, window, noise, (scale, shift))
        rows, columns = (
            start + span.start for start, span in zip(window.corner, window.core, strict=True)
        )
        return Layers(noisy, denoised, (rows, columns), window.plane_numbers)

    def apply_curve(self, layers: Layers, group: Group[Channel]) -> Tensor:
        if group.options.strength == 0:
            return denoised_by(group.options.denoise, layers.noisy, layers.denoised)
        return passes.toned(layers.noisy, layers.denoised, _curve(group))

    def write(self, restored: Restored[Layers], group: Group[Channel], out: Pixels) -> None:
        if restored.layers is None or group.options.strength == 0:
            super().write(restored, group, out)
        else:
            passes.write(restored.layers.noisy, restored.layers.denoised, _curve(group), out)

    def in_units(
        self, restored: Restored[Layers], group: Group[Channel], dtype: np.dtype[Any]
    ) -> Tensor | NDArray[Any]:
        values, background = super().in_units(restored, group, dtype), group.parameters.background
        counted = background is not None and (group.noise or group.parameters.quantum)
        if (
            counted
            and group.noise < _FEW_COUNTS / 2
            and group.options.keeps_tones
            and dtype.kind != "f"
        ):
            assert restored.layers is not None
            offsets = dither(values, restored.layers.plane_numbers, restored.layers.corner)
            values += offsets * (values < (background or 0) + _FEW_COUNTS)
        return values


def _curve(group: Group[Channel]) -> passes.Curve:
    channel, strength, amount = group.parameters, group.options.strength, group.options.denoise
    return passes.Curve(
        amount,
        channel.exponent_at(strength),
        # The toe keeps the slope at black finite, and with it what is left of the noise.
        channel.toe_at(amount),
        channel.shoulder,
        # Beyond white the curve ignores further strength, which would flatten and so darken it.
        channel.exponent_at(min(strength, 1)),
        min(4 * strength, 1),
    )
