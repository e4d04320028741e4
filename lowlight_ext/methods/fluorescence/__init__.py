"""A denoiser for one channel that draws on other planes, then one monotone curve."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lowlight_ext import engine
from lowlight_ext.engine import transfer
from lowlight_ext.engine.pixels import Pixels
from lowlight_ext.image import ranges
from lowlight_ext.image.ranges import Range
from lowlight_ext.methods.base import Method, denoised_by
from lowlight_ext.methods.fluorescence import padding, passes
from lowlight_ext.methods.fluorescence.analysis import FluorescenceAnalyser
from lowlight_ext.methods.fluorescence.denoiser import Denoiser
from lowlight_ext.methods.fluorescence.dither import dither
from lowlight_ext.methods.fluorescence.frames import Sums, mean_of, summed
from lowlight_ext.methods.fluorescence.parameters import NOISE_LEFT, Channel
from lowlight_ext.methods.messages import (
    Analyser,
    BlockMean,
    Experiment,
    Group,
    Needs,
    Removal,
    Restored,
    Window,
)
from lowlight_ext.networks import Fluorescence
from lowlight_ext.networks.unet import UNet
from lowlight_ext.noise.bound import Bound
from lowlight_ext.numeric import sent

# Up to this many counts above the background, plain rounding could lose a twentieth of the light.
_FEW_COUNTS = 10
# On a ground with no noise at all, the few faint blobs that noise leaves would pass for spots.
GRAIN = 0.05
_BLOCK = 128  # Frames. A longer mean has less noise, and less in common with a scene that changes.
_HOST = torch.device("cpu")


class Layers(NamedTuple):
    noisy: Tensor
    denoised: Tensor
    shown: Tensor
    """The same with a little noise left in, for display."""
    corner: tuple[int, int] = (0, 0)
    plane_numbers: NDArray[np.intp] = np.zeros(1, np.intp)
    removal: Removal = Removal()


class FluorescenceMethod(Method[Fluorescence, Channel, Layers]):
    name = Fluorescence.architecture
    parameters = Channel
    most_cells = 4096

    def __init__(self, network: Fluorescence, device: torch.device) -> None:
        super().__init__(network, device)
        self._bound = engine.prepare(Bound(), device)

    def needs(self, *, stacked: bool) -> Needs:
        network = self.network
        alone = Needs(
            network.halo,
            network.alignment,
            tile_side=UNet.TILE,
            block_frames=_BLOCK * (not network.is_blind),
        )
        if stacked and network.neighbours:
            return replace(
                alone,
                halo=network.halo_in_stacks,
                tile_side=Needs.tile_side,
                stack_halo=network.neighbours,
            )
        return alone

    def analyser(self, experiment: Experiment) -> Analyser:
        return FluorescenceAnalyser(experiment)

    def restore(self, window: Window, group: Group[Channel]) -> Restored[Layers]:
        original, channel = window.tile(window.pixels), group.parameters
        missing, rim = ranges.gaps(original), None
        pixels, empty = _without_padding(window.pixels, group)
        if empty is not None:
            below = original < _padding_floor(group)
            rim = np.isnan(window.tile(pixels)) & (original != channel.no_data) & below
            missing = window.tile(empty) if missing is None else missing | window.tile(empty)
        values = self.load(_filled(pixels, channel), group)
        layers = self.infer(values, replace(window, pixels=pixels), group)
        if channel.shoulder and group.options.strength:
            denoised, noisy = map(transfer.comparable, (layers.denoised, layers.noisy))
            lowest, highest = self.unclipped(group)
            clipped = transfer.count(denoised < lowest, missing)
            # What the denoiser alone has raised above white was never there.
            compressed = transfer.count((denoised > highest) & (noisy > highest), missing)
        else:
            clipped, compressed = self.count_clipped(layers.denoised, missing, group), 0
        if rim is not None:
            as_read, kept = (
                self.load(original, group),
                sent(torch.from_numpy(rim.copy("C")), self.device),
            )
            denoised, shown = (as_read.where(kept, x) for x in (layers.denoised, layers.shown))
            layers = layers._replace(noisy=as_read, denoised=denoised, shown=shown)
        return Restored(original, layers, clipped, missing, compressed, layers.removal)

    def infer(self, values: Tensor, window: Window, group: Group[Channel]) -> Layers:
        channel, noisy, shown = group.parameters, window.tile(values), None
        if not group.options.denoise or not channel.denoises():
            denoised, removal = noisy, Removal()
        elif channel.background is None or channel.span is None:
            denoised, _, removal = Denoiser(self.network, None, None)(values, window)
        else:
            # The network sees the channel's own scale, whatever range was asked for.
            (black, white), span = group.ranges[0], channel.span
            scale, shift = span / (white - black), (channel.background - black) / (white - black)
            bound = self._bound if channel.is_bounded() else None
            gaps = ranges.gaps(window.pixels) if bound else None
            noise = channel.noise_model(group.noise)
            denoised, cleaned, removal = Denoiser(self.network, noise, bound, bool(channel.points))(
                (values - shift).div_(scale),
                window,
                (scale, shift),
                None if gaps is None else sent(torch.from_numpy(gaps), self.device),
            )
            if bound and window.means is None and group.options.strength:
                # Nearly always no pixel was faulty, which saves two passes.
                grainy = noisy if cleaned is None else cleaned.mul(scale).add_(shift)
                shown = denoised.lerp(grainy, GRAIN)
        rows, columns = (
            start + span.start for start, span in zip(window.corner, window.core, strict=True)
        )
        shown = denoised if shown is None else shown
        return Layers(noisy, denoised, shown, (rows, columns), window.plane_numbers, removal)

    def averaged(self, frames: NDArray[Any], group: Group[Channel], before: Sums | None) -> Sums:
        channel, pixels = group.parameters, _without_padding(frames[:, :, 0], group)[0]
        black, gaps = channel.background or 0, ranges.gaps(pixels)
        planes = _filled(pixels, channel).reshape(-1, 1, *pixels.shape[2:])
        values = transfer.normalised(planes, [(black, black + (channel.span or 1))], _HOST)
        missing = None if gaps is None else torch.from_numpy(gaps)
        return summed(values.view(pixels.shape), missing, channel.noise_model(group.noise), before)

    def mean_of(self, sums: Sums) -> BlockMean:
        return mean_of(sums)

    def unclipped(self, group: Group[Channel]) -> Range:
        channel = group.parameters
        if not (group.options.denoise and channel.is_bounded()):
            return super().unclipped(group)
        noise = group.noise * channel.noise_model(group.noise).coarseness
        return ranges.unclipped_limits(group.ranges[0], NOISE_LEFT * max(noise, channel.quantum))

    def apply_curve(self, layers: Layers, group: Group[Channel]) -> Tensor:
        if group.options.strength == 0:
            return denoised_by(group.options.denoise, layers.noisy, layers.denoised)
        return passes.toned(layers.noisy, layers.shown, _curve(group))

    def write(self, restored: Restored[Layers], group: Group[Channel], out: Pixels) -> None:
        if restored.layers is None or group.options.strength == 0:
            super().write(restored, group, out)
        else:
            passes.write(restored.layers.noisy, restored.layers.shown, _curve(group), out)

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


def _padding_floor(group: Group[Channel]) -> float:
    return (group.parameters.background or 0) - 5 * group.noise


def _without_padding(
    pixels: NDArray[Any], group: Group[Channel]
) -> tuple[NDArray[Any], NDArray[np.bool_] | None]:
    """Return pixels that have NaN for any padding and its rim, and where that padding is."""
    no_data = group.parameters.no_data
    if no_data is None or not (empty := pixels == no_data).any():
        return pixels, None
    mask = padding.with_rim(empty, pixels < _padding_floor(group))
    if no_data == 0:
        empty &= padding.beside(empty)  # A lone zero is a dead pixel.
    return ranges.unmasked(np.ma.array(pixels, mask=mask)), empty


def _filled(pixels: NDArray[Any], channel: Channel) -> NDArray[Any]:
    far = channel.background if channel.is_bounded() else None
    return ranges.fill_gaps(pixels, mirrored=channel.span is not None, far=far)


def _curve(group: Group[Channel]) -> passes.Curve:
    channel = group.parameters
    return passes.Curve.of(channel.exponent, channel.toe, channel.shoulder, group.options)
