"""Random numbers for a batch of examples, on the device that trains."""

import math
from collections.abc import Sequence
from copy import copy
from typing import Self

import numpy as np
import torch
from torch import Tensor


def log_uniform(rng: np.random.Generator, lowest: float, highest: float) -> float:
    return math.exp(rng.uniform(math.log(lowest), math.log(highest)))


class Chance:
    """Draws a number for each of `count` examples, shaped to scale N×D×H×W planes.

    What decides a shape is drawn on the host, from `rng`, so that the device is never waited for.
    """

    def __init__(self, rng: np.random.Generator, count: int, device: torch.device) -> None:
        self.rng, self.count, self.device = rng, count, device
        self._generator = torch.Generator(device).manual_seed(int(rng.integers(2**62)))

    def uniform(self, lowest: float = 0, highest: float = 1, *shape: int) -> Tensor:
        size = self.count, *(shape or (1, 1, 1))
        unit = torch.rand(size, generator=self._generator, device=self.device)
        return unit.mul_(highest - lowest).add_(lowest)

    def log_uniform(self, lowest: float, highest: float, *shape: int) -> Tensor:
        return self.uniform(math.log(lowest), math.log(highest), *shape).exp_()

    def normal(self, *shape: int) -> Tensor:
        size = self.count, *(shape or (1, 1, 1))
        return torch.randn(size, generator=self._generator, device=self.device)

    def poisson(self, rates: Tensor) -> Tensor:
        return torch.poisson(rates, self._generator)

    def holds(self, share: float, *shape: int) -> Tensor:
        return self.uniform(0, 1, *shape) < share

    def some(self, share: float, among: Sequence[bool] | None = None) -> list[tuple[Tensor, Self]]:
        """Pick about a `share` of the examples, and return them with their own chance, if any."""
        picked = self.rng.random(self.count) < share
        return self.those(picked if among is None else picked & np.array(among))

    def those(self, picked: Sequence[bool] | np.ndarray) -> list[tuple[Tensor, Self]]:
        numbers, own = np.flatnonzero(picked), copy(self)
        own.count = len(numbers)
        return [(self.tensor(numbers), own)] * bool(own.count)

    def tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.device, non_blocking=True)

    def steps(self, count: int) -> Tensor:
        return torch.arange(count, dtype=torch.float32, device=self.device)
