"""A photo's noise: a `NoiseModel` of the light for each opponent plane, read from a few patches."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lowlight_ext import numeric
from lowlight_ext.networks.estimator import Estimator
from lowlight_ext.networks.photo_denoiser import spreads, variances
from lowlight_ext.noise import estimator, spectrum
from lowlight_ext.noise.patches import middles_of, varies
from lowlight_ext.numeric import Value, average, interp, like, may_hold, most, where

# The light at which shot noise equals read noise: those tried, a typical one, and its log spread.
_KNEES, _USUAL_KNEE, _KNEE_SPREAD = np.geomspace(1, 2e-5, 20), 0.002, 1.6
# A camera's own noise reduction makes noise uneven, so calm patches say less of the rest. The
# estimator is never very sure of such noise, and far less so of gravel.
_HABITS = estimator.Habits(
    below=0.5,
    scatter=1.05,
    sure=0.66,
    leaning=11,
    slopes=1 / _KNEES,
    costs=(np.log(_KNEES / _USUAL_KNEE) / _KNEE_SPREAD) ** 2 / 2,
)
_OF_GREY = _HABITS._replace(below=0.55, scatter=0.4, sure=0.15, leaning=40)
_BURNT = 0.97
_DARKEST_FLAT = 8 / 255  # Below it, JPEG flattens even a noisy patch.
# The shares of patches of one colour from which less noise is believed, and none.
_FLAT = (0.25, 0.6)


class PhotoNoise(NamedTuple):
    """For values from 0 to 1. Each field has a row for each plane, and may have a batch before."""

    lines: Value = np.zeros((3, 3))
    """A variance that is the same at all levels, and the floor and the gain of one of the light."""
    spectra: Value = np.ones((3, spectrum.BANDS**2))

    def told(self) -> Tensor:
        """Return the N×3×6 numbers that the denoiser takes."""
        lines, spectra = (torch.as_tensor(each).float() for each in self)
        factors = spectrum.factors(spectra.reshape(-1, spectrum.BANDS, spectrum.BANDS))[:, :3]
        return torch.cat([lines.reshape(-1, 3, 3), factors.reshape(-1, 3, 3)], dim=2)

    def at(self, levels: Value) -> Value:
        """Return each plane's variance at some grey levels."""
        lines = numeric.tensor(self.lines)
        found = variances(like(lines, levels).expand(1, 3, 1, -1), lines[None])
        return like(self.lines, found[0, :, 0])


def measure(
    of_grey: Estimator, of_colours: Estimator, patches: Tensor, present: Tensor, is_grey: Value
) -> PhotoNoise:
    """Take `flattest_patches` with values from 0 to 1, and which of them count.

    Their order does not matter.
    """
    middles = middles_of(patches)
    levels, varied = middles.mean((1, 2, 3)), varies(patches).any(1)
    telling = (levels < _BURNT) & (varied | (levels > _DARKEST_FLAT)) & (present > 0)
    worth = like(patches, telling & varied)
    believed = interp(1 - worth.sum() / most(telling.sum(), 1), _FLAT, (1, 0))
    logs, doubts = estimator.run(of_colours, patches.expand(-1, 3, -1, -1))
    read, shot = (each.flatten() for each in spreads(middles.mean((2, 3), keepdim=True)))
    logs[..., 0] -= read.log()[:, None]

    def fitted(logs: Value, doubts: Value, habits: estimator.Habits) -> Value:
        """Return the line, the spectrum, and the patches' mean variance."""
        model = estimator.fit(logs, doubts, shot / read, worth, None, habits)
        mean = average(model.variance(shot / read) * read, worth + 1e-30)
        return torch.stack([0 * mean, model.deviation**2, model.gain, *model.spectrum, mean])

    bright = fitted(logs[:, 0], doubts[:, 0], _HABITS)
    if may_hold(is_grey):  # With no colour to go by, the other is surer of plain noise.
        plain, unsure = estimator.read(of_grey, like(logs, patches[:, 0]))
        plain[:, 0] += torch.log(3 / read)
        other = fitted(plain, unsure, _OF_GREY)
        bright = where(is_grey & (other[-1] > bright[-1]), other, bright)
    # Texture has little colour.
    red, blue = (fitted(logs[:, n], doubts[:, n], _HABITS._replace(leaning=0)) for n in (1, 2))
    coloured = where(is_grey, 0 * red, (red + blue) / 2)[-1]
    # However doubtful the brightness is, it has no less noise than the colours.
    share = numeric.ratio(most(bright[-1], coloured), bright[-1])
    lines = [bright[:3] * share, *(where(is_grey, 0 * x, x)[:3] for x in (red, blue))]
    spectra = [bright[3:-1], *(where(is_grey, torch.ones_like(x), x)[3:-1] for x in (red, blue))]
    return PhotoNoise(believed * torch.stack(lines), torch.stack(spectra).where(worth.sum() > 0, 1))
