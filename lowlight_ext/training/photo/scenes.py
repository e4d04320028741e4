"""Batches of small photos in each kind of light, and what they should become.

A function takes N×3×H×W pictures, or pairs with their colours stacked, and returns pairs.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext.networks.layers import box_blur, in_order
from lowlight_ext.networks.light import power, to_light, to_pixels
from lowlight_ext.networks.meter import VIDEO_BLACK, VIDEO_WHITE
from lowlight_ext.training.chance import Chance
from lowlight_ext.training.photo import camera

WELL_EXPOSED = 0.35  # The least mean of a goal. Darker ones would teach to leave a dark photo dark.
SHADOWS, LEAST_SHADOWS = 0.25, 0.1  # The same for the level below which that share lies.
_FUSED = (0.42, 0.54)  # The usual mean of a fusion of exposures.
# How many times its level a shadow may rise beyond the highlights. Exposure fusion, which has other
# frames to draw on, goes far beyond it: from one frame that gives grey blacks and no night.
_DEEPEST_LIFT = 30


def quantile(images: Tensor, share: float) -> Tensor:
    """Of each channel, from some of its pixels."""
    ordered = in_order(images[..., ::2, ::2].flatten(2))
    return ordered[..., round(share * (ordered.shape[2] - 1)), None, None]


def exposed(pixels: Tensor, factor: Tensor) -> Tensor:
    return to_pixels((to_light(pixels) * factor).clamp_max(1))


def as_they_are(chance: Chance, pictures: Tensor) -> Tensor:
    lit = _varied(chance, pictures)
    return torch.cat([lit, lit], dim=1)


def _varied(chance: Chance, pictures: Tensor) -> Tensor:
    pictures = power(pictures[:, -3:] + 1e-9, chance.log_uniform(0.9, 1.1))
    grey = pictures.mean(1, keepdim=True)
    return grey.lerp(pictures, chance.uniform(0.7, 1.2)).clamp(0, 1) * chance.uniform(
        0.86, 1.15
    ).clamp_max(1)


def underexposed(chance: Chance, pictures: Tensor) -> Tensor:
    """Half get back the light that was burnt, as a shorter exposure would have kept it."""
    goal = _varied(chance, pictures)
    light = to_light(goal)
    burnt = ((goal.amax(1, keepdim=True) - 0.85) / 0.15).relu() ** 2
    light = light * (1 + burnt * chance.log_uniform(0.3, 5) * chance.holds(0.4))
    stops = 0.7 + 4.6 * chance.uniform() ** 1.3
    # Cameras' curves have more or less of a toe.
    harder = 1 + stops / 25 * chance.uniform() * chance.holds(0.3)
    return torch.cat([power(to_pixels((light / 2**stops).clamp(1e-9, 1)), harder), goal], dim=1)


def slightly_dark(chance: Chance, pictures: Tensor) -> Tensor:
    """Here the tones set in, and must not jump."""
    goal = _varied(chance, pictures)
    return torch.cat([exposed(goal, 2 ** -chance.uniform(0, 1.3)), goal], dim=1)


def contrasty(chance: Chance, pictures: Tensor) -> Tensor:
    """Undo what finishing does: dark regions lose more light than bright ones."""
    goal = _varied(chance, pictures)
    level = goal.amax(1, keepdim=True)
    region = level.lerp(box_blur(box_blur(level)), chance.uniform(0, 0.7)) + 0.03
    deeper = power((region / quantile(region, 0.95)).clamp_max(1), chance.uniform(0.5, 2))
    low = exposed(goal, deeper * chance.log_uniform(0.06, 0.6))
    # Cameras' curves have a toe, and a fusion of exposures has open shadows.
    opened = exposed(goal, power(region.clamp_max(1), -chance.uniform(0, 0.5)))
    short = chance.uniform(*_FUSED) / (opened.mean((1, 2, 3), keepdim=True) + 0.01)
    opened = exposed(opened, short.clamp(1, 1.35) ** 2.2)
    return torch.cat([power(low + 1e-9, chance.uniform(1, 1.2)), opened], dim=1)


def backlit(chance: Chance, pictures: Tensor) -> Tensor:
    """Keep the brightest regions as bright as a sky, and put the rest in deep shadow."""
    goal = _varied(chance, pictures)
    grey = box_blur(goal.mean(1, keepdim=True))
    edge = quantile(grey, chance.rng.uniform(0.35, 0.85))
    in_light = ((grey - edge) * chance.log_uniform(8, 30) + 0.5).clamp(0, 1)
    lit = exposed(goal, (0.6 / (edge + 0.05)).clamp_min(1) ** 2)
    shadow = exposed(goal, chance.log_uniform(0.02, 0.12))
    return torch.cat([shadow.lerp(lit, in_light), (0.85 * goal).lerp(lit, in_light)], dim=1)


def paired(chance: Chance, pairs: Tensor) -> Tensor:
    low, high = pairs.split(3, dim=1)
    return torch.cat([exposed(low, chance.log_uniform(0.5, 1.5) ** chance.holds(0.5)), high], dim=1)


def cut_off(chance: Chance, pairs: Tensor) -> Tensor:
    """At high gain, a camera may put its black a level or two too high. Noise softens that."""
    low, high = paired(chance, pairs).split(3, dim=1)
    cut = chance.uniform(0, 2 / 255) * chance.uniform(0.7, 1.3, 3, 1, 1) * chance.holds(0.35)
    softness = 0.5 * cut + 1e-6
    lowered = softness * (F.softplus((low - cut) / softness) - F.softplus(-cut / softness))
    return torch.cat([lowered.relu(), high], dim=1)


def bracketed(chance: Chance, pairs: Tensor) -> Tensor:
    # There are few such scenes. In other colours they are harder to learn by heart.
    colours = chance.uniform(0, 1, 3).argsort(1)[..., None, None].repeat(1, 2, *pairs.shape[2:])
    colours[:, 3:] += 3
    pairs = pairs.where(chance.holds(0.5), pairs.gather(1, colours))
    low, fused = paired(chance, pairs).split(3, dim=1)
    low = power(low + 1e-9, chance.uniform(0.9, 1.3) ** chance.holds(0.4))
    own, levels = (each.amax(1, keepdim=True) for each in (low, fused))
    most = own * _DEEPEST_LIFT * (0.7 / (quantile(own, 0.98) + 0.01)).clamp_min(1)
    # Fusion also darkens skies, which are to stay as they are.
    goal = (fused * levels.clamp(own, most) / levels.clamp_min(1e-3)).clamp_max(1)
    # A frame that is bright already needs nothing.
    dim = (0.44 - low.mean((1, 2, 3), keepdim=True)) / 0.13
    needed = dim.maximum((0.22 - quantile(own, SHADOWS)) / 0.1).clamp(0, 1)
    return torch.cat([low, low.lerp(goal, needed)], dim=1)


def at_night(chance: Chance, pictures: Tensor) -> Tensor:
    """They have no reference. Shadows are to rise about fourfold, from a black that stays."""
    low = exposed(_varied(chance, pictures), chance.log_uniform(0.5, 1.6) ** chance.holds(0.6))
    return _still_night(low)


def under_stars(chance: Chance, pictures: Tensor) -> Tensor:
    spread, faintness = chance.uniform(1, 1.8), chance.uniform(3, 5)
    stars = (chance.normal(1, *pictures.shape[2:]) * spread - faintness).exp()
    sky = chance.uniform(0, 0.08) * camera.tint(chance, 0.6) + pictures * chance.uniform() ** 4
    return _still_night((sky + stars * camera.tint(chance, 0.7)).clamp_max(1))


def featureless(chance: Chance, pictures: Tensor) -> Tensor:
    """A dark wall or sky has no floor to take away. That would only show its blotches."""
    blotches = chance.normal(*pictures.shape[1:]) * chance.log_uniform(0.01, 0.12)
    level = chance.log_uniform(0.015, 0.1) * camera.tint(chance, 0.7) ** chance.holds(0.5)
    low = (level * (1 + blotches + pictures * chance.uniform(0, 0.3))).relu()
    return torch.cat([low, 4 * low], dim=1)


def _still_night(low: Tensor) -> Tensor:
    level = low.amax(1, keepdim=True)
    floor, mean = quantile(level, 0.01), level.mean((2, 3), keepdim=True)
    slope = (1 / (mean + 0.04)).clamp(4, 6)
    above = ((level - floor) / (1 - floor)).relu()
    black = level.minimum(floor) * (1 + 0.025 / (floor + 0.03))
    raised = black.lerp(torch.ones_like(level), slope * above / (1 + (slope - 1) * above))
    goal = exposed(low, to_light(raised) / to_light(level).clamp_min(1e-7))
    return torch.cat([low, goal], dim=1)


def on_a_ground(chance: Chance, pairs: Tensor) -> Tensor:
    """Put pairs under a dark sky or on a dark screen, which is to stay dark."""
    sides = pairs.shape[2:]
    field, glow = F.interpolate(chance.normal(2, 4, 4), sides, mode="bicubic").split(1, dim=1)
    ground = ((field - quantile(field, chance.rng.uniform(0.2, 0.8))) * 20).clamp(0, 1)
    darkest = quantile(pairs[:, :3].mean(1, keepdim=True), 0.3)
    colour = darkest * chance.log_uniform(0.05, 0.8) * camera.tint(chance, 0.6)
    colour = colour * (glow * chance.uniform(-0.3, 0.4).relu()).exp()
    return pairs.lerp(torch.cat([colour, 1.8 * colour], dim=1).clamp_max(1), ground)


def spoilt(chance: Chance, pairs: Tensor) -> Tensor:
    """Give some a coloured light, no colour or a dark ground, which are to stay."""
    for those, own in chance.some(0.12):
        pairs[those] = exposed(pairs[those], camera.tint(own, 0.004).repeat(1, 2, 1, 1))
    for those, _ in chance.some(0.06):
        pairs[those] = pairs[those].unflatten(1, (2, 3)).mean(2).repeat_interleave(3, dim=1)
    for those, own in chance.some(0.05):
        pairs[those] = on_a_ground(own, pairs[those])
    return pairs


def with_a_lamp(chance: Chance, pictures: Tensor) -> Tensor:
    """A burnt patch, of up to a fiftieth of the picture, says little about how dark the rest is."""
    side = pictures.shape[3]
    apart = (chance.steps(side) - chance.uniform(0, side, 2, 1, 1)).abs() / chance.uniform(1, 3.5)
    return pictures.where(apart[:, :1].mT.maximum(apart[:, 1:]) > 1, 1)


def with_floors(chance: Chance, pairs: Tensor) -> Tensor:
    """Raise the black of some, as video, flare or an offset does. That is to go."""
    kinds = chance.rng.random(chance.count)
    for those, _ in chance.those(kinds > 0.93):
        pairs[those, :3] = VIDEO_BLACK + pairs[those, :3] * (VIDEO_WHITE - VIDEO_BLACK)
    for those, own in chance.those(kinds < 0.14):
        low, goal = pairs[those].split(3, dim=1)
        lifted = (goal.mean((1, 2, 3), True) / (low.mean((1, 2, 3), True) + 1e-3) - 1.3).clamp(0, 1)
        floor = own.uniform(0.01, 0.14) * camera.tint(own, 0.6) ** own.holds(0.3) * lifted
        flared = to_pixels(to_light(low) + to_light(floor))
        pairs[those, :3] = (floor + low * (1 - floor)).where(own.holds(0.7), flared).clamp_max(1)
    return pairs
