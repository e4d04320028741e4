"""Tells fluorescence that was exported as RGB from photos, however dark.

One image has to leave no doubt. A set need not, as the hints of its images add up.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from lowlight_ext.engine import running
from lowlight_ext.image.cells import Cell
from lowlight_ext.methods import estimators
from lowlight_ext.noise import estimator
from lowlight_ext.noise.patches import windows_of

_SIDE, _BLOCK = 80, 3  # A cell is judged by at most 80×80 means of 3×3 samples.
_GROUND = 0.15  # Of the signal: what is no brighter is the ground.
_EMPTY = 0.08  # Of the strongest channel's signal. JPEG leaks less, and most photos have more.
_ONE_LAMP = 0.67  # The mean correlation of the channels' levels. What JPEG leaks has less.
_STRUCTURE = 6  # How much larger steps between the means must be than noise would make them.
# Light and shade move a photo's colours together, where stains mark different things. Each pair
# is a correlation of the channels' edges that stains stay under, and the share of ground that it
# takes to be sure. They lean towards photos, as a night scene has a dark ground too.
_UNRELATED = ((0.35, 0.2), (0.6, 0.45), (0.7, 0.65))
_MAGENTA_AND_GREEN = (0.75, 0.2)
_PATCHES = 5  # Of a cell, in which noise is measured.
_ENOUGH = 4  # Cells that show a photo, after which no more are read.

# Evidence is positive for stains. A hint is at most 1 either way, so no odd image turns a set.
CERTAIN = 2.0
_CONVINCING = 0.6  # A sum that one clear hint reaches, as a control beside a blank well must.
_COMPANY = 0.25, (-1.5, 0.5)  # The weight of a run's other images, and the limits of their sum.
_COARSE_SIDE = 48  # Hints come from so many means each way, in which little noise is left.
_VISIBLE = 7  # The signal over the mean step between them. Noise alone gives about 5.
_LEAST_LEVELS = 2  # Of a signal in integers, as JPEG leaves a blank field uneven by less.
_LEANING = 0.2  # Towards photos, of each hint.
# Where each measure says nothing either way, and the change that makes it a whole hint. They lie
# between 700 photos, half of them at night, and 70 micrographs.
_EVEN_GROUND, _EVEN_CORRELATION, _EVEN_ALIGNMENT = (0.5, 0.4), (0.55, 0.4), (0.17, 0.15)
_ONE_LIGHT = 0.8  # Colours that all correlate more are a photo's, even on black, as stars are.


@dataclass(eq=False)
class _Unrelated:
    """A cell whose channels differ as stains do, unless noise, which is unrelated too, does it."""

    samples: NDArray[np.float32]
    most_noise: NDArray[Any]
    """The deviation up to which each channel's edges stand out."""


def are_stains(evidence: Sequence[float], company: float = 0.0) -> bool:
    """Judge images of one kind. `company` sums the evidence of the others in their run."""
    weight, limits = _COMPANY
    total = sum(evidence) + float(np.clip(weight * company, *limits))
    return total >= _CONVINCING and (len(evidence) > 1 or CERTAIN in evidence)


def evidence_of(cells: Sequence[Cell], *, from_camera: bool = False) -> float:
    """Return how much an RGB image speaks for stains. A blank one says nothing."""
    if from_camera:
        return -1.0
    if shows_stains(cells):
        return CERTAIN
    with np.errstate(all="ignore"):
        hints = [hint for cell in cells if (hint := _hint(cell)) is not None]
    return float(np.mean(hints)) if hints else 0.0


def shows_stains(cells: Iterable[Cell]) -> bool:
    """Return whether most of those RGB cells that show anything show stains on a dark ground."""
    votes: list[bool | _Unrelated | None] = []
    for cell in cells:
        with np.errstate(over="ignore", invalid="ignore"):
            step = -(-max(cell.pixels.shape[1:]) // (_SIDE * _BLOCK))
            votes.append(_vote(_samples(cell, step, _BLOCK)))
        if votes.count(False) == _ENOUGH:
            return False
    # Noise takes time to measure, so no more cells are confirmed than it takes.
    needed = 2 * votes.count(False) + 1 - votes.count(True)
    for vote in votes:
        if needed > 0 and isinstance(vote, _Unrelated):
            needed -= bool((_deviations(vote.samples) <= vote.most_noise).any())
    return needed <= 0


def _samples(cell: Cell, step: int, block: int) -> NDArray[np.float32]:
    part = [slice(0, side - side % (step * block), step) for side in cell.pixels.shape[1:]]
    samples = cell.pixels[:, *part].astype(np.float32, order="C")
    if cell.alpha is not None:
        samples[:, cell.alpha[*part] == 0] = np.nan
    return samples


def _vote(samples: NDArray[np.float32]) -> bool | _Unrelated | None:
    """Return None for a cell that shows nothing."""
    if (field := _field(samples, _BLOCK)) is None:
        return None
    means, floor, signal, ground = field
    if ground < _GROUND or floor.max() > signal.max():
        return False
    if signal.min() < _EMPTY * signal.max():
        # Under a coloured lamp, the weak channels still rise with the strong one.
        correlations = np.nan_to_num(np.corrcoef(_finite(means)))[np.triu_indices(3, 1)]
        return bool(correlations.mean() < _ONE_LAMP)

    down, across = means[:, 2:] - means[:, :-2], means[:, :, 2:] - means[:, :, :-2]
    edges = np.concatenate([_finite(down), _finite(across)], axis=1) / signal.max()
    sizes = np.sqrt(np.square(edges).sum(axis=1))
    if not sizes.all():
        return None
    if not _are_unrelated(np.einsum("ap,bp->ab", edges, edges) / sizes / sizes[:, None], ground):
        return False
    steps = sizes * signal.max() / np.sqrt(edges.shape[1])
    return _Unrelated(samples, steps / _STRUCTURE * _BLOCK / 2**0.5)


def _are_unrelated(correlation: NDArray[Any], ground: float) -> bool:
    red_green, red_blue, green_blue = correlation[np.triu_indices(3, 1)]
    if red_blue > 0.99:
        return bool(red_green < _MAGENTA_AND_GREEN[0] and ground >= _MAGENTA_AND_GREEN[1])
    closest = max(red_green, red_blue, green_blue)
    return any(closest < most and ground >= least for most, least in _UNRELATED)


def _deviations(samples: NDArray[np.float32]) -> NDArray[np.float64]:
    """Return each channel's noise, from a few patches."""
    windows = windows_of(samples, max(samples.shape[1:]) // 3)
    patches = windows.reshape(len(samples), -1, *windows.shape[-2:]).astype(np.float64)
    patches = patches[:, np.isfinite(patches).all(axis=(0, 2, 3))]
    few = patches[:, :: -(-patches.shape[1] // _PATCHES) or 1]
    with running(torch.device("cpu")):
        return estimator.deviations_of(estimators.read_grey, list(few))


def _hint(cell: Cell) -> float | None:
    """Weigh a dark ground, unrelated colours, and edges that ignore the horizon."""
    block = max(max(cell.pixels.shape[1:]) // _COARSE_SIDE, _BLOCK)
    if (field := _field(_samples(cell, 1, block), block)) is None:
        return None
    means = field.means / field.signal.max()
    down, across = (
        means[:, 2:, 1:-1] - means[:, :-2, 1:-1],
        means[:, 1:-1, 2:] - means[:, 1:-1, :-2],
    )
    slopes = _finite(across + 1j * down)
    steps = abs(_finite(np.diff(field.means)))
    least = _LEAST_LEVELS * (cell.pixels.dtype.kind != "f")
    if not slopes.size or not (field.signal > _VISIBLE * steps.mean(axis=1) + least).any():
        return None

    slope = slopes.sum(axis=0)
    parallel, upright = (np.sum(abs(slope) * np.exp(n * np.angle(slope))) for n in (2j, 4j))
    alignment = np.hypot(abs(parallel), upright.real) / abs(slope).sum()
    hint = _margin(field.ground, *_EVEN_GROUND) - _margin(alignment, *_EVEN_ALIGNMENT)
    if np.nanmax(np.ptp(means, axis=0)) > 0:  # Grey has no colours to compare.
        correlation = np.nan_to_num(np.corrcoef(np.hstack([slopes.real, slopes.imag]))).min()
        if correlation > _ONE_LIGHT:
            return -1.0
        hint -= _margin(correlation, *_EVEN_CORRELATION)
    return float(np.clip(np.nan_to_num(hint) - _LEANING, -1, 1))


def _margin(measure: float, even: float, whole: float) -> float:
    return (measure - even) / whole


class _Field(NamedTuple):
    means: NDArray[np.float32]
    floor: NDArray[np.float32]
    signal: NDArray[np.float32]
    """How far each channel rises above its floor."""
    ground: float
    """The share that stays near the floor in all channels."""


def _field(samples: NDArray[np.float32], block: int) -> _Field | None:
    """Average blocks. Return None if they are too few, or all the same."""
    lines = np.sum([samples[:, start::block] for start in range(block)], axis=0)
    means = np.sum([lines[:, :, start::block] for start in range(block)], axis=0) / block**2
    seen = _finite(means)
    if min(means.shape[1:]) < 8 or seen.shape[1] < 64:
        return None
    ordered, count = np.sort(seen, axis=1), seen.shape[1]
    floor = ordered[:, count // 50]
    signal = ordered[:, -1 - count // 1000] - floor
    if not signal.max() > 0:
        return None
    ground = np.mean((seen - floor[:, None]).max(axis=0) < _GROUND * signal.max())
    return _Field(means, floor, signal, float(ground))


def _finite(colours: NDArray[Any]) -> NDArray[Any]:
    """Return the C×P pixels of C×H×W colours that are finite in all channels."""
    flat = colours.reshape(len(colours), -1)
    finite = np.isfinite(flat).all(axis=0)
    return flat if finite.all() else flat[:, finite]
