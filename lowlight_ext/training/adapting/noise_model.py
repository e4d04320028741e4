"""Measures the noise of the user's images, to make more of its kind."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext.training.noise import normal

_WIDEST_GRAIN = 6
_LEVELLED = 1.5  # Beyond its grain, noise differs no more at twice the distance. Structure does.
_FLAT = 0.2  # The share of an image that is taken to show little but noise.
_WINDOW = 32
# Quantiles of the brightness, between which the variance is measured.
_BINS = (0, 0.15, 0.3, 0.45, 0.6, 0.72, 0.82, 0.9, 0.95, 0.98, 0.995, 1)
# Of the log energy in 4×4 grains. Noise gives 0.35 to 0.45, and dense specimens 0.6 and more.
_UNEVEN = 0.52
_MOST_SKEW = 3.5
_CORRECTIONS = (0.8, 1.5)
_FAR_PLANES = 4  # Out of the denoiser's reach.


def grain_size(plane: Tensor) -> int:
    """Return at how many pixels' distance an H×W plane's noise is independent, if that shows."""
    lags = range(1, min(2 * _WIDEST_GRAIN, min(plane.shape) - _WINDOW) + 1)
    energies = {}
    for lag in lags:
        down = plane[lag:] - plane[:-lag]
        blocks = F.avg_pool2d((down[:, lag:] - down[:, :-lag]).square()[None], _WINDOW, 8)
        varied = blocks[blocks > 0]
        energies[lag] = float(varied.quantile(_FLAT)) if len(varied) else 0.0
    level = (lag for lag in lags if energies.get(2 * lag, np.inf) <= _LEVELLED * energies[lag])
    return next(level, 1)


@dataclass(frozen=True)
class NoiseModel:
    """Noise whose variance and skew follow the brightness, with a spectrum along each axis."""

    levels: NDArray[np.float32]
    variances: NDArray[np.float32]
    skews: NDArray[np.float32]
    spectra: tuple[Tensor, Tensor]
    """Down and across, from frequency 0 to a half. Each has a mean of 1."""
    fixed: float
    """The share of the variance that is the same in all planes."""

    @classmethod
    def measured(cls, noisy: Tensor, clean: Tensor, valid: Tensor) -> Self:
        """Take D×H×W planes, and an estimate of what they show."""
        errors, step = (noisy - clean) * valid, int(valid.sum()) // 2**18 | 1
        ordered, order = clean[valid][::step].sort()
        sample = errors[valid][::step][order]
        edges = [round(share * (len(order) - 1)) + 1 for share in _BINS[1:-1]]
        levels, variances, cubes = (
            np.array([part.mean() for part in each.tensor_split(edges) if len(part)], np.float32)
            for each in (ordered, sample**2, sample**3)
        )
        variances = variances.clip(1e-4 * variances.max() + 1e-12)
        skews = (cubes / variances**1.5).clip(0, _MOST_SKEW)
        even = errors / _interpolated(clean, levels, variances).sqrt()
        # The estimate has kept some of the slowest noise, which is no weaker than the faster.
        down, across = (_spectrum(each, valid) for each in (even.mT, even))
        filled = [each.flip(0).cummax(0).values.flip(0) for each in (down, across)]
        gains = [_mean(each) for each in filled]
        fixed = 0.0
        if len(even) > _FAR_PLANES:
            fixed = float((even[_FAR_PLANES:] * even[:-_FAR_PLANES]).mean().clamp(0, 1))
        spectra = filled[0] / gains[0], filled[1] / gains[1]
        return cls(levels, variances * (gains[0] * gains[1]) ** 0.5, skews, spectra, fixed)

    def corrected(self, remeasured: Self) -> Self:
        """Make up for what measuring misses, which shows on this model's own noise."""
        spectra = [
            (own * (own / other.clamp_min(1e-12)).clamp(*_CORRECTIONS))
            for own, other in zip(self.spectra, remeasured.spectra, strict=True)
        ]
        found = np.interp(self.levels, remeasured.levels, remeasured.variances)
        variances = self.variances * (self.variances / found).clip(*_CORRECTIONS)
        down, across = (each / _mean(each) for each in spectra)
        return replace(self, variances=variances.astype(np.float32), spectra=(down, across))

    def explains(self, removed: Tensor, clean: Tensor, grain: int) -> bool:
        """Return whether it is noise, which is even. Cells and particles come in lumps and gaps."""
        energies = F.avg_pool2d(removed.square() / self.variance(clean), 4 * grain, grain)
        return bool((energies + 1e-6).log().std() < _UNEVEN)

    def variance(self, clean: Tensor) -> Tensor:
        return _interpolated(clean, self.levels, self.variances)

    def drawn(self, rng: np.random.Generator, clean: Tensor) -> Tensor:
        """Return noise for D×H×W planes."""
        # Wilson and Hilferty's cube turns normal noise into that of a few photons, with its floor.
        skew = _interpolated(clean, self.levels, self.skews) + 0.01
        root = (1 + skew * self._coloured(rng, clean.shape) / 6 - skew**2 / 36).relu()
        return 2 / skew * (root**3 - 1) * self.variance(clean).sqrt()

    def probes(self, rng: np.random.Generator, noisy: Tensor) -> Tensor:
        """Return noise for `risk`. Its variance follows each noisy pixel, as a photon's share does.

        A pixel that got no photon cannot have fewer, so it does not matter what that would change.
        """
        # Not up to the brightest, which may be saturated.
        rise, run = (
            float(each[len(each) * 3 // 4] - each[0]) for each in (self.variances, self.levels)
        )
        beyond = noisy - noisy.clamp(float(self.levels[0]), float(self.levels[-1]))
        variance = self.variance(noisy) + max(rise, 0) / (run or np.inf) * beyond
        return self._coloured(rng, noisy.shape) * variance.relu().sqrt()

    def _coloured(self, rng: np.random.Generator, shape: torch.Size) -> Tensor:
        noise = normal(rng, shape) * (1 - self.fixed) ** 0.5
        noise += normal(rng, shape[1:]) * self.fixed**0.5
        down, across = (
            _interpolated(at.abs(), np.linspace(0, 0.5, len(spectrum)), spectrum.numpy())
            for at, spectrum in zip(
                (torch.fft.fftfreq(shape[1]), torch.fft.rfftfreq(shape[2])),
                self.spectra,
                strict=True,
            )
        )
        coloured = torch.fft.rfft2(noise) * (down[:, None] * across).sqrt()
        return torch.fft.irfft2(coloured, shape[1:])


def _interpolated(at: Tensor, places: NDArray[np.floating], values: NDArray[np.floating]) -> Tensor:
    return torch.from_numpy(np.interp(at.numpy(), places, values).astype(np.float32))


def _mean(spectrum: Tensor) -> float:
    return float(torch.trapezoid(spectrum)) / (len(spectrum) - 1) + 1e-12


def _spectrum(noise: Tensor, valid: Tensor) -> Tensor:
    """Return the power along the last axis, which is 1 for white noise of variance 1."""
    window = torch.hann_window(_WINDOW)
    runs = noise.unfold(2, _WINDOW, _WINDOW // 2) * window
    power = torch.fft.rfft(runs).abs().square().mean(dim=(0, 1, 2))
    return power / window.square().sum() / valid.float().mean()
