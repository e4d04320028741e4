"""Finds hot and dead pixels: single ones and pairs, sharper than any optics could draw them."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext.engine import kernels
from lowlight_ext.noise.model import NoiseModel
from lowlight_ext.ops.native import core, to_dlpack

# In deviations of the noise. The network deals with weaker ones, and knows them better from spots.
_SIGNIFICANT = 12
_LEAST_QUANTA = 8
# A point's nearest pixels get 14% of its height even if its σ is only half a pixel.
_SPILL = 0.06
# Sharp structure comes in crowds, as the dots of print do. Beyond its own 5×5 pixels and within the
# reach, a fault has at most so many whose step from their neighbours is over this share of its own.
REACH, _MOST_ALIKE, _ALIKE = 6, 5, 0.4
_OVER_CONTRAST = 2  # It also stands out so many times as far as nearly all within that reach.
_SMEARED = 4  # In deviations, of the second brightest neighbour.
_SIDES, _CORNERS = [7, 11, 13, 17], [6, 8, 16, 18]
_RING = [place for place in range(25) if place not in (12, *_SIDES, *_CORNERS)]


def squares_around(planes: Tensor, places: tuple[Tensor, ...], reach: int = 2) -> Tensor:
    """Return the pixels round some places in N×H×W planes, as rows, mirrored at the edges."""

    def mirrored(centres: Tensor, size: int) -> Tensor:
        period = max(2 * size - 2, 1)
        positions = (
            centres[:, None] + torch.arange(-reach, reach + 1, device=planes.device)
        ) % period
        return positions.minimum(period - positions) % size

    rows, columns = map(mirrored, places[1:], planes.shape[1:])
    return planes[places[0][:, None, None], rows[:, :, None], columns[:, None]].flatten(1)


def _medians(rows: Tensor) -> Tensor:
    """On CUDA, torch.median raises if the caller has asked for deterministic algorithms."""
    return rows.sort(dim=1).values[:, (rows.shape[1] - 1) // 2]


def _is_hot(squares: Tensor, deviation: Tensor, quantum: float) -> Tensor:
    """Say for each row of `squares_around` whether its middle pixel is hot."""
    # The brightest neighbour may be the other half of a pair.
    second = squares[:, _SIDES + _CORNERS].topk(2, dim=1).values[:, 1]
    sides, ring = squares[:, _SIDES], _medians(squares[:, _RING])
    spill = sides.topk(3, dim=1, largest=False).values.mean(dim=1) - ring
    clear = squares[:, 12] - second > _SIGNIFICANT * deviation + _LEAST_QUANTA * quantum
    return clear & (spill < _SPILL * (squares[:, 12] - ring) + deviation)


def without_defects(planes: Tensor, noise: NoiseModel, reach: int = REACH) -> Tensor:
    """Return N×H×W planes in which hot and dead pixels have the median of their neighbours."""
    if not (found := _defects(planes, noise, reach)):
        return planes
    places, squares = found
    return planes.index_put(places, _medians(squares[:, _SIDES + _CORNERS]))


def shows_points(planes: Tensor, noise: NoiseModel) -> bool:
    """Return whether the optics are sharper than the pixels, as in a binned field of stars.

    Real points then pass for hot pixels. But many light further pixels, and a fault does not.
    """
    if not (found := _defects(planes, noise, REACH)):
        return False
    squares = found[1]
    ring, second = _medians(squares[:, _RING]), squares[:, _SIDES + _CORNERS].topk(2).values[:, 1]
    smeared = int((second - ring > _SMEARED * noise.variance(ring).sqrt()).sum())
    return smeared >= max(2, len(squares) / 10)


def _defects(
    planes: Tensor, noise: NoiseModel, reach: int
) -> tuple[tuple[Tensor, ...], Tensor] | None:
    """Return their places, and the squares round them."""
    if not noise.deviation or min(planes.shape[1:]) < 3:
        return None
    places = _standing_out(planes, noise, reach)
    if not len(places[0]):
        return None
    squares = squares_around(planes, places)
    level = _medians(squares[:, _SIDES + _CORNERS])
    sign, deviation = (squares[:, 12] - level).sign(), noise.variance(level).sqrt()
    faulty = _is_hot(squares * sign[:, None], deviation, noise.quantum)
    if reach:
        around = (squares_around(planes, places, reach) - level[:, None]).abs().sort().values
        faulty &= (squares[:, 12] - level).abs() > _OVER_CONTRAST * around[:, -len(_RING)]
    return tuple(each[faulty] for each in places), squares[faulty]


def _standing_out(planes: Tensor, noise: NoiseModel, reach: int) -> tuple[Tensor, ...]:
    """Return the places of the few pixels that are worth a closer look."""
    times = (0.7 * _SIGNIFICANT) ** 2
    if kernels.are_faster_on(planes.device):
        limit = times * noise.deviation**2, times * noise.gain
        found = core.standing_out(to_dlpack(planes[:, None]), *limit, reach, _MOST_ALIKE, _ALIKE)
        return tuple(map(torch.from_numpy, np.stack(np.unravel_index(found, planes.shape))))
    padded = F.pad(planes, (1, 1, 1, 1), mode="reflect")
    beside = (padded[:, :-2, 1:-1] + padded[:, 2:, 1:-1]).add_(padded[:, 1:-1, :-2])
    beside = beside.add_(padded[:, 1:-1, 2:]).mul_(0.25)
    most = noise.variance(beside).mul_(times)
    steps = beside.sub_(planes).abs_()
    places = torch.nonzero(steps.square() > most, as_tuple=True)
    side = 2 * reach + 1
    around = F.pad(steps, [reach] * 4).unfold(1, side, 1).unfold(2, side, 1)[places]
    around[:, max(reach - 2, 0) : reach + 3, max(reach - 2, 0) : reach + 3] = 0
    isolated = (around > _ALIKE * steps[places][:, None, None]).sum((1, 2)) <= _MOST_ALIKE
    return tuple(each[isolated] for each in places)
