"""Batches of patches from the pieces, as they are and under made noise."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext.networks import Fluorescence
from lowlight_ext.training.adapting.noise_model import NoiseModel
from lowlight_ext.training.adapting.pieces import Part
from lowlight_ext.training.fluorescence import scenes

_SIDE = 64
_WITH_SPOTS = 0.4
_ALONE = 0.12  # The share of a stack's batches without neighbours, as its planes may come so too.


class Batch(NamedTuple):
    """The first two are N×D×H×W, and the next two of the middle planes."""

    inputs: Tensor
    probes: Tensor
    """For the `risk` of real patches."""
    goals: Tensor
    weights: Tensor
    """They bring the noise to a variance of about 1."""
    noise: Tensor
    """As `Stack` has it."""


def draw(
    rng: np.random.Generator,
    parts: Sequence[Part],
    network: Fluorescence,
    *,
    real: int,
    made: int = 0,
) -> Batch:
    """Return `real` patches, and then `made` ones."""
    sizes = np.array([part.pixels for part in parts], float)
    stacked = np.array([part.piece.shape[0] > 1 for part in parts])
    in_stack = stacked[rng.choice(len(parts), p=sizes / sizes.sum())]
    sizes *= stacked == in_stack
    chosen = [parts[index] for index in rng.choice(len(parts), real + made, p=sizes / sizes.sum())]
    side = min(_SIDE, *(part.side for part in chosen)) // network.alignment * network.alignment
    reach = network.neighbours * bool(in_stack and not (made and rng.random() < _ALONE))
    examples = [
        _example(rng, part, reach, side, index >= real) for index, part in enumerate(chosen)
    ]
    return Batch(*(torch.stack(column) for column in zip(*examples, strict=True)))


def _example(rng: np.random.Generator, part: Part, reach: int, side: int, made: bool) -> Batch:
    planes, (depth, _, width) = part.piece.planes, part.piece.shape
    middle = part.planes[rng.integers(len(part.planes))]
    top = part.rows[rng.integers(len(part.rows) - side + 1)]
    left = int(rng.integers(width - side + 1))
    # At the ends of a stack, the planes are mirrored.
    around = np.pad(np.arange(depth), reach, mode="reflect")[middle : middle + 2 * reach + 1]
    window = np.s_[around.min() : around.max() + 1, top : top + side, left : left + side]
    around, middle = around - around.min(), middle - around.min()

    goal = (planes.clean if made else planes.goal)[window]
    weights = planes.valid[window][middle] / planes.model.variance(goal[middle]).mean()
    if made and rng.random() < _WITH_SPOTS:
        light, emphasis = _spots(rng, goal, middle, planes.model, part.piece.grain)
        goal, weights = goal + light, weights * emphasis
    inputs = goal + planes.model.drawn(rng, goal) if made else planes.noisy[window]
    probe = torch.zeros_like(inputs) if made else planes.model.probes(rng, inputs)

    flips, turned = [axis for axis in (-2, -1) if rng.random() < 0.5], rng.random() < 0.5
    order = around[:: rng.choice([1, -1])].tolist()
    pictures = (inputs[order], probe[order], goal[middle], weights)
    views = [(each.mT if turned else each).flip(flips) for each in pictures]
    return Batch._make([*views, torch.tensor(part.piece.own.noise.in_stacks())])


def _spots(
    rng: np.random.Generator, scene: Tensor, middle: int, model: NoiseModel, grain: int
) -> tuple[Tensor, Tensor]:
    """The teacher has dimmed the real ones, and would pass that on. They are as wide as a grain."""
    depth, side = scene.shape[:2]
    reach = max(middle, depth - 1 - middle)
    deviations = model.variance(scene[middle, ::grain, ::grain]).sqrt()
    light, emphasis = scenes.dim_spots(rng, deviations, 2 * reach + 1)
    both = torch.cat([light[reach - middle :][:depth], emphasis[None]])[None]
    if grain > 1:
        both = F.interpolate(both, scale_factor=grain, mode="bicubic")[..., :side, :side]
    return both[0, :-1], both[0, -1]
