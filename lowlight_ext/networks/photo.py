"""The networks of the `photo` model: one curve for a photo, local tones, and a denoiser."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext import ops
from lowlight_ext.networks.balance import Balance, colour_cast
from lowlight_ext.networks.base import Network, check_option
from lowlight_ext.networks.exposure import expose, ramp
from lowlight_ext.networks.layers import pad_to_multiple
from lowlight_ext.networks.lift import CELL, Lift, tone_nodes
from lowlight_ext.networks.meter import (
    LARGEST_GAIN,
    Meter,
    Scene,
    Visible,
    highlights,
    plainly_too_dark,
    spare_highlights,
)
from lowlight_ext.networks.unet import UNet
from lowlight_ext.ops.functional import without_pattern

CELLS = 12  # Along a side of the grid, for new weights.
# The denoiser's outputs for a 2×2 block: a change of each sample, and a log exponent per colour.
CHANGES, EXPONENTS = 12, 3
SPREAD, CENTRE = 4.0, 1.5  # Bring exposed pixels to about unit variance and zero mean.
# A photo is left as it is below the first of these chances that it is too dark, and is toned in
# full above the second. The ramp between them keeps similar photos from getting unlike results.
_UNSURE = (0.32, 0.58)
# Further ramps, of the noise over the mean, the log of the meter's gain, and the highlights.
_NOISY, _VERY_DARK, _LIGHTS = (0.012, 0.025), (2.5, 3.3), (0.28, 0.42)
# The denoiser sees a photo exposed, but no further than to this noise. More would be bent by the
# shoulder, and would partly stay.
_MOST_NOISE = 16 / 255


class Curve(NamedTuple):
    """What is the same all over a photo, for each of N."""

    gain: Tensor
    exponents: Tensor
    """N×3: contrast and colour balance."""
    saturation: Tensor
    lift: Tensor
    """How much of the local tones it takes."""


class Photo(Network):
    """With no `cells` there are no local tones, and only a photo with a gain is denoised.

    If `informed`, the denoiser is told the measured noise, and need not guess it from texture.
    """

    architecture = "photo"
    alignment, halo = UNet.ALIGNMENT, UNet.HALO

    def __init__(self, cells: int = 0, informed: int = 0) -> None:
        super().__init__()
        if check_option("cells", cells, 0, 64) % 2:
            raise ValueError(f"cells must be even, not {cells}")
        self.informed = check_option("informed", informed, 0, 1)
        self.config = {"cells": cells, "informed": informed}
        self.cells, self.thumbnail_side = cells, CELL * (cells or CELLS)
        self.network = UNet(CHANGES + 2, CHANGES + EXPONENTS, equivariant=False)
        self.meter = Meter()
        self.balance = Balance()
        if cells:
            self.scene = Scene()
            self.lift = Lift()

    def read(self, thumbnails: Tensor, noise: Tensor, visible: Visible = slice(None)) -> Tensor:
        """Return what `curve` needs to know of photos with so much `noise` over their mean.

        Readings can be averaged. A row starts with the logit of the chance of being too dark.
        """
        log_gain = self.meter(thumbnails, visible)
        need, *shape = thumbnails.new_zeros(4, len(thumbnails))
        if self.cells:
            guess = log_gain.detach()
            need, more, contrast, saturation, lift = self.scene(thumbnails, visible, guess, noise).T
            # What is very dark and noisy too gets an exposure alone: a lift would show the noise.
            # With lights in it, it is a night scene, which an exposure alone would turn to day.
            unlit = 1 - ramp(highlights(thumbnails, visible), *_LIGHTS)
            plain = ramp(noise, *_NOISY) * ramp(guess, *_VERY_DARK) * unlit
            log_gain = F.softplus(guess + more, beta=2).lerp(log_gain, plain)
            shape = [
                (1 - plain) * part for part in (contrast.tanh(), saturation.tanh(), lift.sigmoid())
            ]
        gain = log_gain.clamp(0, math.log(LARGEST_GAIN)).exp()
        gain = spare_highlights(gain, thumbnails, visible)
        with torch.no_grad():
            cast = colour_cast(expose(thumbnails, gain).flatten(2)[..., visible])
            if self.cells:  # With more light, the camera's white balance has done its work.
                cast = cast * plain[:, None]
        evident = plainly_too_dark(thumbnails, visible)
        return torch.stack([need, evident, gain.log(), *shape, *cast.T], dim=1)

    def curve(self, readings: Tensor, *, decided: bool = True) -> Curve:
        """Unless `decided`, each photo is toned as if it were too dark, as training needs."""
        need, evident, *numbers = readings[:, :-3].unbind(1)
        if self.cells and decided:
            share = ramp(need.sigmoid(), *_UNSURE).maximum(evident)
            numbers = [share * each for each in numbers]
        log_gain, contrast, saturation, lift = numbers
        balance = self.balance(readings[:, -3:], log_gain.exp()[:, None])
        # Within a quarter of 1: an exponent far below it turns black to grey.
        exponents = balance * (1 + contrast / 4)[:, None]
        return Curve(log_gain.exp(), exponents, 1 + saturation / 4, 2 * lift)

    def lifts(self, thumbnails: Tensor, curve: Curve) -> Tensor | None:
        return self.lift(thumbnails, curve.gain, curve.lift) if self.cells else None

    def denoiser_gain(self, gain: float, noise: float) -> float:
        """Return by how much the denoiser's input is exposed, in a photo that is to get `gain`."""
        return max(min(gain, (_MOST_NOISE / (noise + 1e-9)) ** 2), 1) if self.informed else gain

    def weights_of_outputs(self, gain: Tensor) -> tuple[Tensor, Tensor]:
        """Return the factors of the denoiser's changes, and of its log exponents.

        The exponents undo the cast that noise and coarse steps leave in a very dark photo.
        """
        by_darkness = (1 - 1 / gain) / 4
        return torch.full_like(gain, 1 / 4) if self.cells else by_darkness, by_darkness

    def forward(self, images: Tensor, gain: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return denoised images and their exponents. The denoiser sees them exposed by N gains."""
        blocks = self.to_blocks(images, gain, noise)
        weights = (each[:, None, None, None] for each in self.weights_of_outputs(gain))
        exposed, exponents = from_blocks(blocks, self.network(blocks).to(blocks), *weights)
        height, width = images.shape[2:]
        return exposed[..., :height, :width], exponents[..., :height, :width]

    def to_blocks(self, images: Tensor, gain: Tensor, noise: Tensor) -> Tensor:
        """Return the denoiser's input: exposed 2×2 blocks, and the two of `conditioning`."""
        exposed = pad_to_multiple(expose(images, gain), self.alignment)
        blocks = F.pixel_unshuffle(exposed * SPREAD - CENTRE, 2)
        told = self.conditioning(gain, noise)[:, :, None, None].expand(-1, -1, *blocks.shape[2:])
        return torch.cat([blocks, told], dim=1).contiguous(memory_format=torch.channels_last)

    def conditioning(self, gain: Tensor, noise: Tensor) -> Tensor:
        """Return N×2 numbers near 0: the gain, and the exposed noise or else the gain again."""
        exposed_noise = (255 * noise * gain.sqrt() + 0.5).log() / 1.5 - 1
        second = exposed_noise if self.informed else 2 * gain.rsqrt() - 0.5
        return torch.stack([gain.log() / 2 - 1.5, second], dim=1)


def from_blocks(
    blocks: Tensor, outputs: Tensor, of_changes: Tensor | float, of_exponents: Tensor | float
) -> tuple[Tensor, Tensor]:
    """Return exposed, denoised pixels and their exponents, for these weights of the outputs."""
    samples = blocks[:, :CHANGES]
    changes = without_pattern(outputs[:, :CHANGES], samples) * of_changes
    exponents = F.interpolate((outputs[:, CHANGES:] * of_exponents).exp(), scale_factor=2)
    return F.pixel_shuffle((samples + CENTRE) / SPREAD + changes, 2), exponents


def apply_curve(images: Tensor, curve: Curve, lifts: Tensor | None) -> Tensor:
    """Tone whole images, without the denoiser."""
    toned = ops.tone_grid(images, tone_nodes(curve.gain, curve.saturation, lifts))
    return ops.power_map(toned, curve.exponents[:, :, None, None])
