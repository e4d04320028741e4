"""Random numbers and sensor noise for made examples. All come from the step's generator."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F


def log_uniform(rng: np.random.Generator, lowest: float, highest: float) -> float:
    return math.exp(rng.uniform(math.log(lowest), math.log(highest)))


def normal(rng: np.random.Generator, shape: Sequence[int]) -> Tensor:
    return torch.from_numpy(rng.standard_normal(tuple(shape), dtype=np.float32))


def correlate(rng: np.random.Generator, noise: Tensor) -> Tensor:
    """Half the time, spread C×H×W noise as demosaicing, resampling or a slow detector does."""
    kind = rng.random()
    if kind < 0.5:
        return noise
    spread, axes = rng.uniform(0.05, 0.6), (1, 2) if kind < 0.88 else (int(rng.integers(1, 3)),)
    if kind < 0.6:
        # A colour sensor measures every second or every fourth pixel, and interpolates the rest.
        rows, columns = (torch.arange(side) + int(rng.integers(2)) for side in noise.shape[1:])
        odd = rows[:, None] % 2 + columns % 2
        measured = odd == 0 if rng.random() < 0.5 else odd == 1
        noise, spread = noise * measured / measured.float().mean().sqrt(), rng.uniform(0.35, 0.6)
    for axis in axes:
        noise = noise + spread * (noise.roll(1, axis) + noise.roll(-1, axis))
        noise /= math.sqrt(1 + 2 * spread**2)
    return noise


def detect(rng: np.random.Generator, specimen: Tensor) -> tuple[Tensor, Tensor]:
    """Return a noisy frame of a 1×H×W specimen that peaks near 1, and the mean of many frames."""
    photons = log_uniform(rng, 1.5, 600) if rng.random() < 0.9 else log_uniform(rng, 600, 20_000)
    expected = specimen * photons
    counts = torch.from_numpy(rng.poisson(expected.numpy()).astype(np.float32))
    if rng.random() < 0.5:
        # A photomultiplier's pulses vary in height.
        counts = (counts + rng.uniform(0.1, 0.6) * counts.sqrt() * normal(rng, counts.shape)).relu()
    read_noise = log_uniform(rng, 0.02, 4) * normal(rng, counts.shape)
    noise = correlate(rng, counts - expected + read_noise)
    if rng.random() < 0.1:
        lines = rng.uniform(0, 0.25) * noise.std() * normal(rng, (1, noise.shape[1], 1))
        noise = noise + (lines if rng.random() < 0.5 else lines.transpose(1, 2))
    frame = expected + noise
    if rng.random() < 0.3:
        level = rng.uniform(0.1, 1) * noise.std().clamp_min(1e-3)
        frame = (frame / level).round() * level
    if rng.random() < 0.1:
        full = expected.max() * rng.uniform(0.5, 1) + noise.std()
        frame = frame.clamp_max(full)
        expected = full - F.softplus(full - expected, beta=2 / float(noise.std() + 1e-3))
    return frame / photons, expected / photons
