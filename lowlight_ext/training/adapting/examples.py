"""Batches of patches from the pieces, as they are and under synthetic noise."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lowlight_ext.networks import Fluorescence
from lowlight_ext.networks.fluorescence import MEAN_CELL, Mean, Stack
from lowlight_ext.networks.layers import shrink
from lowlight_ext.noise import synthetic
from lowlight_ext.noise.model import between_planes
from lowlight_ext.training.adapting.pieces import Part
from lowlight_ext.training.chance import Chance
from lowlight_ext.training.fluorescence import events

_SIDE = 64
_WITH_SPOTS = 0.4
# The share of a stack's synthetic patches without neighbours, and of a movie's without its mean,
# as their planes may come alone too.
_ALONE = 0.15
_REMEASURED = 0.08  # By about this share, another analysis finds another variance.


class Batch(NamedTuple):
    """The first is N×D×H×W, and the next three are N×1×H×W, of the middle planes."""

    noisy: Tensor
    goals: Tensor
    weights: Tensor
    """They bring the noise to a variance of about 1."""
    others: Tensor
    """The mean of the other frames."""
    share: Tensor
    """Each patch's own in the mean of all frames."""
    unrest: Tensor
    told: Tensor

    def denoised(self, network: Fluorescence) -> Tensor:
        noisy, (count, depth, side, _) = self.noisy, self.noisy.shape
        around, cells = torch.arange(count * depth).view(count, depth), side // MEAN_CELL
        stack = Stack(around, between_planes(self.told), once=True) if depth > 1 else None
        mean = self.others.lerp(noisy[:, depth // 2, None], self.share)
        shares = self.share.expand(-1, 1, cells, cells)
        return network(
            noisy.flatten(0, 1)[:, None],
            self.told,
            stack,
            Mean(mean, shares, shrink(self.unrest, MEAN_CELL)),
        )


def draw(
    rng: np.random.Generator, parts: Sequence[Part], network: Fluorescence, real: int, count: int
) -> Batch:
    """Return `count` patches, of which so many are `real` and the rest synthetic."""
    sizes = np.array([part.pixels for part in parts], float)
    stacked = np.array([part.piece.shape[1] > 1 for part in parts])
    in_stack = stacked[rng.choice(len(parts), p=sizes / sizes.sum())]
    sizes *= stacked == in_stack
    chosen = [parts[index] for index in rng.choice(len(parts), count, p=sizes / sizes.sum())]
    side = min(_SIDE, *(part.side for part in chosen)) // network.alignment * network.alignment
    reach = network.neighbours * bool(in_stack and not (count > real and rng.random() < _ALONE))
    examples = [_example(rng, part, reach, side, n < real) for n, part in enumerate(chosen)]
    return Batch(*(torch.stack(column) for column in zip(*examples, strict=True)))


def _example(rng: np.random.Generator, part: Part, reach: int, side: int, real: bool) -> Batch:
    planes, (frames, depth, _, width) = part.piece.planes, part.piece.shape
    frame, z, left = (int(rng.integers(size)) for size in (frames, depth, width - side + 1))
    top = part.rows[rng.integers(len(part.rows) - side + 1)]
    # At the ends of a stack, the planes are mirrored.
    around = np.pad(np.arange(depth), reach, mode="reflect")[z : z + 2 * reach + 1]
    distinct, around = np.unique(around, return_inverse=True)
    area, middle = np.s_[top : top + side, left : left + side], int(around[reach])
    noisy, goal, valid = (each[frame, distinct[0] : distinct[-1] + 1, *area] for each in planes[:3])
    noise, told = planes.noise, part.piece.own.noise.told()[0]
    told[:2] *= torch.from_numpy(rng.lognormal(0, _REMEASURED, 2))
    weights = valid[middle] / noise.variance(goal[middle]).mean()

    own, mean = (noisy if real else goal)[middle], part.piece.means[not real][z, *area]
    others = mean + (mean - own) / max(frames - 1, 1)
    unrest = part.piece.unrest[z, *area]
    if not real:
        if rng.random() < _WITH_SPOTS:
            # The starting weights have dimmed the real ones, and would pass that on.
            deviations = noise.variance(own).sqrt() * max(float(told[2]), 1)
            half = max(middle, len(goal) - 1 - middle)
            spots = events.dim_spots(
                Chance(rng, 1, goal.device), deviations[None, None], 2 * half + 1
            )
            goal = goal + spots.light[0, half - middle :][: len(goal)]
            others, weights = others + spots.others[0, 0], weights * (1 + spots.emphasis[0, 0])
        frames = 1 if rng.random() < _ALONE else frames
        drawn = synthetic.noise_on(rng, noise, torch.cat([goal, others[None]]))
        noisy, others = goal + drawn[:-1], others + drawn[-1] / max(frames - 1, 1) ** 0.5

    flips, order = [a for a in (-2, -1) if rng.random() < 0.5], around[:: rng.choice([1, -1])]
    middles = [each[None].flip(flips) for each in (goal[middle], weights, others, unrest)]
    return Batch._make(
        [
            noisy[order.tolist()].flip(flips),
            *middles[:3],
            torch.full((1, 1, 1), 1 / frames),
            middles[3],
            told,
        ]
    )
