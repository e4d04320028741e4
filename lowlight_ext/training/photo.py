"""The photo model learns from real pairs, and from examples made of their well-lit halves."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lowlight_ext import ops
from lowlight_ext.networks import Photo
from lowlight_ext.networks.balance import colour_cast
from lowlight_ext.networks.exposure import expose, from_light, to_light, unexpose
from lowlight_ext.networks.layers import shrink
from lowlight_ext.networks.meter import LARGEST_GAIN, THUMBNAIL_CELL, centre_weights
from lowlight_ext.training.noise import correlate, log_uniform, normal
from lowlight_ext.training.patches import Patches
from lowlight_ext.training.sources import Examples
from lowlight_ext.training.stage import Setting, Stage, one_cycle

_REAL, _MADE, _SIDE = 6, 2, 80
_THUMBNAILS, _THUMBNAIL_SIDE = 12, 32


def matching_gain(dark: Tensor, well_lit: Tensor) -> Tensor:
    """Find the N×1×1×1 gains that give dark images the means of well-lit ones, by bisection."""
    goal = well_lit.mean((1, 2, 3), keepdim=True)
    step = math.log(LARGEST_GAIN) / 2
    log_gain = torch.full_like(goal, step)
    for _ in range(9):
        step /= 2
        log_gain += step * (goal - expose(dark, log_gain.exp()).mean((1, 2, 3), True)).sign()
    return log_gain.exp()


def _scale_light(pixels: Tensor, factor: Tensor | float) -> Tensor:
    return from_light((to_light(pixels) * factor).clamp_max(1))


def _tint(rng: np.random.Generator, weakest: float) -> Tensor:
    """Return factors for red, green and blue light. Without them a network learns to fade tints."""
    factors = torch.from_numpy(weakest ** rng.random((3, 1, 1))).float()
    return factors / factors.max()


def _lit_areas(rng: np.random.Generator, like: Tensor, share: float) -> Tensor:
    """Return masks that cover about `share`, with edges from sharp to soft."""
    field = F.interpolate(normal(rng, (len(like), 1, 4, 4)), like.shape[2:], mode="bicubic")
    level = field.flatten(1).quantile(1 - share, dim=1)[:, None, None, None]
    return ((field - level) * log_uniform(rng, 4, 100) + 0.5).clamp(0, 1)


def _meter_examples(rng: np.random.Generator, pairs: Tensor) -> tuple[Tensor, Tensor]:
    """Return real dark, darkened, mixed-light and well-lit thumbnails, and their log gains."""
    low, high = pairs.split(3, dim=1)
    darkened = _scale_light(
        high, torch.from_numpy(rng.uniform(-6, -1.5, len(high))).exp().float().view(-1, 1, 1, 1)
    )
    shade = _scale_light(high, log_uniform(rng, 0.01, 0.2))
    mixed = shade.lerp(_scale_light(high, 4), _lit_areas(rng, high, log_uniform(rng, 0.01, 0.3)))
    dark = torch.cat([low, darkened[:4], mixed[4:]])
    # A scene with its own lights in it is meant to stay darker than an evenly lit one.
    goal = torch.cat([high, high[:4], 0.8 * high[4:]])
    punchy = _scale_light(high ** rng.uniform(1, 1.6), rng.uniform(1, 2))
    log_gains = torch.cat([matching_gain(dark, goal).log().flatten(), torch.zeros(2 * len(high))])
    return torch.cat([dark, high, punchy]).flatten(2), log_gains


def _real_example(rng: np.random.Generator, patch: Tensor) -> Tensor:
    """Vary the exposure that is asked for, as the meter's is not the photographer's."""
    low, high, cast, gain = patch.split(3)
    if rng.random() < 0.5:
        factor = max(log_uniform(rng, 0.5, 1.6), 1 / float(gain[0, 0, 0]))
        light = to_light(high)
        high, gain = from_light(factor * light / (1 + (factor - 1) * light)), gain * factor
    if rng.random() < 0.15:
        tint = _tint(rng, 0.3)
        low, high = _scale_light(low, tint), _scale_light(high, tint)
    return torch.cat([low, high, cast, gain])


def _made_example(rng: np.random.Generator, scene: Tensor, other: Tensor) -> Tensor:
    """Darken a well-lit patch or a plain ramp, perhaps put lights in it, and add noise."""
    if rng.random() < 0.15:
        ends = torch.from_numpy(rng.random((1, 3, 1, 2)) * 0.3 + rng.random((1, 1, 1, 2)) - 0.2)
        scene = F.interpolate(ends.float(), scene.shape[1:], mode="bilinear", align_corners=True)
        scene = scene[0].clamp(0, 1).rot90(int(rng.integers(2)), (1, 2))
    if rng.random() < 0.5:
        scene = _scale_light(scene, _tint(rng, 0.05))
    gain = log_uniform(rng, 1.3, 600)
    dark = unexpose(scene ** rng.uniform(1, 1.5), gain)
    if rng.random() < 0.4:
        lights = other * rng.uniform(0, 0.6) + rng.uniform(0, 0.4) + 0.5 * (rng.random() < 0.5)
        dark = dark.lerp(lights.clamp(0, 1), _lit_areas(rng, dark[None], rng.uniform(0.1, 0.7))[0])
    noisy = dark
    if rng.random() < 0.85:
        light = to_light(dark)
        grain = correlate(rng, normal(rng, dark.shape) + rng.random() * normal(rng, dark.shape[1:]))
        deviation = log_uniform(rng, 0.002, 0.1) * gain**-0.2 * (light + 0.05 / gain).sqrt()
        noisy = from_light((light + deviation * grain).clamp(0, 1))
    if rng.random() < 0.75:
        noisy = (noisy * 255).round() / 255
    no_cast = torch.zeros_like(dark)
    return torch.cat([noisy, expose(dark, gain), no_cast, torch.full_like(dark[:1], gain)])


def _sometimes_grey(rng: np.random.Generator, example: Tensor) -> Tensor:
    if rng.random() > 0.06:
        return example
    return torch.cat([part.mean(0).expand_as(part) for part in example.split(3)])


def _with_cast_and_gain(pair: Tensor) -> Tensor:
    """Add what is known of the whole photo as constant channels, so that patches carry it."""
    low, high = shrink(pair, THUMBNAIL_CELL)[None].split(3, dim=1)
    gain = matching_gain(low, high)
    cast = colour_cast(expose(low, gain).flatten(2))
    known = torch.cat([cast.flatten(), gain.flatten()])[:, None, None]
    return torch.cat([pair, known.expand(-1, *pair.shape[1:])])


def stages(model: Photo, setting: Setting) -> list[Stage]:
    pairs = Examples(setting.needs("low"), setting.needs("high"))
    thumbnails = Patches(pairs, [setting.seed, 0], lambda pair: shrink(pair, THUMBNAIL_CELL))
    patches = Patches(pairs, [setting.seed, 1], _with_cast_and_gain)

    places = (torch.arange(_THUMBNAIL_SIDE) + 0.5) / _THUMBNAIL_SIDE
    centre = centre_weights(places, places).flatten().to(setting.device)

    def meter_loss(step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        with torch.autocast(setting.device.type, enabled=False):
            whole = [thumbnails.example(step, rng)[None].float() for _ in range(_THUMBNAILS)]
            batch = torch.cat([F.interpolate(each, (_THUMBNAIL_SIDE,) * 2) for each in whole])
            colours, goal = (each.to(setting.device) for each in _meter_examples(rng, batch))
            guess = model.meter(colours, centre)
            # Well-lit photos need only stay clear of any gain.
            error = torch.where(goal == 0, 3 * (guess + 0.3).relu(), guess - goal)
            return {"exposure": F.smooth_l1_loss(error, torch.zeros_like(error), beta=0.3)}

    def network_loss(step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        drawn = patches.draw(step, rng, _REAL + _MADE, _SIDE)
        examples = [_real_example(rng, patch) for patch in drawn[:_REAL]]
        examples += [_made_example(rng, patch[3:6], drawn[0, 3:6]) for patch in drawn[_REAL:]]
        batch = torch.stack([_sometimes_grey(rng, example) for example in examples])
        low, high, cast, gain = batch.to(setting.device).split(3, dim=1)
        gain = gain[:, :, :1, :1]
        denoised, exponent = model(expose(low, gain), gain)
        balance = model.balance(cast[:, :, 0, 0], gain[:, :, 0, 0])[:, :, None, None]
        result = ops.power_map(denoised, exponent * balance)
        # Tones are the exponent's job and its only one, so that denoising can be had without them.
        kept = expose(shrink(unexpose(denoised, gain), 16), gain) - expose(shrink(low, 16), gain)
        down, across = (exponent.diff(dim=axis).abs().mean() for axis in (2, 3))
        return {
            "l1": F.l1_loss(result, high),
            "rms": 3 * ((result - high).square().mean((1, 2, 3)) + 1e-5).sqrt().mean(),
            "ssim": 1 - ops.ssim(result, high),
            "tones_kept": 0.4 * kept.abs().mean(),
            "smooth_exponent": 0.2 * (down + across),
        }

    return [
        Stage("exposure", model.meter, meter_loss, 2000, one_cycle(3e-3)),
        Stage(
            "network",
            nn.ModuleList([model.network, model.balance]),
            network_loss,
            38_000,
            one_cycle(8e-4),
        ),
    ]
