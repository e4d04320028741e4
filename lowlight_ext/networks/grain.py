"""Measures a photo's noise, in the flattest of some patches."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_SIDE = 16
# Brightness and two colour differences, at right angles. Little but noise is fine in the last two.
_COMPONENTS = np.array([[1, 1, 1], [1, -2, 1], [1, 0, -1]]) / np.sqrt([[3], [6], [2]])
_FLAT = 12  # Per cent of the patches. More would take texture for noise.
_BURNT = 0.97
_ROUNDING = 0.3 / 255


class Noise(NamedTuple):
    """Deviations of white noise that is as strong."""

    brightness: float
    colour: float | None
    """None for a grey photo."""
    whiteness: float = 0
    """1 if neighbouring pixels are independent, and 0 after demosaicing or compression."""

    def deviation(self) -> float:
        """Brightness counts for less, as a fine texture can pass for its noise."""
        return max(0.75 * self.brightness, self.colour or 0)

    def of_sensor(self) -> float:
        """Return what neither texture nor rounding explains."""
        measured = self.brightness if self.colour is None else self.colour
        return math.sqrt(max(measured**2 - _ROUNDING**2, 0))


def spread_patches(pixels: NDArray[Any], most: int = 160) -> NDArray[Any]:
    """Return P×C×16×16 patches from all over C×H×W pixels, or none if these are smaller."""
    channels, height, width = pixels.shape
    if min(height, width) < _SIDE:
        return np.empty((0, channels, _SIDE, _SIDE), pixels.dtype)
    step = max(math.ceil(math.sqrt(height * width / most)), _SIDE)
    windows = np.lib.stride_tricks.sliding_window_view(pixels, (_SIDE, _SIDE), axis=(1, 2))
    return np.moveaxis(windows[:, ::step, ::step], 0, 2).reshape(-1, channels, _SIDE, _SIDE)


def measure_noise(patches: NDArray[np.float32]) -> Noise:
    """Take patches from 0 to 1."""
    means = patches.mean(axis=(1, 2, 3))
    patches = patches[(means > 0) & (means < _BURNT)]
    if not len(patches):
        return Noise(0, 0)
    grey, energies = (patches == patches[:, :1]).all(), []
    for _ in range(3):
        upper, lower = patches[:, :, ::2], patches[:, :, 1::2]
        down, both = upper - lower, upper + lower
        diagonal = (down[..., ::2] - down[..., 1::2]).reshape(*patches.shape[:2], -1) / 2
        mixed = _COMPONENTS @ diagonal if patches.shape[1] == 3 else diagonal
        energies.append(np.square(mixed).mean(axis=2))
        patches = (both[..., ::2] + both[..., 1::2]) / 2
    # Demosaicing and compression leave less noise in the finest detail than in the next.
    fine, medium, coarse = energies
    energy = (fine + medium) / 2
    flattest = np.argsort(energy[:, 0])[: 1 + len(energy) * _FLAT // 100]
    # Texture grows with its scale, and noise does not.
    texture = max(np.median((coarse - medium)[flattest, 0]), 0) / 3
    brightness = math.sqrt(max(energy[flattest, 0].mean() - texture, 0) / energy.shape[1])
    colour = None if grey else math.sqrt(np.percentile(energy[:, 1:].mean(axis=1), _FLAT))
    finest_share = fine[flattest].sum() / max(energy[flattest].sum(), 1e-20)
    return Noise(brightness, colour, float(np.interp(finest_share, (0.7, 0.9), (0, 1))))
