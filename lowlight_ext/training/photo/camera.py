"""What a batch of cameras and phones make of N×3×H×W scenes."""

import torch
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext.networks.light import light_slope, to_light, to_pixels
from lowlight_ext.noise import spectrum
from lowlight_ext.training import optics
from lowlight_ext.training.chance import Chance

_BAYER = torch.tensor([[[1.0, 0], [0, 0]], [[0, 1], [1, 0]], [[0, 0], [0, 1]]], device="cpu")
_YCC = torch.tensor([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]])


def tint(chance: Chance, weakest: float) -> Tensor:
    """Return factors for red, green and blue light. Without them a network learns to fade tints."""
    factors = weakest ** chance.uniform(0, 1, 3, 1, 1)
    return factors / factors.amax(1, keepdim=True)


def recorded(chance: Chance, clean: Tensor, deviation: Tensor) -> tuple[Tensor, Tensor]:
    """Return photos with about that `deviation` at their mean, and the same without noise."""
    light, level = to_light(clean), clean.mean((1, 2, 3), keepdim=True).clamp_min(0.004)
    read = chance.uniform() ** 3
    spread = ((1 - read) * light / to_light(level) + read).sqrt() * light_slope(level)
    noisy = to_pixels((light + _developed(chance, spread * deviation)).clamp(0, 1))
    for those, own in chance.some(0.1):  # Film, scanners and video links.
        noise = own.normal(*clean.shape[1:]) + 2 * own.uniform() ** 4 * own.normal(
            1, *light.shape[2:]
        )
        noisy[those] = clean[those] + deviation[those] * _unit(noise)
    both = torch.cat([noisy, clean], dim=1)
    for those, own in chance.some(0.45):
        both[those, :3] = clean[those] + _reduced(own, noisy[those] - clean[those], clean[those])
    for those, own in chance.some(0.4):
        grey = both[those].unflatten(1, (2, 3)).mean(2)
        detail = (grey - optics.blurred(grey, own.uniform(0.6, 1.6))) * own.uniform(0.2, 1.3)
        both[those] += detail.repeat_interleave(3, dim=1)
    for those, own in chance.some(0.12):
        places = (optics.places_in(clean) + own.uniform(4, 8, 2, 1, 1)) / own.log_uniform(1.2, 3)
        both[those] = optics.sampled(both[those], places)
    noisy, clean = both.clamp(0, 1).chunk(2, dim=1)
    return noisy, clean


def _unit(noise: Tensor) -> Tensor:
    return noise / noise.std((1, 2, 3), keepdim=True).clamp_min(1e-12)


def _developed(chance: Chance, deviation: Tensor) -> Tensor:
    """Return a sensor's noise after demosaicing, white balance and the colour matrix."""
    noise = chance.normal(*deviation.shape[1:])
    for those, own in chance.some(0.75):
        noise[those] = _unit(_demosaiced(own, noise[those]))
    for those, own in chance.some(0.45):  # Most raw developers leave nothing at the finest scale.
        noise[those] = _unit(optics.blurred(noise[those], own.uniform(0.45, 1)))
    noise *= deviation * chance.uniform(1, 1.7, 3, 1, 1) ** noise.new_tensor([1, 0, 1]).view(
        3, 1, 1
    )
    grey = noise.mean(1, keepdim=True)
    return 0.7 * (grey + (noise - grey) * chance.uniform(0.5, 1.8))


def _demosaiced(chance: Chance, noise: Tensor) -> Tensor:
    """Keep one colour of each pixel and interpolate the rest, more or less guided by green."""
    pattern = _BAYER.to(noise).roll([int(each) for each in chance.rng.integers(2, size=2)], (1, 2))
    measured = pattern.repeat(1, noise.shape[2] // 2, noise.shape[3] // 2)

    def spread(values: Tensor) -> Tensor:
        for axis in (-2, -1):
            values = values + (values.roll(1, axis) + values.roll(-1, axis)) / 2
        return values

    def filled(values: Tensor) -> Tensor:
        return (spread(values * measured) / spread(measured)).lerp(values, measured)

    plain, others = filled(noise), (noise * measured).sum(1, keepdim=True) * (1 - measured[1])
    luma = plain[:, 1:2] + chance.uniform(0, 0.6) * others
    return plain.lerp(luma + filled(noise - luma), chance.uniform(0.3, 1))


def _reduced(chance: Chance, noise: Tensor, clean: Tensor) -> Tensor:
    """A camera's own noise reduction leaves blotches, specks, and the noise along edges."""
    grey, size = noise.mean(1, keepdim=True), noise.std((1, 2, 3), keepdim=True) + 1e-9
    colour = noise - grey
    blotches = (
        optics.blurred(colour, width := chance.log_uniform(0.5, 4)) * width ** chance.uniform()
    )
    colour = blotches.lerp(colour, chance.uniform(0, 0.6) ** 3)
    fine = grey - optics.blurred(grey, chance.log_uniform(0.5, 1.6))
    cut = fine.std((1, 2, 3), keepdim=True) * chance.log_uniform(0.5, 5)
    scene = clean.mean(1, keepdim=True)
    edges = optics.blurred((scene - optics.blurred(scene, 1.5)).abs(), 1.0).relu() / size
    amount = chance.uniform(0.1, 1) / (1 + (edges * chance.log_uniform(0.05, 1)) ** 2)
    return grey - amount * cut * (fine / (cut + 1e-12)).tanh() + colour


def saved(chance: Chance, photos: Tensor, as_jpeg: float) -> Tensor:
    """Round most to 8 bits, and compress about the share `as_jpeg`."""
    photos = photos.clone()
    for those, own in chance.some(as_jpeg):
        photos[those] = _compressed(own, (255 * photos[those]).round()) / 255
    return ((255 * photos).round() / 255).where(chance.holds(0.92), photos).clamp(0, 1)


def _compressed(chance: Chance, levels: Tensor) -> Tensor:
    """JPEG at a quality of about 60 to 100. Its blocks may start anywhere."""
    shift = [int(each) for each in chance.rng.integers(16, size=2) * (chance.rng.random() < 0.3)]
    matrix, side = _YCC.to(levels), spectrum.SIDE
    planes = torch.einsum("pc,ncyx->npyx", matrix, levels.roll(shift, (2, 3))).round()
    # An editor's best quality only rounds. That faint noise of colour makes no noise of texture.
    lossy = chance.holds(0.8)
    coarseness = (lossy * 0.03 * 27 ** chance.uniform() ** 1.5)[..., None, None]
    frequency = chance.steps(side)[:, None] + chance.steps(side)

    def quantised(values: Tensor, table: Tensor, share: Tensor) -> Tensor:
        steps, blocks = (table * share).round().clamp_min(1), values.unfold(2, side, side)
        cosines = spectrum.transformed(blocks.unfold(3, side, side))
        return (
            spectrum.restored((cosines / steps).round() * steps).transpose(3, 4).reshape_as(values)
        )

    luma = quantised(planes[:, :1], (12 + 1.6 * frequency**1.7).clamp_max(105), coarseness)
    table = (17 + 3.5 * frequency**2).clamp_max(99)
    cell = [(2, 2), (2, 2), (1, 2), (2, 1)][chance.rng.integers(4)]
    halved = quantised(F.avg_pool2d(planes[:, 1:], cell), table, coarseness)
    chroma = F.interpolate(halved, scale_factor=cell, mode="bilinear")
    chroma = chroma.where(lossy & chance.holds(0.7), quantised(planes[:, 1:], table, coarseness))
    colours = torch.einsum("cp,npyx->ncyx", matrix.inverse(), torch.cat([luma, chroma], 1).round())
    return colours.roll([-each for each in shift], (2, 3))
