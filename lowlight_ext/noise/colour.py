"""A photo's noise: a `NoiseModel` of the light for each opponent plane, read from a few patches."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lowlight_ext import catalogue
from lowlight_ext.networks.estimator import CONTEXT, SIDE
from lowlight_ext.networks.photo_denoiser import spreads, variances
from lowlight_ext.noise import estimator, spectrum

_CHOICE = 4  # So many patches of like brightness are looked at for each that is read.
# The light at which shot noise equals read noise: those tried, a typical one, and its log spread.
_KNEES, _USUAL_KNEE, _KNEE_SPREAD = np.geomspace(1, 2e-5, 20), 0.002, 1.6
# A camera's own noise reduction makes noise uneven, so calm patches say less of the rest. The
# estimator is never very sure of such noise, and far less so of gravel.
_HABITS = estimator.Habits(
    below=0.55,
    scatter=0.9,
    sure=0.66,
    leaning=11,
    slopes=1 / _KNEES,
    costs=(np.log(_KNEES / _USUAL_KNEE) / _KNEE_SPREAD) ** 2 / 2,
)
_OF_GREY = _HABITS._replace(scatter=0.4, sure=0.15, leaning=40)
# How many times the variance of the colours the brightness has: in most cameras' noise at most, and
# from JPEG's worst to a lawn. Of that, only grain that is unmistakable is believed.
_OF_CAMERAS, _COLOURLESS = 25, (110, 220)
_ROUNDED = 0.06 / 255**2  # Colours that vary less were flattened, and say nothing of the noise.
_BURNT = 0.97
_DARKEST_FLAT = 8 / 255  # Below it, JPEG flattens even a noisy patch.
_FLAT = (
    0.25,
    0.6,
)  # The shares of patches of one colour from which less noise is believed, and none.


class PhotoNoise(NamedTuple):
    """For values from 0 to 1. Each field has a row for each plane."""

    lines: NDArray[np.float64] = np.zeros((3, 3))
    """A variance that is the same at all levels, and the floor and the gain of one of the light."""
    spectra: NDArray[np.float64] = np.ones((3, spectrum.BANDS**2))

    def told(self) -> Tensor:
        """Return the 1×3×6 numbers that the denoiser takes."""
        lines, spectra = (torch.tensor(x, dtype=torch.float32, device="cpu") for x in self)
        factors = spectrum.factors(spectra.view(3, spectrum.BANDS, -1))[:, :3]
        return torch.cat([lines, factors], dim=1)[None]

    def at(self, levels: NDArray[Any]) -> NDArray[np.float64]:
        """Return each plane's variance at some grey levels."""
        given = torch.from_numpy(np.asarray(levels, float)).expand(1, 3, 1, -1)
        return variances(given, torch.from_numpy(self.lines)[None])[0, :, 0].numpy()


def flattest_patches(
    pixels: NDArray[Any], opaque: NDArray[np.bool_] | None, count: int
) -> NDArray[Any]:
    """Return about `count` P×C×32×32 patches of C×H×W pixels: flat ones, of all brightnesses."""
    channels, *sides = pixels.shape
    if min(sides) < SIDE:
        return np.empty((0, channels, CONTEXT, CONTEXT), pixels.dtype)
    places, most = math.prod(max(side - CONTEXT + 1, 1) for side in sides), _CHOICE * count
    step = max(math.ceil(math.sqrt(places / most)), math.ceil(max(sides) / most), SIDE // 2)
    patches = np.moveaxis(estimator.windows_of(pixels, step), 0, 2)
    usable = np.ones(patches.shape[:2], bool)
    if pixels.dtype.kind == "f":
        usable &= np.isfinite(patches).all(axis=(2, 3, 4))
    if opaque is not None:
        usable &= estimator.windows_of(opaque, step).all(axis=(2, 3))
    greens = estimator.middles_of(patches)[:, :, channels // 2][usable].astype(np.float64)
    rows = greens[:, ::2] + greens[:, 1::2]
    binned = rows[..., ::2] + rows[..., 1::2]
    with np.errstate(over="ignore", invalid="ignore"):
        down, across = (np.abs(np.diff(binned, axis=axis)).sum(axis=(1, 2)) for axis in (1, 2))
        roughness = down + across
        order = np.lexsort((roughness, binned.sum(axis=(1, 2))))
    among = max(round(len(order) / count), 1)
    alike = order[len(order) % among :].reshape(-1, among)
    chosen = alike[np.arange(len(alike)), roughness[alike].argmin(axis=1)]
    return patches[tuple(each[chosen] for each in np.nonzero(usable))]


def measure(patches: NDArray[np.float32]) -> PhotoNoise:
    """Take `flattest_patches` with values from 0 to 1. Their order does not matter."""
    grey = bool((patches == patches[:, :1]).all())
    middles = estimator.middles_of(patches)
    levels, varied = middles.mean(axis=(1, 2, 3)), np.ptp(middles, axis=(2, 3)).any(axis=1)
    telling = (levels < _BURNT) & (varied | (levels > _DARKEST_FLAT))
    if not (kept := telling & varied).any():
        return PhotoNoise()
    believed = np.interp(1 - kept.sum() / telling.sum(), _FLAT, (1, 0))
    colours = torch.from_numpy(patches[kept]).expand(-1, 3, -1, -1)
    logs, doubts = estimator.run(catalogue.COLOUR_NOISE_ESTIMATOR, colours)
    means = torch.from_numpy(middles[kept].mean(axis=(2, 3), keepdims=True)).double()
    read, shot = (each.flatten().numpy() for each in spreads(means))
    logs[..., 0] -= np.log(read)[:, None]
    worth = np.ones(len(read))
    lines, spectra = (each.copy() for each in PhotoNoise())
    for plane in range(1 if grey else 3):
        own = logs[:, plane], doubts[:, plane]
        habits = _HABITS._replace(leaning=0) if plane else _HABITS  # Texture has little colour.
        model = estimator.fit(*own, shot / read, worth, worth < 0, habits)
        if grey:  # With no colour to go by, the estimator for one channel is surer of plain noise.
            plain, unsure = estimator.read(patches[kept, 0].astype(np.float64))
            plain[:, 0] += np.log(3 / read)
            other = estimator.fit(plain, unsure, shot / read, worth, worth < 0, _OF_GREY)
            model = max(model, other, key=lambda each: each.variance(shot / read).mean())
        lines[plane, 1:], spectra[plane] = (model.deviation**2, model.gain), model.spectrum
    bright, *coloured = lines[:, 1:] @ (read.mean(), shot.mean())
    least, most = np.mean(coloured), bright
    of_colours = max(least, _ROUNDED)
    if not grey and bright > _COLOURLESS[0] * of_colours:
        strict = estimator.fit(logs[:, 0], doubts[:, 0], shot / read, worth, worth < 0, _OF_GREY)
        doubted = np.interp(bright / of_colours, _COLOURLESS, (_COLOURLESS[0], _OF_CAMERAS))
        most = max(doubted * of_colours, np.mean(strict.variance(shot / read) * read))
    # However doubtful the brightness is, it has no less noise than the colours.
    lines[0] *= max(min(bright, most), least) / max(bright, 1e-300)
    return PhotoNoise(believed * lines, spectra)
