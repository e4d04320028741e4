"""Tells fluorescence that was exported as RGB from a photo, however dark."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from lowlight_ext.image.cells import Cell

_SIDE, _BLOCK = 80, 3  # A cell is judged by at most 80×80 means of 3×3 samples.
_GROUND = 0.15  # Of the signal: what is no brighter is the ground.
_EMPTY = 0.08  # Of the strongest channel's signal. JPEG leaks less, and a photo has more.
_STRUCTURE = 7  # How much larger steps between the means must be than noise would make them.
# Light and shade move a photo's colours together, where stains mark different things. Each pair
# is a correlation of the channels' edges that stains stay under, and the share of ground that it
# takes to be sure. They lean towards photos, as a night scene has a dark ground too.
_UNRELATED = ((0.35, 0.2), (0.6, 0.45), (0.7, 0.65))
_MAGENTA_AND_GREEN = (0.75, 0.2)
_ENOUGH = 4  # Cells that show a photo, after which no more are read.


def shows_stains(cells: Iterable[Cell]) -> bool:
    """Return whether most of those RGB cells that show anything show stains on a dark ground."""
    votes: list[bool | None] = []
    for cell in cells:
        with np.errstate(over="ignore", invalid="ignore"):
            votes.append(_vote(_samples(cell)))
        if votes.count(False) == _ENOUGH:
            return False
    return votes.count(True) > 2 * votes.count(False)


def _samples(cell: Cell) -> NDArray[np.float32]:
    step = -(-max(cell.pixels.shape[1:]) // (_SIDE * _BLOCK))
    part = [slice(0, side - side % (step * _BLOCK), step) for side in cell.pixels.shape[1:]]
    samples = cell.pixels[:, *part].astype(np.float32, order="C")
    if cell.alpha is not None:
        samples[:, cell.alpha[*part] == 0] = np.nan
    return samples


def _vote(samples: NDArray[np.float32]) -> bool | None:
    """Return None for a cell that shows nothing but noise."""
    lines = np.sum([samples[:, start::_BLOCK] for start in range(_BLOCK)], axis=0)
    means = np.sum([lines[:, :, start::_BLOCK] for start in range(_BLOCK)], axis=0) / _BLOCK**2
    seen = _finite(means)
    if min(means.shape[1:]) < 8 or seen.shape[1] < 64:
        return None
    ordered, count = np.sort(seen, axis=1), seen.shape[1]
    floor = ordered[:, count // 50]
    signal = ordered[:, -1 - count // 1000] - floor
    if not signal.max() > 0:
        return None
    ground = np.mean((seen - floor[:, None]).max(axis=0) < _GROUND * signal.max())
    if ground < _GROUND or floor.max() > signal.max():
        return False
    if signal.min() < _EMPTY * signal.max():
        return True

    down, across = means[:, 2:] - means[:, :-2], means[:, :, 2:] - means[:, :, :-2]
    edges = np.concatenate([_finite(down), _finite(across)], axis=1) / signal.max()
    sizes = np.sqrt(np.square(edges).sum(axis=1))
    fine = np.sort(abs(_finite(np.diff(samples[:, ::4]))), axis=1) / signal.max()
    if not sizes.all() or not fine.size:
        return None
    noise = fine[:, fine.shape[1] // 2] / 0.675 / _BLOCK  # From the median, as for a Gaussian.
    if (sizes < _STRUCTURE * noise * np.sqrt(edges.shape[1])).all():
        return None
    correlation = np.einsum("ap,bp->ab", edges, edges) / sizes / sizes[:, None]
    red_green, red_blue, green_blue = correlation[np.triu_indices(3, 1)]
    if red_blue > 0.99:
        return bool(red_green < _MAGENTA_AND_GREEN[0] and ground >= _MAGENTA_AND_GREEN[1])
    closest = max(red_green, red_blue, green_blue)
    return any(closest < most and ground >= least for most, least in _UNRELATED)


def _finite(colours: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the C×P pixels of C×H×W colours that are finite in all channels."""
    flat = colours.reshape(len(colours), -1)
    finite = np.isfinite(flat).all(axis=0)
    return flat if finite.all() else flat[:, finite]
