"""Averages a plane with its neighbours in a stack, wherever they show the same."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lowlight_ext.networks.layers import Chain, Conv, box_blur

CELL = 4  # The side of the squares of pixels that share their weights.
_WIDTH = 24
# The differences' share in the scale of the noise. It stands in where a plane itself is flat.
_SHARE_OF_DIFFERENCES = 0.02
_COPY = 1e-3 - 0.7  # The first features of `Differences`, where a neighbour does not differ.
_HALF_TRUSTED = 4  # Times the variance of the noise. Correlated noise reaches about 2.


def _blocks(planes: Tensor, around: Tensor) -> tuple[Tensor, Tensor]:
    """Return the middle planes and the others' differences from them, with 2×2 pixels first."""
    picked, middle = F.pixel_unshuffle(planes, 2)[around], around.shape[1] // 2
    others = torch.cat([picked[:, :middle], picked[:, middle + 1 :]], dim=1)
    return picked[:, middle], others - picked[:, middle, None]


def _diagonal(blocks: Tensor) -> Tensor:
    return (blocks[:, :1] - blocks[:, 1:2] - blocks[:, 2:3] + blocks[:, 3:]) / 2


def _cell_means(blocks: Tensor) -> Tensor:
    rows = blocks[..., ::2, :] + blocks[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]) / 4


class Differences(nn.Module):
    """Describes each cell by ratios to its noise, so that no gain or offset matters.

    The channels are the mean squares of each difference's pixels, then of its 2×2 blocks, the
    plane's own detail at three scales, and last each difference's signed mean. White noise gives
    each mean square its variance.

    It also returns how far each neighbour can be trusted at most: not at all where it differs by
    much more than the measured `noise`, which by ratios alone could pass for correlated noise.
    """

    def forward(self, planes: Tensor, around: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        own, differences = _blocks(planes, around)
        coarse, level = differences.mean(2), own.mean(1, keepdim=True)
        spread = own - F.interpolate(_cell_means(level), scale_factor=2)
        fine, detail = (
            _cell_means(differences.square().mean(2)) / 2,
            _cell_means(_diagonal(own).square()),
        )
        squares = [
            fine,
            _cell_means(coarse.square()) * 2,
            detail,
            _diagonal(F.pixel_unshuffle(level, 2)).square() * 4,
            _cell_means(spread.square().mean(1, keepdim=True)),
        ]
        variance = box_blur(detail + _SHARE_OF_DIFFERENCES * fine.mean(1, keepdim=True)) + 1e-20
        signed = _cell_means(coarse) * (8 / variance).sqrt()
        features = [
            (torch.cat(squares, dim=1) / variance).log1p() - 0.7,
            signed / (1 + signed.abs() / 4),
        ]
        floor, gain = noise.T[..., None, None, None]
        between = _cell_means(level) + _cell_means(coarse) / 2
        excess = squares[1] / (_HALF_TRUSTED * (floor + gain * between.relu()) + 1e-20)
        trust = 1 / (1 + excess.clamp_max(100) ** 4)
        return torch.cat(features, dim=1).contiguous(memory_format=torch.channels_last), trust


class WeightedMean(nn.Module):
    """Returns the mean's 2×2 blocks, and what the pair of planes at each distance added."""

    def forward(self, planes: Tensor, around: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        own, differences = _blocks(planes, around)
        weighted = differences * F.interpolate(weights.contiguous(), scale_factor=2)[:, :, None]
        before, after = weighted.chunk(2, dim=1)
        pairs = before.flip(1) + after
        mean = (own + pairs.sum(1)).contiguous(memory_format=torch.channels_last)
        return mean, pairs.flatten(1, 2).contiguous(memory_format=torch.channels_last)


class Merge(nn.Module):
    """A small network weighs the neighbours."""

    REACH = 8 * CELL

    def __init__(self, neighbours: int) -> None:
        super().__init__()
        others = 2 * neighbours
        self.differences, self.mean = Differences(), WeightedMean()
        self.first = Conv(3 * others + 3, _WIDTH, slope=0.1)
        # Only a wide view tells unrelated planes from alike ones where the light is dim.
        self.down = Conv(_WIDTH, _WIDTH, slope=0.1, downsample=True)
        self.middle = Conv(_WIDTH, _WIDTH, slope=0.1)
        self.up = Conv(_WIDTH, _WIDTH, slope=0.1, upsample=True)
        self.last = Conv(_WIDTH, others, slope=1)
        self.last.start_quiet()
        self.chain = Chain()

    def forward(
        self, planes: Tensor, around: Tensor, noise: Tensor, present: Tensor | None, once: bool
    ) -> tuple[Tensor, ...]:
        """Return what `WeightedMean` does, and the share of the variance left in each cell."""
        features, trust = self.differences(planes, around, noise)
        scores = self.chain(self._scores, features).float().contiguous()
        odds = 1.5 * (2 * scores - 0.5).clamp_min(-20).sigmoid()
        odds = odds * trust  # Against the plane's own 1.
        middle = around.shape[1] // 2
        others = torch.cat([around[:, :middle], around[:, middle + 1 :]], dim=1)
        if present is not None:
            odds = odds * present[others, 0]
        same = others[:, :, None] == others[:, None]
        if once:
            odds = odds / same.sum(2).to(odds)[..., None, None]
        total = 1 + odds.sum(1, keepdim=True)
        # Copies of one plane, as at the end of a mirrored stack, share their noise.
        copies = odds.detach() * (features[:, : odds.shape[1]] < _COPY)
        rest = (odds.detach() - copies).flatten(2)
        shared = (rest * (same.to(rest) @ rest)).sum(1).view_as(total)
        left = ((1 + copies.sum(1, keepdim=True)).square() + shared) / total.detach().square()
        return *self.mean(planes, around, odds / total), left

    def _scores(self, features: Tensor) -> Tensor:
        near = self.first(features)
        return self.last(self.up(self.middle(self.down(near)), near))
