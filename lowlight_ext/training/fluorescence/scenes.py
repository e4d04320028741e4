"""What a batch of planes shows before the detector: N×D×H×W, from 0 to about 1."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext.networks.layers import shrink
from lowlight_ext.training import optics
from lowlight_ext.training.chance import Chance
from lowlight_ext.training.fluorescence import shapes

MARGIN = 4  # For what moves into view, or is blurred into it.
_FRAMES_IN_A_MEAN = 16
# The shares of the examples. Binned micrographs, photos, dense spots and gratings are sharp.
_KINDS = {
    "specimen": 0.21,
    "micrograph": 0.25,
    "binned": 0.1,
    "photo": 0.1,
    "spots": 0.06,
    "stars": 0.05,
    "strokes": 0.03,
    "grating": 0.03,
    "blank": 0.17,
}
_POOLS = {"micrograph": "micrograph", "binned": "micrograph", "photo": "photo"}
_DRAWN: dict[str, Callable[[Chance, int], Tensor]] = {
    "spots": shapes.dense_spots,
    "stars": shapes.stars,
    "strokes": shapes.strokes,
    "grating": shapes.gratings,
    "blank": shapes.ramps,
}
SHARP = ("binned", "photo", "spots", "stars", "strokes", "grating")

Pools = dict[str, Callable[[np.random.Generator], Tensor]]
"""Each draws a stack, on the host. There are specimens, and perhaps micrographs and photos."""


class Scenes(NamedTuple):
    planes: Tensor
    own_noise: Tensor
    """The deviation of what a real image still holds."""
    kinds: list[str]
    stack_mean: Tensor
    """Of some planes round the middle one in its stack, or else that plane itself."""


def draw(chance: Chance, pools: Pools, depth: int, side: int, with_mean: np.ndarray) -> Scenes:
    """They have a `MARGIN` round that `side`."""
    rng, side = chance.rng, side + 2 * MARGIN
    kinds = [str(each) for each in rng.choice([*_KINDS], chance.count, p=[*_KINDS.values()])]
    kinds = [kind if _POOLS.get(kind, "specimen") in pools else "specimen" for kind in kinds]
    planes = torch.zeros(chance.count, depth + 1, side, side)
    noise, flat = torch.zeros_like(planes[:, :1, :1, :1]), [True] * chance.count
    for number, kind in enumerate(kinds):
        if kind not in _DRAWN:
            stack = pools[_POOLS.get(kind, kind)](rng)
            flat[number] = len(stack) < depth or rng.random() < (0.5 if kind == "specimen" else 0.1)
            own_depth = 1 if flat[number] else depth
            patch, noise[number] = _patch(
                rng, stack, own_depth, side, _binning(rng, kind, stack), with_mean[number]
            )
            planes[number, :-1], planes[number, -1] = patch[:-1], patch[-1]
            noise[number] *= kind != "specimen"
    planes, noise = (each.to(chance.device, non_blocking=True) for each in (planes, noise))
    for kind, make in _DRAWN.items():
        for those, own in chance.those([each == kind for each in kinds]):
            planes[those] = make(own, side).expand(-1, depth + 1, -1, -1)
    for those, own in chance.some(0.4, [kind == "micrograph" for kind in kinds]):
        planes[those] = optics.blurred(planes[those], own.uniform(0.4, 1.1)).relu()
        noise[those] *= 0.7  # Its slow part, which a denoiser would keep, stays.
    for those, _ in chance.some(0.25, [kind in SHARP for kind in kinds]):
        planes[those] = planes[those].amax((1, 2, 3), keepdim=True) - planes[those]
    for those, own in chance.some(0.5, [kind in SHARP for kind in kinds]):
        planes[those] -= planes[those].amin((1, 2, 3), keepdim=True) * own.uniform(0.7, 1)
    # Scaling by the patch's own peak alone would leave no example that is nearly all noise.
    scale = planes.amax((1, 2, 3), keepdim=True).clamp_min(1e-3) ** chance.uniform(0.5, 1)
    planes, stack_mean = (planes / scale).split([depth, 1], dim=1)
    if depth > 1:
        planes = _as_volumes(chance, planes, flat)
    return Scenes(planes, noise / scale, kinds, stack_mean)


def _binning(rng: np.random.Generator, kind: str, stack: Tensor) -> int:
    if kind == "binned":
        return int(rng.integers(2, max(min(min(stack.shape[1:]) // 56, 6), 2) + 1))
    if kind == "photo":
        return int(rng.integers(1, 5))
    return 1 + (min(stack.shape[1:]) > 100 and rng.random() < (0.4 if kind != "specimen" else 0.1))


def _patch(
    rng: np.random.Generator, stack: Tensor, depth: int, side: int, binning: int, with_mean: bool
) -> tuple[Tensor, Tensor]:
    """Return `depth` neighbouring planes and a mean of more, and the noise that they hold."""
    stride = int(rng.choice([1, 1, 1, 1, 2, 2, 3])) if len(stack) > 3 * depth else 1
    span = (depth - 1) * stride + 1
    first = int(rng.integers(len(stack) - span + 1))
    middle, reach = first + span // 2, int(rng.integers(1, _FRAMES_IN_A_MEAN)) * with_mean
    start = max(middle - int(rng.integers(reach + 1)), 0)
    # Of two places the busier is taken, as most of a micrograph is background.
    lines = [_lines(rng, size, side * binning) for size in 2 * stack.shape[1:]]
    rows, columns = max(lines[:2], lines[2:], key=lambda at: _contrast(stack[middle], *at))
    planes, around = (
        _taken(stack[part], rows, columns).float()
        for part in (np.s_[first : first + span : stride], np.s_[start : start + reach + 1])
    )
    noise = _own_noise(planes[depth // 2]) / binning**0.8  # Real noise is a little correlated.
    patch = torch.cat([planes.flip(0) if rng.random() < 0.5 else planes, around.mean(0)[None]])
    patch = shrink(patch, binning).flip([axis for axis in (1, 2) if rng.random() < 0.5])
    return patch.mT if rng.random() < 0.5 else patch, noise


def _lines(rng: np.random.Generator, size: int, count: int) -> slice | Tensor:
    """Choose so many adjacent rows or columns, of an image that is mirrored if it has too few."""
    if count > size:
        return torch.from_numpy(np.pad(np.arange(size), (0, count - size), "symmetric"))
    start = int(rng.integers(size - count + 1))
    return slice(start, start + count)


def _taken(planes: Tensor, rows: slice | Tensor, columns: slice | Tensor) -> Tensor:
    return planes[..., rows, :][..., columns]


def _contrast(plane: Tensor, rows: slice | Tensor, columns: slice | Tensor) -> float:
    return float(_taken(plane, rows, columns)[::4, ::4].float().std())


def _own_noise(plane: Tensor) -> Tensor:
    """Take the finest detail of the calmest third, so that sharp structure does not count."""
    detail = plane[::2, ::2] - plane[1::2, ::2] - plane[::2, 1::2] + plane[1::2, 1::2]
    sizes = shrink(detail.abs()[None], 6).flatten()
    return 0.8 * sizes.sort().values[len(sizes) // 3]


def flow(chance: Chance, side: int, count: int) -> Tensor:
    """Return N×`count`×2×H×W steps along paths that drift and shake, in places or everywhere."""
    knots = int(chance.rng.integers(2, 8))
    field, one = (2, knots, knots), (1, 1, 1, 1)
    steady = chance.uniform(0, 1, *one) * chance.normal(1, *field) + chance.normal(1, 2, 1, 1) / 2
    shake = chance.normal(count, *field) * chance.holds(0.7, *one) + chance.normal(count, 2, 1, 1)
    steps = steady + chance.uniform(0, 1, *one) ** 2 * shake
    steps *= chance.holds(0.5, *one) | chance.holds(0.5, 1, 1, knots, knots)
    smooth = F.interpolate(steps.flatten(0, 1), (side, side), mode="bilinear", align_corners=True)
    return smooth.unflatten(0, (-1, count))


def moved(planes: Tensor, shifts: Tensor) -> Tensor:
    """Return N×1×H×W planes under each of their N×D×2×H×W shifts."""
    copies = planes.repeat_interleave(shifts.shape[1], dim=0)
    warped = optics.sampled(copies, shifts.flatten(0, 1) + optics.places_in(planes))
    return warped.view(*shifts.shape[:2], *planes.shape[2:]).relu()


def unrelated(chance: Chance, planes: Tensor, count: int) -> Tensor:
    """Return `count` other fields of view for each of N×1×H×W planes, of about its brightness."""
    sides = planes.shape[2:]
    others = [planes.roll([*map(int, chance.rng.integers(sides))], (2, 3)) for _ in range(count)]
    return torch.cat([each.mT if n % 2 else each.flip(2) for n, each in enumerate(others)], dim=1)


def _as_volumes(chance: Chance, planes: Tensor, flat: list[bool]) -> Tensor:
    """Make planes that are all alike differ, and let the light change along any stack."""
    depth, side = planes.shape[1:3]
    middle, places = (
        planes[:, depth // 2, None].clone(),
        chance.steps(depth).view(-1, 1, 1) - depth // 2,
    )
    kinds = np.where(flat, chance.rng.random(chance.count), 1)
    for those, own in chance.those(kinds < 0.25):
        others = unrelated(own, middle[those], depth).where(places != 0, middle[those])
        planes[those] = planes[those].lerp(others, own.uniform(0.3, 1.8).clamp_max(1))
    for those, own in chance.those((kinds >= 0.25) & (kinds < 0.75)):
        paths = flow(own, side, depth).cumsum(1) * own.log_uniform(0.05, 3, 1, 1, 1, 1)
        planes[those] = moved(middle[those], paths - paths[:, depth // 2, None])
    for those, own in chance.some(0.25, flat):
        # A second structure that comes and goes.
        shares = (own.normal(depth, 1, 1).cumsum(1) * own.uniform() + own.normal()).sigmoid()
        planes[those] += own.log_uniform(0.05, 1) * shares * unrelated(own, middle[those], 1)
    fading = places * 0.12 * chance.normal() * chance.holds(0.15)
    flicker = chance.log_uniform(0.02, 0.6) * chance.normal(depth, 1, 1) * chance.holds(0.08)
    return planes * (fading + flicker).exp()
