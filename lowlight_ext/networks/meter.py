"""The `photo` model's light meter, which reads a thumbnail."""

import functools

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from lowlight_ext.networks.exposure import chroma, detail, expose, gain_between, ramp, soft_bins
from lowlight_ext.ops.reference import to_light

LARGEST_GAIN = 4096.0
_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.9, 0.99)
_WELL_LIT_LIGHT = 0.35
_LAMP = 0.7  # What is this bright in a dark photo is a light, and not a lit surface.
_HIGHLIGHT = 0.8
_BINS = 8
_REGION = 5  # In pixels of the thumbnail: what is dark over so much is in shadow.
_WIDTH = 64

# Which pixels of a flattened thumbnail count.
Visible = Tensor | slice


class Meter(nn.Module):
    """Starts from the gain that gives a typical mean, and corrects it by how that looks."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(len(_QUANTILES) + 6, 24), nn.Tanh(), nn.Linear(24, 1))

    def forward(self, thumbnails: Tensor, visible: Visible) -> Tensor:
        """Return the log of the gain. Below 0, a photo needs none."""
        colours, centre = thumbnails.flatten(2)[..., visible], _centre(thumbnails)[visible]
        mean = colours.mean(dim=(1, 2)).clamp_min(1e-6)
        typical = _WELL_LIT_LIGHT / to_light(mean)
        trial = expose(colours[:, :, None], typical)[:, :, 0]
        grey = trial.mean(dim=1)
        level = grey.mean(dim=1)
        features = [
            *(4 * (_quantiles(grey, _QUANTILES).T - level)),
            8 * (level - 0.45),
            12 * (grey @ centre / centre.sum() - level),
            8 * (trial.amax(dim=1) - trial.amin(dim=1)).mean(dim=1),
            2 * highlights(thumbnails, visible) - 1,
            8 * mean - 2,
            mean.clamp_min(0.01).log() / 2 + 1,
        ]
        return typical.log() + self.layers(torch.stack(features, dim=1))[:, 0]


class Scene(nn.Module):
    """Tells a backlit or dim photo from one that is dark in places and meant to be."""

    def __init__(self) -> None:
        super().__init__()
        inputs = 4 * _BINS + len(_QUANTILES) + 3
        last = nn.Linear(_WIDTH, 5)
        self.layers = nn.Sequential(
            nn.Linear(inputs, _WIDTH), nn.SiLU(), nn.Linear(_WIDTH, _WIDTH), nn.SiLU(), last
        )
        nn.init.zeros_(last.weight)

    def forward(
        self, thumbnails: Tensor, visible: Visible, log_gain: Tensor, noise: Tensor
    ) -> Tensor:
        """Take the `Meter`'s guess and the noise over the mean. Return five unbounded numbers.

        They stand for the need of light, a change of that guess, contrast, saturation and lift.
        """
        grey = thumbnails.mean(dim=1, keepdim=True)
        regions = F.avg_pool2d(grey, _REGION, 1, _REGION // 2, count_include_pad=False)
        maps = [grey, regions, detail(grey), chroma(thumbnails), thumbnails.amax(1, keepdim=True)]
        grey, regions, texture, colour, brightest = (m.flatten(2)[..., visible] for m in maps)
        # The root gives the shadows their share of the bins.
        bins, centre = soft_bins(grey.sqrt(), _BINS), _centre(thumbnails)[visible]
        shares = bins.mean(dim=2)
        features = [
            6 * shares - 0.75,
            6 * soft_bins(regions.sqrt(), _BINS).mean(dim=2) - 0.75,
            *(3 * (bins * each).mean(dim=2) / (shares + 0.05) - 0.5 for each in (texture, colour)),
            4 * _quantiles(brightest[:, 0], _QUANTILES).sqrt() - 2,
            8 * (grey.sqrt() @ (centre / centre.sum() - 1 / len(centre))),
            log_gain.clamp(-2, 8)[:, None] / 2 - 1,
            (noise.clamp_max(0.5) + 0.01).log()[:, None] + 3.5,
        ]
        return self.layers(torch.cat(features, dim=1))


def highlights(thumbnails: Tensor, visible: Visible) -> Tensor:
    """Return the level that a hundredth of each photo reaches in some colour."""
    return _quantiles(thumbnails.amax(dim=1).flatten(1)[:, visible], (0.99,))[:, 0]


def plainly_too_dark(thumbnails: Tensor, visible: Visible) -> Tensor:
    """Return from 0 to 1 whether a photo is nearly black, or a quarter black under a bright sky.

    `Scene` doubts both, as some well-lit photos look so by design.
    """
    grey = thumbnails.mean(dim=1).flatten(1)[:, visible]
    shadow, sky = (ramp(grey, *levels).mean(dim=1) for levels in ((0.16, 0.1), (0.45, 0.55)))
    # A trace of both is no reason to touch a photo.
    backlit = ramp(ramp(shadow, 0.2, 0.28) * ramp(sky, 0.25, 0.4), 0.1, 1)
    return backlit.maximum(ramp(grey.mean(dim=1), 0.13, 0.08))


def spare_highlights(gain: Tensor, thumbnails: Tensor, visible: Visible) -> Tensor:
    """A lit subject against a night sky would burn. Sparing it may cost up to half the stops."""
    brightness = thumbnails.amax(dim=1).flatten(1)[:, visible]
    surfaces = _quantiles(brightness.where(brightness < _LAMP, 0), (0.95,))[:, 0]
    sparing = gain_between(surfaces.clamp_min(1e-9), surfaces.new_tensor(_HIGHLIGHT))
    return gain.minimum(sparing.maximum(gain.sqrt()))


def _centre(thumbnails: Tensor) -> Tensor:
    """Weigh the pixels of a flattened thumbnail as a camera's meter does."""
    return thumbnails.new_tensor(_centre_weights(*thumbnails.shape[2:]))


@functools.cache
def _centre_weights(*sides: int) -> NDArray[np.float64]:
    rows, columns = ((np.arange(side) + 0.5) / side - 0.5 for side in sides)
    return np.exp(-12 * (rows[:, None] ** 2 + columns**2)).ravel()


def _quantiles(values: Tensor, shares: tuple[float, ...]) -> Tensor:
    """Return N×shares of N×P values. NumPy sorts ten times as fast as torch."""
    ordered = np.sort(values.detach().cpu().numpy(), axis=1)
    ranks = [round(share * (values.shape[1] - 1)) for share in shares]
    return values.new_tensor(ordered[:, ranks])
