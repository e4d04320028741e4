"""A batch of cameras and photomultipliers, with their faults, and what files do to their noise."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext.noise import spectrum
from lowlight_ext.training import optics
from lowlight_ext.training.chance import Chance

_MOST_HOT = 25


@dataclass(frozen=True)
class Recording:
    frames: Tensor
    """N×D×H×W."""
    clean: Tensor
    """What a faultless mean of very many would be."""
    defects: Tensor
    """Hot and dead pixels, which are not yet in the frames."""


@dataclass(frozen=True)
class Detector:
    """Its numbers are in photons."""

    read_noise: Tensor
    pulse_spread: Tensor
    """A photomultiplier's pulses vary in height."""

    @classmethod
    def drawn(cls, chance: Chance, photons: Tensor) -> Self:
        read_noise = chance.log_uniform(0.05, 6) * (photons / 3).clamp_max(1) * chance.holds(0.88)
        # Some noise is nearly the same at every level.
        read_noise += photons.sqrt() * chance.log_uniform(0.3, 2) * chance.holds(0.08)
        return cls(read_noise, chance.uniform(0.1, 0.8) * chance.holds(0.4))

    def variance(self, light: Tensor) -> Tensor:
        return light * (1 + self.pulse_spread**2) + self.read_noise**2

    def record(self, chance: Chance, light: Tensor, exposures: Tensor) -> Recording:
        """Return each plane of `light` as the mean of its number of `exposures`."""
        counts = chance.poisson(light * exposures)
        spread = (self.pulse_spread**2 / counts.clamp_min(1)).log1p().sqrt()
        counts *= (spread * chance.normal(*light.shape[1:]) - spread**2 / 2).exp()
        read = self.read_noise * exposures.rsqrt() * chance.normal(*light.shape[1:])
        noise = counts / exposures - light + read
        deviation = self.variance(light.mean((1, 2, 3), keepdim=True)).sqrt() + 1e-3
        for those, own in chance.some(0.17):
            noise[those] += deviation[those] * _fixed_pattern(own, light[those])
        for those, own in chance.some(0.42):
            noise[those] = _correlated(own, noise[those])
        for those, own in chance.some(0.12):
            noise[those] += deviation[those] * _stripes(own, light.shape, exposures[those])
        defects = torch.zeros_like(light[:, :1])
        for those, own in chance.some(0.08):
            defects[those] = deviation[those] * _hot_pixels(own, light.shape[3])

        local = self.variance(light).sqrt() + 1e-3
        frames, clean = _clipped(chance, light + noise, light.clone(), local, exposures == 1)
        for those, own in chance.some(0.07):
            both = _resampled(own, torch.cat([frames[those], clean[those]], dim=1))
            frames[those], clean[those] = both.chunk(2, dim=1)
            defects[those] *= 0
        for those, own in chance.some(0.35):
            # Steps wider than the noise would bias the mean, which no denoiser could undo.
            step = (own.uniform(0.1, 1.5) * deviation[those]).minimum(2.5 * _least(local[those]))
            rounded = (frames[those] / step).round() * step
            frames[those] = rounded.where(exposures[those] == 1, frames[those])
        return Recording(frames, clean, defects)


def compressed(chance: Chance, planes: Tensor, deviation: Tensor) -> Tensor:
    """Round the cosines of 8×8 blocks as JPEG does: the finer, the more coarsely."""
    side, cosines = spectrum.SIDE, spectrum.COSINES.to(planes)
    shift = [int(each) for each in chance.rng.integers(side, size=2) * (chance.rng.random() < 0.3)]
    blocks = planes.roll(shift, (2, 3)).unfold(2, side, side).unfold(3, side, side)
    rising = 1 + (chance.steps(side)[:, None] + chance.steps(side)) ** 1.5 / 7
    steps = (deviation * chance.log_uniform(0.1, 1.2))[..., None, None] * rising
    blocks = cosines.T @ ((spectrum.transformed(blocks) / steps).round() * steps) @ cosines
    return blocks.transpose(3, 4).reshape(planes.shape).roll([-each for each in shift], (2, 3))


def _least(planes: Tensor) -> Tensor:
    return planes.amin((1, 2, 3), keepdim=True)


def _correlated(chance: Chance, noise: Tensor) -> Tensor:
    """Spread noise as crosstalk, a slow amplifier, demosaicing, smoothing or sharpening does."""
    down, across = optics.frequencies(noise)
    spread = chance.uniform(0.03, 0.55).where(chance.holds(0.93), -chance.uniform(0.03, 0.15))
    kinds = chance.rng.random(chance.count)
    for those, own in chance.those(kinds < 0.14):
        # A colour sensor measures every second or every fourth pixel, and interpolates the rest.
        odd = ((optics.places_in(noise) + own.holds(0.5, 2, 1, 1)) % 2).sum(1, keepdim=True)
        measured = (odd == own.holds(0.5)).float()
        noise[those] *= measured / measured.mean((2, 3), keepdim=True).sqrt()
        spread[those] = own.uniform(0.3, 0.55)
    response = (1 + 2 * spread * down.cos()) * (1 + 2 * spread * across.cos())
    for those, own in chance.those(kinds > 0.72):
        along, lag = across.where(own.holds(0.75), down), own.uniform(0.08, 0.65)
        boxed, trailing = 1 + 2 * spread[those] * along.cos(), (1 + lag**2 - 2 * lag * along.cos())
        response[those] = boxed.where(own.holds(0.4), trailing.rsqrt())
    for those, own in chance.those((kinds > 0.14) & (kinds < 0.26)):
        response[those] = optics.gaussian(own.log_uniform(0.4, 1.4) ** 2 * (down**2 + across**2))
    power = response.square() / response.square().mean((2, 3), keepdim=True)
    white = chance.log_uniform(0.01, 0.3) * chance.holds(0.25)
    return optics.filtered(noise, (power * (1 - white) + white).sqrt())


def _fixed_pattern(chance: Chance, light: Tensor) -> Tensor:
    """Each pixel of a CMOS sensor has an offset and a gain of its own, the same in all frames."""
    plane = 1, *light.shape[2:]
    offsets = chance.normal(*plane) * (chance.uniform(0, 0.6) * chance.normal(*plane)).exp()
    gains = chance.normal(*plane) / light.mean((1, 2, 3), keepdim=True).clamp_min(1e-3)
    return chance.log_uniform(0.08, 0.8) * offsets + chance.uniform() ** 3 / 3 * gains * light


def _stripes(chance: Chance, shape: torch.Size, exposures: Tensor) -> Tensor:
    _, depth, side, _ = shape
    changing = chance.normal(depth, side, 1) * exposures.rsqrt()
    lines = changing.where(chance.holds(0.5), chance.normal(1, side, 1))
    lines = (lines**3 / 3).where(chance.holds(0.25), lines) * chance.log_uniform(0.08, 1.1)
    return lines.where(chance.holds(0.5), lines.mT)


def _hot_pixels(chance: Chance, side: int) -> Tensor:
    """In one frame alone, a weak one cannot be told from a small spot."""
    hot = chance.uniform(0, side**2, 1, side, side) < chance.log_uniform(1, _MOST_HOT)
    signs = 2 * chance.holds(0.8, 1, side, side) - 1
    return hot * signs * chance.log_uniform(6, 20, 1, side, side)


def _clipped(
    chance: Chance, frames: Tensor, clean: Tensor, deviation: Tensor, single: Tensor
) -> tuple[Tensor, Tensor]:
    """Saturate some, and in others cut off the lower part of the noise."""
    for sign in (-1, 1):
        for those, own in chance.some(0.1):
            light, noisy, local = sign * clean[those], sign * frames[those], deviation[those]
            near = _least(light) + own.uniform(-1, 0.7) * _least(local)
            limit = near if sign > 0 else _least(light) * own.uniform(0.5, 1) - _least(local)
            # The mean of normal noise whose negative values become 0, to within a fiftieth.
            mean = limit + local * F.softplus((light - limit) / local, beta=1.7)
            averaged = mean + (noisy - light) * (1.7 * (light - limit) / local).sigmoid()
            frames[those] = sign * noisy.maximum(limit).where(single[those], averaged)
            clean[those] = sign * mean
    return frames, clean


def _resampled(chance: Chance, planes: Tensor) -> Tensor:
    """Enlarge or register the recorded frames, which spreads their noise."""
    rng, side = chance.rng, planes.shape[3]
    whole = chance.uniform(2, 4.6).floor()
    zoom = whole.where(chance.holds(0.5), chance.log_uniform(1, 4).where(chance.holds(0.7), 1.0))
    angle = chance.uniform(-0.5, 0.5) * chance.holds(0.25)
    columns, rows = ((optics.places_in(planes) - side / 2) / zoom).split(1, dim=1)
    turned = [
        columns * angle.cos() - rows * angle.sin(),
        columns * angle.sin() + rows * angle.cos(),
    ]
    places = torch.cat(turned, dim=1) + side / 2 + chance.uniform(0, 1, 2, 1, 1)
    mode = str(rng.choice(["nearest", "bilinear", "bicubic"], p=[0.15, 0.45, 0.4]))
    return optics.sampled(planes, places, mode)
