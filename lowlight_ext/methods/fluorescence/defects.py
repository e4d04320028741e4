"""Finds hot and dead pixels: single ones and pairs, sharper than any optics could draw them."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext.engine import kernels
from lowlight_ext.networks.layers import mirrored, pad_with_mirror
from lowlight_ext.noise.model import NoiseModel
from lowlight_ext.numeric import Value, sent
from lowlight_ext.ops.native import core, to_dlpack

# In deviations of the noise. The network deals with weaker ones, and knows them better from spots.
_SIGNIFICANT = 12
_SUSPECT = (0.7 * _SIGNIFICANT) ** 2
_RAREST = 128  # Where shapes are fixed, one pixel in so many is looked at closely.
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

Places = tuple[Tensor, ...]


def squares_around(planes: Tensor, places: Places, reach: int = 2) -> Tensor:
    """Return the pixels round some places in N×H×W planes, along a last axis."""
    steps = torch.arange(-reach, reach + 1, device=planes.device)
    rows, columns = (
        mirrored(centres[..., None] + steps, side)
        for centres, side in zip(places[1:], planes.shape[1:], strict=True)
    )
    return planes[places[0][..., None, None], rows[..., None], columns[..., None, :]].flatten(-2)


def _at(squares: Tensor, places: list[int]) -> Tensor:
    return squares.index_select(-1, sent(torch.tensor(places, device="cpu"), squares.device))


def _medians(rows: Tensor) -> Tensor:
    """On CUDA, torch.median raises if the caller has asked for deterministic algorithms."""
    return rows.sort().values[..., (rows.shape[-1] - 1) // 2]


def _second(squares: Tensor) -> Tensor:
    """The brightest neighbour may be the other half of a pair."""
    return _at(squares, _SIDES + _CORNERS).topk(2).values[..., 1]


def _is_hot(squares: Tensor, deviation: Tensor, quantum: Value) -> Tensor:
    """Say for each of the `squares_around` whether its middle pixel is hot."""
    own, ring = squares[..., 12], _medians(_at(squares, _RING))
    spill = _at(squares, _SIDES).topk(3, largest=False).values.mean(dim=-1) - ring
    clear = own - _second(squares) > _SIGNIFICANT * deviation + _LEAST_QUANTA * quantum
    return clear & (spill < _SPILL * (own - ring) + deviation)


def without_defects(planes: Tensor, noise: NoiseModel, reach: int = REACH) -> Tensor:
    """Return N×H×W planes in which hot and dead pixels have the median of their neighbours."""
    if not (found := _defects(planes, noise, reach)):
        return planes
    places, squares, faulty = found
    mended = _medians(_at(squares, _SIDES + _CORNERS))
    return planes.index_put(places, mended.where(faulty, squares[..., 12]))


def shows_points(planes: Tensor, noise: NoiseModel) -> Value:
    """Return whether the optics are sharper than the pixels, as in a binned field of stars.

    Real points then pass for hot pixels. But many light further pixels, and a fault does not.
    """
    if not (found := _defects(planes, noise, REACH)):
        return False
    _, squares, faulty = found
    ring = _medians(_at(squares, _RING))
    smeared = faulty & (_second(squares) - ring > _SMEARED * noise.variance(ring).sqrt())
    return smeared.sum() >= (faulty.sum() / 10).clamp_min(2)


def _defects(planes: Tensor, noise: NoiseModel, reach: int) -> tuple[Places, Tensor, Tensor] | None:
    """Return some places, the squares round them, and which are faulty."""
    is_traced = isinstance(noise.deviation, Tensor)
    if not is_traced and (not noise.deviation or min(planes.shape[1:]) < 3):
        return None
    if is_traced or not planes.is_cpu:  # To count them would be to wait for the device.
        places, faulty = _standing_out_most(planes, noise, reach)
    elif len((places := _standing_out(planes, noise, reach))[0]):
        faulty = torch.ones_like(places[0], dtype=torch.bool)
    else:
        return None
    squares = squares_around(planes, places)
    level = _medians(_at(squares, _SIDES + _CORNERS))
    height, deviation = squares[..., 12] - level, noise.variance(level).sqrt()
    faulty = faulty & _is_hot(squares * height.sign()[..., None], deviation, noise.quantum)
    if reach:
        around = (squares_around(planes, places, reach) - level[..., None]).abs()
        faulty = faulty & (height.abs() > _OVER_CONTRAST * around.topk(len(_RING)).values[..., -1])
    return places, squares, faulty


def _searched(planes: Tensor, noise: NoiseModel, reach: int) -> Places:
    line = _SUSPECT * noise.deviation**2, _SUSPECT * noise.gain
    found = core.standing_out(to_dlpack(planes[:, None]), *line, reach, _MOST_ALIKE, _ALIKE)
    return tuple(map(torch.from_numpy, np.stack(np.unravel_index(found, planes.shape))))


@kernels.natively(_searched)
def _standing_out(planes: Tensor, noise: NoiseModel, reach: int) -> Places:
    """Return the places of the few pixels that are worth a closer look."""
    steps, limit = _steps(planes, noise)
    places = torch.nonzero(steps.square() > limit, as_tuple=True)
    isolated = _are_isolated(steps, places, reach)
    return tuple(each[isolated] for each in places)


def _standing_out_most(planes: Tensor, noise: NoiseModel, reach: int) -> tuple[Places, Tensor]:
    """Return a fixed number of places, as N×1×K, and which of them are `_standing_out`."""
    steps, limit = _steps(planes.detach(), noise)
    count, height, width = planes.shape
    excess = (steps.square() / (limit + 1e-30)).flatten(1)[:, None]
    excess, flat = excess.topk((height * width + _RAREST - 1) // _RAREST)
    numbers = torch.arange(count, device=planes.device)[:, None, None].expand_as(flat)
    rows = flat // (flat.new_zeros(()) + width)
    places = numbers, rows, flat - rows * width
    return places, (excess > 1) & (noise.deviation > 0) & _are_isolated(steps, places, reach)


def _steps(planes: Tensor, noise: NoiseModel) -> tuple[Tensor, Tensor]:
    """Return each pixel's step from its neighbours, and the square of one that is suspect."""
    padded = pad_with_mirror(planes, 1, 1, 1, 1)
    beside = (padded[:, :-2, 1:-1] + padded[:, 2:, 1:-1]).add_(padded[:, 1:-1, :-2])
    beside = beside.add_(padded[:, 1:-1, 2:]).mul_(0.25)
    return (beside - planes).abs_(), noise.variance(beside).mul_(_SUSPECT)


def _are_isolated(steps: Tensor, places: Places, reach: int) -> Tensor:
    inner = (places[0], *(each + reach for each in places[1:]))
    around = squares_around(F.pad(steps, [reach] * 4), inner, reach)
    far = torch.arange(-reach, reach + 1, device=steps.device).abs() > 2
    alike = (around > _ALIKE * steps[places][..., None]) & (far[:, None] | far).flatten()
    return alike.sum(-1) <= _MOST_ALIKE
