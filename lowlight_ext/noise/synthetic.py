"""Draws the noise that a `NoiseModel` describes, on the host."""

import functools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lowlight_ext.noise import spectrum
from lowlight_ext.noise.model import NoiseModel

_CENTRES = np.array([0, 1.5, 3.5, 6]) / (2 * spectrum.SIDE)  # Of the bands, in cycles a pixel.
_GRID, _ROUNDS = 64, 12  # Of the fit of a smooth spectrum. More rounds chase the bands' errors.
_MOST_SKEW = 3.5  # Beyond it, the cube below no longer has a mean near 0.


def noise_on(rng: np.random.Generator, model: NoiseModel, clean: Tensor) -> Tensor:
    """Return noise for planes along the last two axes. That of a few photons is skewed."""
    variance = model.variance(clean)
    skew = (_third_moment(model, clean) / (variance**1.5 + 1e-30)).clamp(0.01, _MOST_SKEW)
    # Wilson and Hilferty's cube turns normal noise into that of a gamma distribution.
    root = (1 + skew * _correlated(rng, model, clean.shape) / 6 - skew**2 / 36).relu()
    return 2 / skew * (root**3 - 1) * variance.sqrt()


def probes_for(rng: np.random.Generator, model: NoiseModel, noisy: Tensor, clean: Tensor) -> Tensor:
    """Return noise that finds how much a denoiser lets through.

    For skewed noise, Stein's lemma holds with a variance that rises with each pixel's own error.
    """
    variance = model.variance(clean)
    variance = variance + _third_moment(model, clean) / (2 * variance + 1e-30) * (noisy - clean)
    return _correlated(rng, model, noisy.shape) * variance.relu().sqrt()


def _third_moment(model: NoiseModel, clean: Tensor) -> Tensor:
    return model.gain**2 * clean.relu() + model.quantum * model.deviation**2


def _correlated(rng: np.random.Generator, model: NoiseModel, shape: Sequence[int]) -> Tensor:
    """Return normal noise of variance 1 with the model's spectrum."""
    white = torch.from_numpy(rng.standard_normal(tuple(shape), dtype=np.float32))
    power = _between(_knots(model.spectrum), *shape[-2:])
    response = (power / power.mean()).sqrt()[:, : shape[-1] // 2 + 1]
    return torch.fft.irfft2(torch.fft.rfft2(white) * response, tuple(shape[-2:]))


@functools.lru_cache(maxsize=256)
def _knots(bands: tuple[float, ...]) -> Tensor:
    """Return the power at the bands' centres. It is steeper than they are, as blocks blur it."""
    goal = torch.tensor(bands, device="cpu").view(spectrum.BANDS, -1).clamp_min(1e-6)
    reach = torch.fft.fft(spectrum.COSINES, _GRID).abs().square() / _GRID
    knots = goal
    for _ in range(_ROUNDS):
        knots = knots * goal / spectrum.band_means(reach @ _between(knots, _GRID, _GRID) @ reach.T)
    return knots


def _between(knots: Tensor, height: int, width: int) -> Tensor:
    return (_shares(height) @ knots.clamp_min(1e-12).log() @ _shares(width).T).exp()


@functools.lru_cache(maxsize=16)
def _shares(side: int) -> Tensor:
    """Return each band's share in each frequency of an FFT."""
    frequencies = np.abs(np.fft.fftfreq(side))
    shares = [np.interp(frequencies, _CENTRES, band) for band in np.eye(spectrum.BANDS)]
    return torch.from_numpy(np.stack(shares, axis=1).astype(np.float32))
