"""Small photos in each kind of light, and what they should become.

A function takes one picture or a pair, with their colours stacked, and returns a pair.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext.networks.exposure import expose, gain_between, ramp
from lowlight_ext.networks.layers import shrink
from lowlight_ext.training.noise import log_uniform, normal
from lowlight_ext.training.photo_sensor import scale_light, tint

# A reference with a lower mean is a night scene, or is dark by design. It gets only a part of the
# gain that would bring it there.
_LOW_KEY = 0.2
_FULL_KEY = 0.48  # The mean of real references.
# How much more gain the shadows may have than the highlights allow. Exposure fusion, which has
# other frames to draw on, goes far beyond it: from one frame that gives grey blacks and no night.
_DEEPEST_LIFT = 200


def paired(rng: np.random.Generator, pair: Tensor) -> Tensor:
    low, high = pair.split(3)
    if rng.random() < 0.4:
        low = scale_light(low, log_uniform(rng, 0.4, 1.5))
    return torch.cat([low, high])


def bracketed(rng: np.random.Generator, pair: Tensor) -> Tensor:
    low, fused = paired(rng, pair).split(3)
    if rng.random() < 0.4:  # Other cameras have harder curves.
        low = low ** rng.uniform(0.9, 1.35)
    highlights = low.amax(0)[::3, ::3].quantile(0.98).clamp(0.01, 0.7)
    most = expose(low[None], _DEEPEST_LIFT * gain_between(highlights, torch.tensor(0.7)))[0]
    # Fusion also darkens skies, which are to stay as they are.
    levels = fused.mean(0).clamp_min(1e-3)
    return torch.cat([low, (fused * levels.clamp(low.mean(0), most.mean(0)) / levels).clamp_max(1)])


def well_lit(rng: np.random.Generator, pictures: Tensor) -> Tensor:
    lit = scale_light(pictures[-3:] ** log_uniform(rng, 0.9, 1.15), log_uniform(rng, 0.75, 1.3))
    return torch.cat([lit, _raised_to(lit, _LOW_KEY, 1.5)])


def _raised_to(picture: Tensor, mean: float, power: float) -> Tensor:
    """Expose a picture towards a higher `mean`, which a `power` of 2 about reaches."""
    shortfall = mean / max(float(picture.mean()), 0.05)
    return expose(picture[None], shortfall**power)[0] if shortfall > 1 else picture


def underexposed(rng: np.random.Generator, picture: Tensor) -> Tensor:
    """Cameras' curves have more or less of a toe."""
    lit, goal = well_lit(rng, picture).split(3)
    # From so little light nobody can tell that a scene was meant to be dark.
    goal = _raised_to(goal, _FULL_KEY, 2)
    return torch.cat([lit ** max(rng.uniform(0.7, 1.3), 1) * log_uniform(rng, 0.04, 0.4), goal])


def dim(rng: np.random.Generator, pictures: Tensor) -> Tensor:
    """Take a stop or two from an evenly lit photo, which may be as pale as snow or a slide."""
    lit, goal = well_lit(rng, pictures).split(3)
    if rng.random() < 0.25:
        lit = goal = lit ** rng.uniform(0.25, 0.7)
    return torch.cat([lit * rng.uniform(0.35, 0.85), goal])


def backlit(rng: np.random.Generator, picture: Tensor) -> Tensor:
    """Keep the brightest regions as bright as a sky, and put the rest in shadow."""
    grey = F.avg_pool2d(picture.mean(0, keepdim=True), 3, 1, 1, count_include_pad=False)
    edge = grey[:, ::4, ::4].quantile(rng.uniform(0.35, 0.85))
    in_light = ((grey - edge) * log_uniform(rng, 8, 30) + 0.5).clamp(0, 1)
    lit = expose(picture[None], max(0.55 / float(edge + 0.05), 1) ** 2)[0]
    shadow = picture ** rng.uniform(1, 1.3) * log_uniform(rng, 0.12, 0.45)
    return torch.cat([shadow.lerp(lit, in_light), (0.85 * picture).lerp(lit, in_light)])


def at_night(rng: np.random.Generator, pair: Tensor) -> Tensor:
    """Put a real scene under a dark, faintly glowing sky, which is to stay dark.

    Made-up tones for the rest would contradict those of real scenes that look alike.
    """
    low, goal = bracketed(rng, pair).split(3)
    field, glow = F.interpolate(normal(rng, (1, 2, 4, 4)), low.shape[1:], mode="bicubic")[0]
    sky = ((field - field[::4, ::4].quantile(rng.uniform(0.3, 0.85))) * 20).clamp(0, 1)
    colour = log_uniform(rng, 0.003, 0.08) * tint(rng, 0.5) * (glow * rng.uniform(0, 0.5)).exp()
    colour = (colour + normal(rng, tuple(sky.shape)) * rng.uniform(0, 0.0015)).clamp(0, 0.5)
    return torch.cat([low.lerp(colour, sky), goal.lerp(2 * colour, sky)])


def recoloured(rng: np.random.Generator, pair: Tensor) -> Tensor:
    kind = rng.random()
    if kind < 0.05:
        return torch.cat([part.mean(0).expand_as(part) for part in pair.split(3)])
    return scale_light(pair, tint(rng, 0.6).repeat(2, 1, 1)) if kind < 0.25 else pair


def need_of_light(low: Tensor, high: Tensor) -> Tensor:
    """Return from 0 to 1 whether each photo is worth changing.

    It is if it is far darker than its reference, or somewhat darker and has a fifth in shadow.
    """
    shortfall = (high - low).mean(dim=(1, 2, 3))
    shadows = shrink(low.mean(dim=1, keepdim=True), 3).flatten(1).quantile(0.2, dim=1)
    in_shadow = ramp(shadows, 0.22, 0.13) * ramp(
        shortfall / (high.mean(dim=(1, 2, 3)) + 0.01), 0.03, 0.1
    )
    return ramp(shortfall, 0.12, 0.2).maximum(in_shadow)
