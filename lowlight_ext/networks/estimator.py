"""Reads the noise of small patches, and says how sure it is."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lowlight_ext.networks.base import Network, grown
from lowlight_ext.networks.layers import dct_matrix, in_order
from lowlight_ext.networks.light import to_opponents

SIDE, CONTEXT = 16, 32  # Of a patch, and with its surroundings.
BANDS = 16
_MIDDLE = slice((CONTEXT - SIDE) // 2, (CONTEXT + SIDE) // 2)
FAINTEST_BAND = 0.01  # It is added to each band's share, as less cannot be measured.
_QUANTILES = [0, 2, 8, 24, 64, 127, 191, 231, 247, 253, 255]
_FILTERS, _WIDTH = 24, 160
FEATURES = 3 * _FILTERS + 2 * (2 * 64 + 16) + 2 * len(_QUANTILES) + 1
_FAINT = 1e-5  # Of the energy of a patch's detail. Less is rounding.
FAINTEST_NOISE = 0.05 / 255  # Of a photo, as a share of white.


class Filters(NamedTuple):
    """The matrices that `Features` applies."""

    cosines: Tensor
    windows: Tensor
    local: Tensor
    bias: Tensor


class Features(nn.Module):
    def forward(
        self, patches: Tensor, filters: Filters, least_unit: float
    ) -> tuple[Tensor, Tensor]:
        """Also return the size of each patch's detail, in units of which they are."""
        middle = patches[:, _MIDDLE, _MIDDLE]
        level = middle.mean((1, 2), keepdim=True)
        steps = torch.cat([middle.diff(dim=1).flatten(1), middle.diff(dim=2).flatten(1)], dim=1)
        unit = steps.abs_().mean(1).view(-1, 1, 1) + least_unit
        middle, steps = (middle - level) / unit, steps / unit[:, 0]
        binned = (_pooled(patches) - level) * (2 / unit)
        features = [
            *_textures(middle, filters),
            *_spectra(middle, filters.cosines),
            *_spectra(binned, filters.cosines),
            in_order(middle.flatten(1))[:, _QUANTILES].asinh(),
            (in_order(steps[:, ::2])[:, [q * 15 // 16 for q in _QUANTILES]] + 0.02).log(),
            (1e-3 - steps).sign().relu().mean(1, keepdim=True) * 4,
        ]
        return torch.cat(features, dim=1), unit[:, 0]


def _textures(patches: Tensor, filters: Filters) -> list[Tensor]:
    """Noise is even and has no shape, where structure comes in edges and spots."""
    responses = patches.unfold(1, 4, 2).unfold(2, 4, 2).flatten(3).flatten(1, 2) @ filters.windows.T
    sizes = (responses.square() + 0.02).log()
    local = F.linear(sizes + responses.clamp(-2, 2) / 2, filters.local, filters.bias).relu()
    return [sizes.mean(1) / 2, local.mean(1), local.amax(1) / 3]


def _spectra(patches: Tensor, cosines: Tensor) -> list[Tensor]:
    """Return the energy by frequency, how peaked that is, and the fine energy by place."""
    squares = (cosines @ patches @ cosines.T).square() + _FAINT
    energies = _pooled(squares).log()
    peaks = energies - _pooled((squares + _FAINT).log()) - 0.9
    diagonal = F.pad(patches.diff(dim=1).diff(dim=2), (0, 1, 0, 1), mode="replicate")
    places = in_order((_pooled(_pooled(diagonal.square())) / 4 + _FAINT).log().flatten(1))
    return [energies.flatten(1) / 3, peaks.flatten(1) / 3, places / 2]


class Estimator(Network):
    """It sees each patch in units of its own detail, so no gain or offset matters."""

    architecture = "noise"
    cosines: Tensor

    def __init__(self, planes: int = 1, further: int = 0) -> None:
        super().__init__()
        self.config, self.features = {}, Features()
        self.register_buffer("cosines", dct_matrix(SIDE), persistent=False)
        self.filters = nn.Linear(16, _FILTERS, bias=False)
        self.local = nn.Linear(_FILTERS, _FILTERS)
        self.first = nn.Linear(planes * FEATURES + further, _WIDTH)
        self.last = nn.Linear(_WIDTH, 2 * planes * (BANDS + 1))
        self.middle = nn.ModuleList(nn.Linear(_WIDTH, _WIDTH) for _ in range(3))

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """Take N×32×32 patches whose middles vary, and return two N×17 results for those.

        The first has the log variance of a pixel, and then of each band against that. The second
        has the logarithms of how far these may be off.
        """
        features, unit = self._features(patches)
        logs, doubts = self._read(features)
        return logs + F.pad(2 * unit.log(), (0, BANDS)), doubts

    def _read(self, features: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.first(features)
        for layer in self.middle:
            hidden = hidden + layer(F.silu(hidden))
        logs, doubts = self.last(F.silu(hidden)).chunk(2, dim=1)
        return logs, F.softplus(doubts + 2) - 3

    def _features(self, patches: Tensor, least_unit: float = 0) -> tuple[Tensor, Tensor]:
        windows = 3 * (self.filters.weight - self.filters.weight.mean(1, keepdim=True))
        filters = Filters(self.cosines, windows, self.local.weight, self.local.bias)
        return self.features(patches, filters, least_unit)


class ColourEstimator(Estimator):
    """Reads a photo's three opponent planes together, and knows its black, white and 8-bit steps.

    Texture is mostly in the brightness, where a camera's noise is in the colours too.
    """

    architecture = "colour-noise"

    def __init__(self) -> None:
        super().__init__(planes=3, further=20)

    def migrated(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Weights from before there was a feature ignore it."""
        return weights | {"first.weight": grown(weights["first.weight"], self.first.weight.shape)}

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """Take N×3×32×32 colours from 0 to 1. Each of the two results is N×3×17."""
        planes = to_opponents(patches)
        features, units = self._features(planes.flatten(0, 1), FAINTEST_NOISE)
        units, means = units.reshape(-1, 3).log(), patches[..., _MIDDLE, _MIDDLE].mean((2, 3))
        known = [
            features.reshape(len(patches), -1),
            units + 6,
            (means + 0.004).log() / 2 + 1,
            means**4,
            *_shading(planes[..., _MIDDLE, _MIDDLE]),
        ]
        logs, doubts = (x.unflatten(1, (3, -1)) for x in self._read(torch.cat(known, dim=1)))
        return logs + F.pad(2 * units[..., None], (0, BANDS)), doubts


def _shading(planes: Tensor) -> list[Tensor]:
    """Return how N×3 opponent planes vary together, at two scales.

    Shading changes a colour in proportion to its brightness, and noise does not.
    """
    bright, colour = planes.mean((2, 3)).split([1, 2], dim=1)
    size = (colour.square().sum(1, keepdim=True) + FAINTEST_NOISE**2).sqrt()
    features = [(3 * size / (bright + 0.004)).tanh() * 2]
    for each in (planes, _pooled(planes)):
        steps = torch.cat([each.diff(dim=axis).flatten(2) for axis in (2, 3)], dim=2)
        products = steps @ steps.mT / steps.shape[2]
        deviations = (steps.square().mean(2) + FAINTEST_NOISE**2).sqrt()
        alike = products / deviations[:, None] / deviations[..., None]
        along = [(x[:, 0, 1:] * colour / size).sum(1, keepdim=True) for x in (alike, products)]
        slope = (4 * along[1] / deviations[:, :1] ** 2).tanh()
        features += [3 * alike[:, 0, 1:].abs(), 2 * alike[:, 1, 2:], 3 * along[0], 2 * slope]
    return features


def _pooled(patches: Tensor) -> Tensor:
    rows = patches[..., ::2, :] + patches[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]) / 4
