"""What a few planes of a stack or a time-lapse show, before the detector: D×H×W, from 0 to 1."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext.networks.layers import shrink
from lowlight_ext.training.noise import log_uniform, normal
from lowlight_ext.training.patches import random_crop

_MARGIN = 4  # For what moves into view.
# Errors on spots count this much more. More keeps their height better, and makes more of noise.
_SPOT_WEIGHT = 2.0


def _grain(plane: Tensor) -> float:
    """Estimate the deviation of the noise that a clean image still holds."""
    detail = plane[::2, ::2] - plane[1::2, ::2] - plane[::2, 1::2] + plane[1::2, 1::2]
    return 0.6 * float(detail.abs().mean())


def _patch(rng: np.random.Generator, stack: Tensor, depth: int, side: int) -> Tensor:
    """Return `depth` neighbouring planes if the stack has them, and else one."""
    stride = int(rng.choice([1, 1, 1, 1, 2, 2, 3])) if len(stack) > 3 * depth else 1
    span = (depth - 1) * stride + 1 if len(stack) >= depth else 1
    first = int(rng.integers(len(stack) - span + 1))
    planes = stack[first : first + span : stride]
    # Of two places the busier is taken, as most of a micrograph is background.
    crops = (random_crop(planes, side, rng) for _ in range(2))
    patch = max(crops, key=lambda crop: float(crop[len(crop) // 2, ::4, ::4].float().std())).float()
    flips = [axis for axis in range(3) if rng.random() < 0.5]
    return (patch.transpose(1, 2) if rng.random() < 0.5 else patch).flip(flips)


def _moving(rng: np.random.Generator, plane: Tensor, depth: int) -> Tensor:
    """Let a plane drift, shake and flow, in places or everywhere."""
    side, times = plane.shape[-1], torch.arange(depth).view(-1, 1, 1, 1) - depth // 2
    knots = int(rng.integers(2, 8))
    steps = rng.random() * normal(rng, (1, 2, knots, knots)) + normal(rng, (1, 2, 1, 1)) / 2
    shake = rng.random() ** 2 * normal(rng, (depth, 2, knots, knots)).cumsum(0)
    paths = (times * steps + shake - shake[depth // 2]) * log_uniform(rng, 0.05, 3)
    if rng.random() < 0.5:
        paths *= normal(rng, (knots, knots)) > 0
    paths = F.interpolate(paths, (side, side), mode="bilinear", align_corners=True)
    places = torch.stack(torch.meshgrid(*[torch.arange(side)] * 2, indexing="xy")) + paths
    grid = (places * (2 / (side - 1)) - 1).permute(0, 2, 3, 1)
    planes = plane.expand(depth, 1, -1, -1)
    return F.grid_sample(planes, grid, "bicubic", "reflection", align_corners=True)[:, 0].relu()


def scene(
    rng: np.random.Generator, example: Callable[[], Tensor], depth: int, side: int, *, real: bool
) -> tuple[Tensor, float]:
    """Return planes from the stacks that `example` draws, and the grain that is left in them."""
    stack, wider = example(), side + 2 * _MARGIN * (depth > 1)
    animated = depth > 1 and (len(stack) < depth or rng.random() < (0.1 if real else 0.5))
    binning = 2 if real and min(stack.shape[1:]) > 1.5 * side and rng.random() < 0.4 else 1

    def another(source: Tensor, planes: int) -> Tensor:
        return shrink(_patch(rng, source, planes, wider * binning), binning)

    planes = another(stack, 1 if animated else depth)
    grain = _grain(planes[len(planes) // 2]) if real else 0.0
    if real and rng.random() < 0.4:
        sigma = rng.uniform(0.4, 1.1)
        planes = torch.from_numpy(gaussian_filter(planes.numpy(), sigma, axes=(1, 2), truncate=3))
        grain *= 0.7  # Its slow part, which a denoiser would keep, stays.
    if animated:
        kind = rng.random()
        if kind < 0.22:
            # Other fields of view, which may share a haze with this one.
            others = torch.cat([another(stack, 1) for _ in range(depth)])
            planes = planes.lerp(others, min(rng.uniform(0.3, 1.8), 1))
        elif kind < 0.7:
            planes = _moving(rng, planes, depth)
        if rng.random() < 0.25:
            # A second structure that comes and goes.
            shares = (normal(rng, (depth, 1, 1)).cumsum(0) * rng.random() + rng.normal()).sigmoid()
            planes = planes + log_uniform(rng, 0.05, 1) * shares * another(stack, 1)
    planes = planes.expand(depth, -1, -1)
    if depth > 1:
        planes = _disturbed(rng, planes, lambda: another(stack, 1))
        planes = planes[:, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
    # Scaling by the patch's own peak alone would leave no example that is nearly all noise.
    scale = float(planes.max().clamp_min(1e-3)) ** rng.uniform(0.5, 1)
    return planes / scale, grain / scale


def _disturbed(rng: np.random.Generator, planes: Tensor, another: Callable[[], Tensor]) -> Tensor:
    """Add bleaching, a flickering lamp, or a jump of the stage."""
    depth, kind = len(planes), rng.random()
    times = torch.arange(depth).view(-1, 1, 1) - depth // 2
    if kind < 0.1:
        return planes * (times * rng.normal(0, 0.12)).exp()
    if kind < 0.2:
        return planes * (log_uniform(rng, 0.02, 0.6) * normal(rng, times.shape)).exp()
    if kind < 0.25:
        jump = int(rng.integers(1, depth // 2 + 1)) * int(rng.choice([-1, 1]))
        return torch.where(times / jump >= 1, another(), planes)
    return planes


def dim_spots(rng: np.random.Generator, deviations: Tensor, depth: int) -> tuple[Tensor, Tensor]:
    """Return the light of spots not far above this H×W noise, and how much each pixel counts."""
    side = len(deviations)
    count = max(int(log_uniform(rng, 1, 12 if rng.random() < 0.85 else 60) * (side / 64) ** 2), 1)
    rows, columns, starts = _spots(rng, depth, side, count)
    typical = log_uniform(rng, 3.5 if depth > 1 else 4, 12 if rng.random() < 0.85 else 50)
    amounts = deviations[*starts] * typical * (rng.uniform(0.05, 0.4) * normal(rng, (count,))).exp()
    shapes = (rows[:, depth // 2].T @ columns[:, depth // 2]) / (rows.max() + 1e-6)
    light = torch.einsum("ndy,ndx->dyx", rows * amounts[:, None, None], columns)
    return light, 1 + _SPOT_WEIGHT * (4 * shapes).clamp_max(1)


def _spots(
    rng: np.random.Generator, depth: int, side: int, count: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return round spots, as count×D×side profiles along Y and along X, and where each starts.

    A spot in focus has a sum of squares of 1. They stand still, wander, blink or pass the focus.
    """
    sigma = log_uniform(rng, 0.58, 1.9) * rng.lognormal(0, 0.08, (count, 1))
    starts, times = rng.uniform(0, side - 1, (2, count, 1)), np.arange(depth) - depth // 2
    places, kind = starts + 0 * times, rng.random()
    brightness: NDArray[np.floating] = np.ones((count, depth))
    if depth > 1 and 0.3 < kind < 0.55:
        walk = rng.normal(size=places.shape).cumsum(2) + rng.normal(size=starts.shape) * times
        places = places + log_uniform(rng, 0.1, 5) * (walk - walk[..., depth // 2, None])
    elif depth > 1 and 0.55 < kind < 0.75:
        brightness = 1.0 * (rng.random(brightness.shape) < rng.uniform(0.15, 0.7))
    elif depth > 1 and kind > 0.75:
        focus = rng.uniform(-0.6, 0.6, (count, 1)) * depth
        brightness = np.exp(-(((times - focus) / log_uniform(rng, 0.5, 3)) ** 2) / 2)
    distances = ((np.arange(side) - places[..., None]) / sigma[..., None]).clip(-6, 6)
    rows, columns = np.exp(-(distances**2) / 2)
    rows *= (brightness / (sigma * np.pi**0.5))[..., None]
    return (
        torch.from_numpy(rows).float(),
        torch.from_numpy(columns).float(),
        torch.from_numpy(starts[..., 0].round().astype(np.int64)),
    )


def bead(rng: np.random.Generator, side: int) -> Tensor:
    """Return a disc or a bar of height 1, with the soft edge that optics give it."""
    rows, columns = np.ogrid[:side, :side]
    row, column = rng.uniform(0, side, 2)
    length = rng.uniform(0, 30) * (rng.random() < 0.25)
    distance = np.hypot(rows - row, (abs(columns - column) - length).clip(0))
    shape = gaussian_filter(1.0 * (distance < log_uniform(rng, 0.8, 9)), rng.uniform(0.3, 1.6))
    return torch.from_numpy(shape if rng.random() < 0.5 else shape.T).float()
