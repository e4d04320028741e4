"""The mean of a stream's recent frames, wherever they agree within their noise."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext.networks.layers import shrink

_CELL = 8
_MOST_FRAMES = 10
# A cell's mean square difference from the mean, and the square of its mean difference, against
# those of noise. Over each pair its earlier frames are forgotten.
_FINE, _SLOW = (1.5, 2.4), (3.5, 8.0)
_COARSEST = 8  # Correlated noise gives a cell's mean up to so many times the variance of white.
_FURTHEST = 3  # Deviations. No pixel takes more from earlier frames, so nothing leaves a trail.


class RecentMean:
    def __init__(self) -> None:
        self._mean: Tensor | None = None
        self._frames = torch.ones((), device="cpu")

    def forget(self) -> None:
        self._mean = None

    def add(self, planes: Tensor, deviations: Sequence[float]) -> Tensor:
        """Return the mean with these 1×C×H×W planes, which it takes the place of."""
        if self._mean is None or not all(deviations):
            self._mean, self._frames = planes, planes.new_ones(())
            return planes
        noise = planes.new_tensor(deviations).view(1, -1, 1, 1)
        # A gap in either counts as a large change.
        earlier = (self._mean - planes).div_(noise).nan_to_num_(1e3, 1e3, 1e3).clamp_(-1e3, 1e3)
        by_chance = 1 + 1 / self._frames
        fine = shrink(earlier.square(), _CELL).mean(1, keepdim=True) / by_chance
        slow = shrink(earlier, _CELL).square().mean(1, keepdim=True) / by_chance * _CELL**2
        slow = slow / (slow.median() * 1.3).clamp(1, _COARSEST)
        moved = _ramp(fine, _FINE).maximum(_ramp(slow, _SLOW))
        trust = 1 - F.max_pool2d(moved, 3, 1, 1)
        self._frames = (1 + trust * self._frames).clamp_max(_MOST_FRAMES)
        shares = F.interpolate(1 - 1 / self._frames, scale_factor=_CELL)
        shares = shares[..., : planes.shape[2], : planes.shape[3]]
        self._mean = planes.addcmul_(earlier.clamp_(-_FURTHEST, _FURTHEST).mul_(noise), shares)
        return self._mean


def _ramp(values: Tensor, ends: tuple[float, float]) -> Tensor:
    return ((values - ends[0]) / (ends[1] - ends[0])).clamp(0, 1)
