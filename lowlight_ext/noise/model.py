"""How one channel's noise grows with the level, and spreads over scales and axes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from lowlight_ext.noise import spectrum
from lowlight_ext.numeric import Value, hypot, most


@dataclass(frozen=True)
class NoiseModel:
    """For values that are counted from the darkest level. Tensors hold a model for each plane."""

    deviation: Value
    """At 0 and below."""
    gain: Value = 0.0
    """By how much the variance grows with the value."""
    quantum: Value = 0.0
    """The height of a lone photon, if most pixels have none."""
    spectrum: Value = spectrum.WHITE
    """The variance in each of 4×4 bands, row by row, where a pixel's is 1."""

    def variance(self, values: Value) -> Value:
        return values.clip(0) * self.gain + self.deviation**2

    def deviation_at(self, value: Value) -> Value:
        return hypot(self.deviation, self.gain**0.5 * most(value, 0) ** 0.5)

    @property
    def coarseness(self) -> Value:
        """By how much more a mean of a few pixels deviates than under white noise, if at all."""
        return most(self.spectrum[spectrum.BANDS + 1], 1) ** 0.5

    def scaled(self, factor: Value) -> Self:
        """Return that of values which are so many times as large."""
        deviation, gain, quantum = (x * factor for x in (self.deviation, self.gain, self.quantum))
        return replace(self, deviation=deviation, gain=gain, quantum=quantum)

    @cached_property
    def bands(self) -> Tensor:
        return torch.tensor(self.spectrum, dtype=torch.float32, device="cpu").view(
            spectrum.BANDS, -1
        )

    def told(self) -> Tensor:
        """Return what a denoiser is told: the variance at 0, the gain and `spectrum.factors`."""
        if isinstance(self.spectrum, Tensor):
            line = torch.stack([self.deviation.flatten() ** 2, self.gain.flatten()], dim=1)
            bands = self.spectrum.unflatten(1, (spectrum.BANDS, -1))
        else:
            line, bands = self.bands.new_tensor([[self.deviation**2, self.gain]]), self.bands[None]
        return torch.cat([line, spectrum.factors(bands)], dim=1)


def between_planes(told: Tensor) -> Tensor:
    """Return `Stack.noise` for rows of `NoiseModel.told`. Planes are compared in 2×2 blocks."""
    return told[:, :2] * told[:, 2:3].square().clamp_min(1) * 1.5 + told[
        :, 1:2
    ] ** 2 * told.new_tensor([0.25, 0])
