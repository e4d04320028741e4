"""The `photo` model's light meter, which picks one gain from a thumbnail."""

import math

import torch
from torch import Tensor, nn

from lowlight_ext.networks.exposure import expose, gain_between, to_light

LARGEST_GAIN = 4096.0
THUMBNAIL_CELL = 8
_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.9, 0.99)
_WELL_LIT_LIGHT = 0.35
_LAMP = 0.7  # What is this bright in a dark photo is a light, and not a lit surface.
_HIGHLIGHT = 0.8


def centre_weights(rows: Tensor, columns: Tensor) -> Tensor:
    """Weigh a grid of places, given as shares of the frame, as a camera's meter does."""
    return (-12 * ((rows[:, None] - 0.5) ** 2 + (columns - 0.5) ** 2)).exp()


class Meter(nn.Module):
    """Starts from the gain that gives a typical mean, and corrects it by how that looks."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(len(_QUANTILES) + 6, 24), nn.Tanh(), nn.Linear(24, 1))

    def forward(self, colours: Tensor, centre: Tensor) -> Tensor:
        """Return the log of the gain for N×3×P colours. Below 0, a photo needs none."""
        mean = colours.mean(dim=(1, 2)).clamp_min(1e-6)
        typical = _WELL_LIT_LIGHT / to_light(mean)
        trial = expose(colours, typical[:, None, None])
        grey = trial.mean(dim=1)
        level = grey.mean(dim=1)
        features = [
            *(4 * (grey.quantile(colours.new_tensor(_QUANTILES), dim=1) - level)),
            8 * (level - 0.45),
            12 * (grey @ centre / centre.sum() - level),
            8 * (trial.amax(dim=1) - trial.amin(dim=1)).mean(dim=1),
            2 * colours.amax(dim=1).quantile(0.99, dim=1) - 1,
            8 * mean - 2,
            mean.clamp_min(0.01).log() / 2 + 1,
        ]
        return typical.log() + self.layers(torch.stack(features, dim=1))[:, 0]

    def choose_gain(self, colours: Tensor, centre: Tensor) -> float:
        """Return the gain for 3×P colours."""
        if not colours.any():
            return 1.0
        gain = min(math.exp(max(float(self(colours[None], centre)), 0)), LARGEST_GAIN)
        # A lit subject against a night sky would burn. Sparing it may cost up to half the stops.
        brightness = colours.amax(dim=0)
        surfaces = brightness.where(brightness < _LAMP, 0).quantile(0.95)
        sparing = float(gain_between(surfaces, surfaces.new_tensor(_HIGHLIGHT)))
        return min(gain, max(sparing, gain**0.5))
