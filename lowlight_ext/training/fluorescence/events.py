"""What changes along time, and faint things that must not pass for noise. All are in photons."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lowlight_ext.networks.fluorescence import MEAN_CELL
from lowlight_ext.networks.layers import box_blur, shrink
from lowlight_ext.training import optics
from lowlight_ext.training.chance import Chance
from lowlight_ext.training.fluorescence import scenes, shapes

_SPOTS_PER_PIXEL = 40 / 64**2  # At most.
# Errors on them count this much more. More keeps their height, and makes more of noise.
_ON_SPOTS, _ON_EVENTS = 3.0, 6.0
_RARE = 0.12  # The share of changes that few other frames have.
_CELLS, _POSES = 6, 4
# In deviations after a matched filter. Noise alone often reaches the first, and seldom the second.
_DOUBTFUL, _CLEAR = 3.5, 5.0


class Addition(NamedTuple):
    light: Tensor
    """N×D×H×W."""
    others: Tensor
    """What the mean of the other frames shows of it."""
    emphasis: Tensor
    """How much more errors count there."""
    unrest: Tensor
    """The variance along time of the means of cells."""


def unrest_between(chance: Chance, frame: Tensor, others: Tensor) -> Tensor:
    """Guess an `Addition.unrest` from one frame, without giving away where that one differs."""
    cells = shrink(frame - others, MEAN_CELL)
    squares = (cells - box_blur(cells)).square()
    usual = squares.lerp(box_blur(squares), chance.uniform(0.4, 1)) * chance.log_uniform(0.5, 4)
    return usual * (chance.log_uniform(0.005, 1) ** chance.holds(_RARE))


def other_frames(chance: Chance, plane: Tensor, stack_mean: Tensor) -> Tensor:
    """Return the mean of a movie's other frames: still, adrift, morphing or unrelated."""
    side, kinds, others = plane.shape[3], chance.rng.random(chance.count), plane.clone()
    for those, own in chance.those(kinds < 0.27):
        reach = own.log_uniform(0.1, 8)
        paths = scenes.flow(own, side, _POSES).cumsum(1)
        now = paths[:, :1].lerp(paths[:, -1:], own.uniform(-0.3, 1, 1, 1, 1, 1))
        shifts = (paths - now) * reach[..., None] / 2
        mean = scenes.moved(plane[those], shifts).mean(1, keepdim=True)
        # So few poses would leave sharper ghosts than many frames do.
        moving = shifts.square().sum(2).mean(1, keepdim=True).sqrt().div(reach / 2).clamp_max(1)
        others[those] = mean.lerp(optics.blurred(mean, reach * own.uniform(0, 0.5)), moving)
    for those, _ in chance.those((kinds >= 0.27) & (kinds < 0.42)):
        others[those] = stack_mean[those]
    for those, own in chance.those((kinds >= 0.42) & (kinds < 0.55)):
        foreign = scenes.unrelated(own, plane[those], int(own.rng.choice([1, 3, 8])))
        blend = own.uniform(0.3, 2.5).clamp_max(1)
        others[those] = plane[those].lerp(foreign.mean(1, keepdim=True), blend)
    for those, own in chance.those((kinds >= 0.55) & (kinds < 0.65)):
        # Some objects have moved, or come, and the rest stand still.
        where = (6 * (shapes.smooth_field(own, side, own.log_uniform(2, 12)) - 0.5)).sigmoid()
        others[those] = plane[those].lerp(
            optics.blurred(plane[those], own.log_uniform(1, 12)), where
        )
    exposure = chance.log_uniform(0.01, 0.6) * chance.normal() * chance.holds(0.22)
    return others.relu() * exposure.exp()


def activity(chance: Chance, deviations: Tensor) -> Addition:
    """Return cell bodies, of which some are brighter or dimmer in this frame than in most."""
    side = deviations.shape[3]
    bodies = shapes.discs(chance, side, _CELLS)
    sizes = bodies.square().sum((2, 3), keepdim=True).sqrt() + 1
    noise = (bodies * deviations).sum((2, 3), True) / bodies.sum((2, 3), True).clamp_min(1e-3)
    clarity = chance.log_uniform(2.5, 25) * (0.6 * chance.normal(_CELLS, 1, 1)).exp()
    active = chance.holds(0.4, _CELLS, 1, 1)
    events = clarity * noise / sizes
    resting = events * chance.log_uniform(0.4, 5) * chance.holds(0.8)
    usual = events * chance.uniform(0, 0.3, _CELLS, 1, 1)
    fallen = chance.holds(0.15, _CELLS, 1, 1)
    now, mostly = (events * active).where(~fallen, usual), usual.where(~fallen, events * active)
    light, others = (((resting + each) * bodies).sum(1, keepdim=True) for each in (now, mostly))
    duty = chance.log_uniform(0.02, 0.3).where(chance.holds(1 - _RARE), 0.004)
    duty = duty * (active | chance.holds(0.8, _CELLS, 1, 1))
    unrest = (duty * shrink(events * bodies, MEAN_CELL) ** 2).sum(1, keepdim=True)
    # On resting cells too, or the network would take a doubt for an event.
    emphasis = _ON_EVENTS * (bodies * (0.5 + 0.5 * active)).sum(1, keepdim=True).clamp_max(1)
    return Addition(light, others, emphasis, unrest)


def absent_spots(chance: Chance, deviations: Tensor) -> Addition:
    """Return spots that many other frames show, and this one does not."""
    light, _, emphasis, _ = dim_spots(chance, deviations, 1)
    duty = chance.uniform(0.3, 1)
    unrest = duty * (1 - duty) * shrink(light, MEAN_CELL) ** 2
    return Addition(0 * light, light * duty, emphasis, unrest)


def dim_spots(chance: Chance, deviations: Tensor, depth: int) -> Addition:
    """Return spots not far above this noise. They stand still, wander, blink or pass the focus."""
    side = deviations.shape[3]
    most, one = max(int(_SPOTS_PER_PIXEL * side**2), 1), (1, 1)
    counts = chance.log_uniform(most / 40, most / 3) * (1 + 2 * chance.holds(0.15))
    places = chance.uniform(0, side - 1, 2, 1, most)
    sigma = chance.log_uniform(0.56, 1.8, *one) * (0.08 * chance.normal(1, most)).exp()
    typical = chance.log_uniform(4, 11, *one) * (
        1 + chance.uniform(0, 4, *one) * chance.holds(0.2, *one)
    )
    clarity = typical * (chance.uniform(0.05, 0.35, *one) * chance.normal(1, most)).exp()
    rows, columns = places.round().long().unbind(1)
    noise = deviations.flatten(2).gather(2, rows * side + columns)
    present = shapes.some_of(chance, counts, most)
    heights = present * clarity * noise / (sigma * np.pi**0.5)

    along, kind = chance.steps(depth)[:, None] - depth // 2, chance.uniform(0, 1, *one)
    focus = (along - chance.uniform(-0.6, 0.6, 1, most) * depth) / chance.log_uniform(0.5, 3, *one)
    blinking = chance.holds(0.5, depth, most).float()
    shown = optics.gaussian(focus**2).where(kind < 0.6, blinking.where(kind < 0.75, 1.0))
    shown = shown if depth > 1 else torch.ones_like(shown)
    paths = places + chance.normal(2, 1, most) * along * chance.log_uniform(0.02, 1.5)
    light = shapes.gaussians(chance, paths, sigma, heights * shown, side)

    # Over many frames, a spot that wanders leaves a wide, faint cloud near it.
    spread = chance.log_uniform(0.3, 6, *one) * chance.holds(0.75, *one)
    wide = (sigma**2 + spread**2).sqrt()
    centres = places + chance.normal(2, 1, most) * spread[:, None]
    duty = chance.uniform(0, 1, 1, most).where(chance.holds(0.25, *one), 1.0)
    faint = heights * shown[:, depth // 2, None] * duty * (sigma / wide) ** 2
    others = shapes.gaussians(chance, centres, wide, faint, side)
    sure = ((clarity * shown[:, depth // 2, None] - _DOUBTFUL) / (_CLEAR - _DOUBTFUL)).clamp(0, 1)
    emphasis = shapes.gaussians(chance, places, sigma, 4 * sure * present, side).clamp_max(1)
    unrest = unrest_between(chance, light[:, depth // 2, None], others)
    return Addition(light, others, _ON_SPOTS * emphasis, unrest)
