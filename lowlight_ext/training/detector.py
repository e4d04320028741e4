"""A microscope's camera or photomultiplier, with its faults."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext.training.noise import correlate, log_uniform, normal


@dataclass(frozen=True)
class Detector:
    """Its numbers are in photons."""

    read_noise: float
    pulse_spread: float
    """A photomultiplier's pulses vary in height."""

    @classmethod
    def drawn(cls, rng: np.random.Generator, photons: float) -> Self:
        read_noise = log_uniform(rng, 0.02, 4) * min(photons / 3, 1) * (rng.random() < 0.88)
        return cls(read_noise, rng.uniform(0.1, 0.8) * (rng.random() < 0.45))

    def variance(self, light: Tensor) -> Tensor:
        return light * (1 + self.pulse_spread**2) + self.read_noise**2

    def record(self, rng: np.random.Generator, light: Tensor) -> tuple[Tensor, Tensor]:
        """Return noisy frames of D×H×W `light`, and what a faultless mean of many would be."""
        counts = torch.from_numpy(rng.poisson(light.numpy()).astype(np.float32))
        spread = (counts * self.pulse_spread**2 + self.read_noise**2).sqrt()
        noise = counts - light + spread * normal(rng, light.shape)
        deviation = math.sqrt(self.variance(light.mean())) + 1e-3
        if rng.random() < 0.25:
            noise += _fixed_pattern(rng, light, deviation)
        noise = correlate(rng, noise) if rng.random() < 0.8 else noise
        frames = light + noise + _stripes_and_defects(rng, light.shape, deviation)

        local = self.variance(light).sqrt() + 1e-3
        if rng.random() < 0.1:
            full = light.max() * rng.uniform(0.5, 1) + deviation
            frames, light = frames.clamp_max(full), full - _mean_above_zero(full - light, local)
        if rng.random() < 0.1:
            # A black level that is set too high cuts off the lower part of the noise.
            black = light.min() + rng.uniform(-1, 0.7) * local.min()
            frames, light = frames.clamp_min(black), black + _mean_above_zero(light - black, local)
        if rng.random() < 0.3:
            level = rng.uniform(0.1, 1.3) * deviation
            frames = (frames / level).round() * level if local.min() > level / 3 else frames
        return frames, light


def _mean_above_zero(mean: Tensor, deviation: Tensor) -> Tensor:
    """Of normal noise whose negative values become 0, to within a fiftieth of its deviation."""
    return deviation * F.softplus(mean / deviation, beta=1.7)


def _fixed_pattern(rng: np.random.Generator, light: Tensor, deviation: float) -> Tensor:
    """Each pixel of a CMOS sensor has an offset and a gain of its own, the same in all frames."""
    offsets = (
        normal(rng, light.shape[1:]) * (rng.uniform(0, 0.6) * normal(rng, light.shape[1:])).exp()
    )
    gains = normal(rng, light.shape[1:]) / light.mean().clamp_min(1e-3)
    return deviation * (
        log_uniform(rng, 0.1, 0.8) * offsets + rng.random() ** 3 / 3 * gains * light
    )


def _stripes_and_defects(rng: np.random.Generator, shape: torch.Size, deviation: float) -> Tensor:
    depth, height, width = shape
    faults = torch.zeros(shape)
    for across in ((height, 1), (1, width)):
        if rng.random() < 0.07:
            lines = normal(rng, (depth if rng.random() < 0.5 else 1, *across))
            lines = lines**3 / 3 if rng.random() < 0.3 else lines
            faults += log_uniform(rng, 0.08, 1.2) * lines
    if rng.random() < (0.15 if depth > 1 else 0.06):
        count = int(log_uniform(rng, 1, 25))
        # In one frame alone, a weak hot pixel cannot be told from a small spot.
        heights = (2.5 if depth > 1 else 7) * 4 ** rng.random(count)
        heights *= np.where(rng.random(count) < 0.8, 1, -1)
        rows, columns = (torch.from_numpy(rng.integers(side, size=count)) for side in shape[1:])
        faults[:, rows, columns] += torch.from_numpy(heights).float()
    return deviation * faults
