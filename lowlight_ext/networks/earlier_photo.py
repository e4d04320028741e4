"""The `photo` networks of releases before the present model, for stored recipes and weights.

Nothing here may change a result. docs/formats.md says how such files are recognised.
"""

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lowlight_ext import ops
from lowlight_ext.networks.base import Network, check_option
from lowlight_ext.networks.layers import Conv, in_order, pad_to_multiple, shrink
from lowlight_ext.networks.unet import UNet
from lowlight_ext.ops.reference import HIGHLIGHT_SHARE, bin_levels, to_light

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
LARGEST_GAIN = 4096.0
_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.9, 0.99)
_WELL_LIT_LIGHT = 0.35
_LAMP = 0.7  # What is this bright in a dark photo is a light, and not a lit surface.
_HIGHLIGHT = 0.8
_BINS = 8
_REGION = 5  # In pixels of the thumbnail: what is dark over so much is in shadow.
_WIDTH = 64

# Which pixels of a flattened thumbnail count.
Visible = Tensor | slice
CELL = 4  # A cell of the grid, in pixels of the thumbnail.
DEPTH = 25
_KNOTS = 8  # Of a cell's curve, spread evenly over exposed levels. White's is never lifted.
_FEATURES = 32
_NEAR_BLACK = 4 / 255
# The least share of its contrast that a region keeps. Less lifts more, and looks flat.
_LEAST_CONTRAST = 0.3


class Curve(NamedTuple):
    """What is the same all over a photo, for each of N."""

    gain: Tensor
    exponents: Tensor
    """N×3: contrast and colour balance."""
    saturation: Tensor
    lift: Tensor
    """How much of the local tones it takes."""


class EarlierPhoto(Network):
    """With no `cells` there are no local tones, and only a photo with a gain is denoised.

    If `informed`, the denoiser is told the measured noise, and need not guess it from texture.
    """

    architecture, is_earlier = "photo", True
    alignment, halo = UNet.ALIGNMENT, UNet.HALO

    def __init__(self, cells: int = 0, informed: int = 0) -> None:
        super().__init__()
        if check_option("cells", cells, 0, 64) % 2:
            raise ValueError(f"cells must be even, not {cells}")
        self.informed = check_option("informed", informed, 0, 1)
        self.config = {"cells": cells, "informed": informed}
        self.cells, self.thumbnail_side = cells, CELL * (cells or 12)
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

    def curve(self, readings: Tensor) -> Curve:
        need, evident, *numbers = readings[:, :-3].unbind(1)
        if self.cells:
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
    # A block's pixels change unequally only as far as they differ, so no checkerboard appears.
    changes, own = (each.unflatten(1, (3, 4)) for each in (outputs[:, :CHANGES], samples))
    most = (own - own.mean(2, keepdim=True)).abs().sum((1, 2), keepdim=True) / 2
    common = changes.mean(2, keepdim=True)
    changes = (common + (changes - common).clamp(-most, most)).flatten(1, 2) * of_changes
    exponents = F.interpolate((outputs[:, CHANGES:] * of_exponents).exp(), scale_factor=2)
    return F.pixel_shuffle((samples + CENTRE) / SPREAD + changes, 2), exponents


def apply_curve(images: Tensor, curve: Curve, lifts: Tensor | None) -> Tensor:
    """Tone whole images, without the denoiser."""
    toned = ops.tone_grid(images, tone_nodes(curve.gain, curve.saturation, lifts))
    return ops.power_map(toned, curve.exponents[:, :, None, None])


class Meter(nn.Module):
    """Starts from the gain that gives a typical mean, and corrects it by how that looks."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(len(_QUANTILES) + 6, 24), nn.Tanh(), nn.Linear(24, 1))

    def forward(self, thumbnails: Tensor, visible: Visible) -> Tensor:
        """Return the log of the gain. Below 0, a photo needs none."""
        colours, centre = thumbnails.flatten(2)[..., visible], _centre(thumbnails)[visible]
        mean = colours.mean(dim=(1, 2)).clamp_min(1e-6)
        typical = _WELL_LIT_LIGHT / to_light(mean)
        trial = expose(colours[:, :, None], typical)[:, :, 0]
        grey = trial.mean(dim=1)
        level = grey.mean(dim=1)
        features = [
            *(4 * (_quantiles(grey, _QUANTILES).T - level)),
            8 * (level - 0.45),
            12 * (grey @ centre / centre.sum() - level),
            8 * (trial.amax(dim=1) - trial.amin(dim=1)).mean(dim=1),
            2 * highlights(thumbnails, visible) - 1,
            8 * mean - 2,
            mean.clamp_min(0.01).log() / 2 + 1,
        ]
        return typical.log() + self.layers(torch.stack(features, dim=1))[:, 0]


class Scene(nn.Module):
    """Tells a backlit or dim photo from one that is dark in places and meant to be."""

    def __init__(self) -> None:
        super().__init__()
        inputs = 4 * _BINS + len(_QUANTILES) + 3
        last = nn.Linear(_WIDTH, 5)
        self.layers = nn.Sequential(
            nn.Linear(inputs, _WIDTH), nn.SiLU(), nn.Linear(_WIDTH, _WIDTH), nn.SiLU(), last
        )

    def forward(
        self, thumbnails: Tensor, visible: Visible, log_gain: Tensor, noise: Tensor
    ) -> Tensor:
        """Take the `Meter`'s guess and the noise over the mean. Return five unbounded numbers.

        They stand for the need of light, a change of that guess, contrast, saturation and lift.
        """
        grey = thumbnails.mean(dim=1, keepdim=True)
        regions = F.avg_pool2d(grey, _REGION, 1, _REGION // 2, count_include_pad=False)
        maps = [grey, regions, detail(grey), chroma(thumbnails), thumbnails.amax(1, keepdim=True)]
        grey, regions, texture, colour, brightest = (m.flatten(2)[..., visible] for m in maps)
        # The root gives the shadows their share of the bins.
        bins, centre = soft_bins(grey.sqrt(), _BINS), _centre(thumbnails)[visible]
        shares = bins.mean(dim=2)
        features = [
            6 * shares - 0.75,
            6 * soft_bins(regions.sqrt(), _BINS).mean(dim=2) - 0.75,
            *(3 * (bins * each).mean(dim=2) / (shares + 0.05) - 0.5 for each in (texture, colour)),
            4 * _quantiles(brightest[:, 0], _QUANTILES).sqrt() - 2,
            8 * (grey.sqrt() @ (centre / centre.sum() - 1 / len(centre))),
            log_gain.clamp(-2, 8)[:, None] / 2 - 1,
            (noise.clamp_max(0.5) + 0.01).log()[:, None] + 3.5,
        ]
        return self.layers(torch.cat(features, dim=1))


def highlights(thumbnails: Tensor, visible: Visible) -> Tensor:
    """Return the level that a hundredth of each photo reaches in some colour."""
    return _quantiles(thumbnails.amax(dim=1).flatten(1)[:, visible], (0.99,))[:, 0]


def plainly_too_dark(thumbnails: Tensor, visible: Visible) -> Tensor:
    """Return from 0 to 1 whether a photo is nearly black, or a quarter black under a bright sky.

    `Scene` doubts both, as some well-lit photos look so by design.
    """
    grey = thumbnails.mean(dim=1).flatten(1)[:, visible]
    shadow, sky = (ramp(grey, *levels).mean(dim=1) for levels in ((0.16, 0.1), (0.45, 0.55)))
    # A trace of both is no reason to touch a photo.
    backlit = ramp(ramp(shadow, 0.2, 0.28) * ramp(sky, 0.25, 0.4), 0.1, 1)
    return backlit.maximum(ramp(grey.mean(dim=1), 0.13, 0.08))


def spare_highlights(gain: Tensor, thumbnails: Tensor, visible: Visible) -> Tensor:
    """A lit subject against a night sky would burn. Sparing it may cost up to half the stops."""
    brightness = thumbnails.amax(dim=1).flatten(1)[:, visible]
    surfaces = _quantiles(brightness.where(brightness < _LAMP, 0), (0.95,))[:, 0]
    sparing = gain_between(surfaces.clamp_min(1e-9), surfaces.new_tensor(_HIGHLIGHT))
    return gain.minimum(sparing.maximum(gain.sqrt()))


def _centre(thumbnails: Tensor) -> Tensor:
    """Weigh the pixels of a flattened thumbnail as a camera's meter does."""
    places = (torch.arange(thumbnails.shape[2]).to(thumbnails) + 0.5) / thumbnails.shape[2] - 0.5
    return (-12 * (places[:, None] ** 2 + places**2)).exp().flatten()


def _quantiles(values: Tensor, shares: tuple[float, ...]) -> Tensor:
    return in_order(values.detach())[:, [round(share * (values.shape[1] - 1)) for share in shares]]


class Lift(nn.Module):
    """Sees only a cell's surroundings, so that its result moves with a scene that pans."""

    def __init__(self) -> None:
        super().__init__()
        conv = functools.partial(Conv, slope=0.1)
        self.first = conv(_KNOTS + 5, _FEATURES)
        self.down = conv(_FEATURES, _FEATURES, downsample=True)
        self.up = conv(_FEATURES, _FEATURES, upsample=True)
        self.last = conv(_FEATURES, _KNOTS + 1, slope=1)

    def forward(self, thumbnails: Tensor, gain: Tensor, lift: Tensor) -> Tensor:
        """Return N×(2·DEPTH)×cells×cells: the log gain, then the saturation, that a node adds."""
        with torch.no_grad():
            exposed = expose(thumbnails, gain)
            grey = exposed.mean(dim=1, keepdim=True)
            maps = [4 * soft_bins(grey, _KNOTS), 2 * detail(grey), 2 * chroma(exposed), 3 * grey]
            cells = shrink(torch.cat(maps, dim=1), CELL)
        whole = torch.stack([gain.log() / 2, lift], dim=1)[:, :, None, None]
        near = self.first(torch.cat([cells, whole.expand(-1, -1, *cells.shape[2:])], dim=1) - 0.5)
        outputs = self.last(self.up(self.down(near), residual=near))
        knots, saturation, greying = outputs.split([_KNOTS - 1, 1, 1], dim=1)
        knots = F.softplus(knots) * lift[:, None, None, None]
        weights = soft_bins(
            expose(bin_levels(DEPTH).to(gain).expand(len(gain), 3, 1, -1), gain)[:, 0], _KNOTS
        )
        log_gain = torch.einsum("nkd,nkyx->ndyx", weights[:, :-1], knots)
        # The last few levels above black hold little colour but that of noise and JPEG.
        near_black = (-bin_levels(DEPTH).to(gain) / _NEAR_BLACK).exp()[:, None, None]
        saturation = 0.25 * saturation.tanh() - 0.5 * greying.sigmoid() * near_black
        return torch.cat([log_gain, saturation * log_gain.tanh()], dim=1)


def tone_nodes(gain: Tensor, saturation: Tensor, lifts: Tensor | None) -> Tensor:
    """Return the grid for `ops.tone_grid`, from N gains and saturations and what `Lift` adds."""
    gain, saturation = gain[:, None, None, None], saturation[:, None, None, None]
    if lifts is None:
        return torch.cat([gain, saturation], dim=1)
    log_gain, more = lifts.split(DEPTH, dim=1)
    # A gain multiplies the odds of the light. No bin may rise so far as to near the next one.
    light = to_light(bin_levels(DEPTH).to(lifts))[:, None, None]
    room = (1 - _LEAST_CONTRAST) * light.logit(eps=1e-6)
    held = (log_gain + room).flip(1).cummin(dim=1).values.flip(1) - room
    return torch.cat([gain * held.exp(), saturation + more], dim=1)


def colour_cast(exposed: Tensor) -> Tensor:
    """Return how much each channel stands out in ...×3×P colours, from -1 to 1.

    It saturates, so that a scene that really is of one colour keeps most of it.
    """
    levels = (exposed.mean(dim=-1) + 1e-3).log()
    return (5 * (levels - levels.mean(dim=-1, keepdim=True))).tanh()


class Balance(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(3, 3))

    def forward(self, cast: Tensor, gain: Tensor) -> Tensor:
        """Return an exponent for each channel, from N×3 casts and N×1 gains."""
        shift = (cast[:, None] * self.weight).sum(dim=2) * gain.log() / 16
        return (shift - shift.mean(dim=1, keepdim=True)).exp()


def expose(images: Tensor, gain: Tensor | float, saturation: Tensor | float = 1.0) -> Tensor:
    """Tone each N×3×H×W image by one node of a grid. A gain below 1 undoes its reciprocal."""
    node = images.new_empty(len(images), 2)
    node[:, 0], node[:, 1] = gain, saturation
    return ops.tone_grid(images, node[:, :, None, None])


def gain_between(pixels: Tensor, exposed: Tensor) -> Tensor:
    """Return the gain with which `expose` takes the first to the second."""
    light = to_light(pixels)
    shoulder = (to_light(exposed) - HIGHLIGHT_SHARE * light) / (1 - HIGHLIGHT_SHARE)
    return shoulder * (1 - light) / (light * (1 - shoulder))


def soft_bins(levels: Tensor, count: int) -> Tensor:
    """Share N×1×... levels from 0 to 1 between the two nearest of `count` bins, along axis 1."""
    centres = torch.arange(count, device=levels.device).view(-1, *[1] * (levels.ndim - 2))
    return (1 - (levels * (count - 1) - centres).abs()).clamp_min(0)


def detail(grey: Tensor) -> Tensor:
    """Return how much N×1×H×W levels differ from their neighbours, from 0 to 1.

    It tells a dark thing, which is worth lifting, from a black ground or a night sky.
    """
    logarithm = (grey + 0.01).log()
    down = logarithm.diff(dim=2, append=logarithm[:, :, -1:]).abs()
    across = logarithm.diff(dim=3, append=logarithm[:, :, :, -1:]).abs()
    return (2 * (down + across)).tanh()


def chroma(images: Tensor) -> Tensor:
    """Return how colourful N×3×H×W pixels are, from 0 to 1."""
    brightest = images.amax(dim=1, keepdim=True)
    return (brightest - images.amin(dim=1, keepdim=True)) / (brightest + 0.02)


def ramp(values: Tensor, none: float, full: float) -> Tensor:
    """Rise from 0 at `none` to 1 at `full`."""
    return ((values - none) / (full - none)).clamp(0, 1)
