"""Random numbers and sensor noise for made examples. All come from the step's generator."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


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
