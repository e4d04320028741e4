"""The `photo` model's denoiser learns from real pairs, and from photos under made noise."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lowlight_ext import ops
from lowlight_ext.methods.photo.noise import measure_noise, spread_patches
from lowlight_ext.networks import Photo
from lowlight_ext.networks.balance import colour_cast
from lowlight_ext.networks.exposure import expose
from lowlight_ext.networks.layers import shrink
from lowlight_ext.networks.meter import LARGEST_GAIN
from lowlight_ext.training.noise import log_uniform, normal
from lowlight_ext.training.patches import Patches
from lowlight_ext.training.photo_sensor import (
    compressed,
    scale_light,
    tint,
    with_plain_noise,
    with_sensor_noise,
)
from lowlight_ext.training.photo_sets import Sets
from lowlight_ext.training.photo_tones import root_mean_square
from lowlight_ext.training.stage import Setting, Stage, one_cycle

_PAIRS, _NOISY, _MADE, _SHARP, _SIDE = 5, 2, 4, 1, 64  # Of a batch.


class Example(NamedTuple):
    noisy: Tensor
    goal: Tensor
    """Exposed by `gain`."""
    seen_gain: float
    """The one curve's, which the denoiser knows."""
    gain: float
    noise: float
    """As the analysis of a whole photo might measure it."""
    cast: tuple[float, ...] = (0.0, 0.0, 0.0)


def stage(model: Photo, sets: Sets, setting: Setting) -> Stage:
    pairs = Patches(sets.pairs, [setting.seed, 1, 0], _with_cast_and_gain, slowness=4)
    lit = Patches(sets.lit, [setting.seed, 1, 1], slowness=3)
    noisy = Patches(sets.noisy, [setting.seed, 1, 2]) if sets.noisy else None
    # Leaves and gravel are what a denoiser most easily takes for noise.
    outdoors = Patches(sets.brackets, [setting.seed, 1, 3], slowness=6) if sets.brackets else lit

    def examples(step: int, rng: np.random.Generator) -> list[Example]:
        scenes = [_scene(rng, patch) for patch in lit.draw(step, rng, _MADE - 1, _SIDE)]
        scenes.append(outdoors.draw(step, rng, 1, _SIDE)[0, -3:])
        found = [_dark_example(rng, patch) for patch in pairs.draw(step, rng, _PAIRS, _SIDE)]
        if noisy:
            patches = noisy.draw(step, rng, _NOISY, _SIDE)
            found += [_noisy_example(rng, patch, scenes[0]) for patch in patches]
        found += [_made_example(rng, scene, scenes[0].flip(1)) for scene in scenes]
        found += [_sharp_example(rng, p) for p in outdoors.draw(step, rng, _SHARP, 2 * _SIDE)]
        return [
            _sometimes_grey(rng, each._replace(seen_gain=limited(each.seen_gain, each.noise)))
            for each in found
        ]

    def limited(gain: float, noise: float) -> float:
        return float(model.denoiser_gain(gain, noise))

    def loss(step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        low, goal, seen_gain, gain, noise, cast = (
            torch.stack([torch.as_tensor(each) for each in column]).to(setting.device)
            for column in zip(*examples(step, rng), strict=True)
        )
        exposed, exponents = model(low, seen_gain, noise)
        # What lies beyond black or white has no gradient through the tones.
        beyond = (exposed - exposed.detach().clamp(0, 1)).abs().mean()
        denoised = expose(exposed, 1 / seen_gain)
        toned = expose(denoised, gain)
        real, made = slice(_PAIRS), slice(_PAIRS, None)
        powers = model.balance(cast[real], gain[real, None])[:, :, None, None] * exponents[real]
        result = torch.cat([ops.power_map(toned[real], powers), toned[made]])
        # Casts are the exponents' job and their only one, so that denoising can be had alone.
        before, after = (expose(shrink(each[real], 16), gain[real]) for each in (low, denoised))
        steps = sum(exponents.diff(dim=axis).abs().mean() for axis in (2, 3))
        return {
            "l1": F.l1_loss(result, goal) + beyond,
            "rms": 3 * root_mean_square(result - goal),
            "ssim": 1 - ops.ssim(result, goal),
            "tones_kept": 0.15 * F.l1_loss(after, before),
            "smooth_exponent": 0.2 * steps,
            "no_cast": 0.15 * exponents[made].log().abs().mean(),
        }

    learning = nn.ModuleList([model.network, model.balance])
    return Stage("network", learning, loss, 40_000, one_cycle(1.6e-3), orthogonal=True)


def _with_cast_and_gain(pair: Tensor) -> Tensor:
    """Add what is known of the whole photo as constant channels, so that patches carry it.

    The gain is the photographer's, found by bisection: the denoiser is not to guess it.
    """
    low, high = shrink(pair, 8)[None].split(3, dim=1)
    log_gain = step = math.log(LARGEST_GAIN) / 2
    with torch.autocast("cpu", enabled=False):
        for _ in range(9):
            step /= 2
            log_gain += step if expose(low, math.exp(log_gain)).mean() < high.mean() else -step
        cast = colour_cast(expose(low, math.exp(log_gain)).flatten(2))[0]
    known = torch.cat([cast, cast.new_tensor([math.exp(log_gain)])])[:, None, None]
    return torch.cat([pair, known.expand(-1, *pair.shape[1:])])


def _dark_example(rng: np.random.Generator, patch: Tensor) -> Example:
    """Vary the exposure that the denoiser sees, as the meter's is not the photographer's."""
    low, high = patch[:3], patch[3:6]
    *cast, gain = patch[6:, 0, 0].tolist()
    if rng.random() < 0.1:
        factors = tint(rng, 0.3)
        low, high = scale_light(low, factors), scale_light(high, factors)
    if rng.random() < 0.06 and gain < 100:
        low = compressed(rng, low, 85)
    seen_gain = max(gain * log_uniform(rng, 0.6, 1.6), 1)
    return Example(low, high, seen_gain, gain, _measured(rng, low), tuple(cast))


def _noisy_example(rng: np.random.Generator, patch: Tensor, scene: Tensor) -> Example:
    """Real noise is scarce: vary its strength and its colours, and what lies under it."""
    noisy, clean = patch.split(3)
    noise = noisy - clean
    if rng.random() < 0.4:
        clean = (clean * (1 + rng.uniform(0.3, 1.5) * (scene - scene.mean((1, 2), True)))).clamp(
            0, 1
        )
    if rng.random() < 0.4:
        noise = noise * log_uniform(rng, 0.25, 1.3)
    noisy = (clean + noise).clamp(0, 1)
    if rng.random() < 0.5:
        noisy, clean = noisy.flip(0), clean.flip(0)
    noisy = compressed(rng, noisy, 75) if rng.random() < 0.1 else (noisy * 255).round() / 255
    most = max(0.55 / (float(noisy.mean()) + 0.01), 1) ** 2.2
    seen_gain = most ** min(max(rng.uniform(-0.2, 1.3), 0), 1)
    gain = seen_gain ** (0.6 * rng.random())
    return Example(
        noisy, expose(clean[None], gain)[0], seen_gain, gain, _measured(rng, noisy, clean)
    )


def _scene(rng: np.random.Generator, patch: Tensor) -> Tensor:
    """Return a well-lit patch, perhaps as soft as a large photo is, or a plain ramp."""
    kind = rng.random()
    if kind < 0.07:
        ends = torch.from_numpy(rng.random((1, 3, 1, 2)) * 0.3 + rng.random((1, 1, 1, 2)) - 0.2)
        ramp = F.interpolate(ends.float(), patch.shape[1:], mode="bilinear", align_corners=True)
        patch = ramp[0].rot90(int(rng.integers(2)), (1, 2))
    elif kind < 0.5:
        side = round(_SIDE / log_uniform(rng, 1.2, 4))
        patch = F.interpolate(patch[None, :, :side, :side], patch.shape[1:], mode="bicubic")[0]
    patch = patch.clamp(0, 1)
    return scale_light(patch, tint(rng, 0.05)) if rng.random() < 0.3 else patch


def _made_example(rng: np.random.Generator, scene: Tensor, other: Tensor) -> Example:
    """Darken a scene, perhaps put lights in it, and pass it through a camera."""
    seen_gain = 1 if rng.random() < 0.25 else log_uniform(rng, 1, rng.choice([30, 600]))
    gain = seen_gain * (log_uniform(rng, 1, 16) if rng.random() < 0.4 else 1)  # Lifted locally.
    clean = expose(scene[None], 1 / min(gain, 1000))[0]
    deviation = log_uniform(rng, 0.006, 0.17) * float((clean.mean() + 1e-3) / (scene.mean() + 1e-3))
    if rng.random() < 0.25:
        field = F.interpolate(normal(rng, (1, 1, 4, 4)), scene.shape[1:], mode="bicubic")[0]
        lights = (field * log_uniform(rng, 4, 100) - rng.uniform(0, 8)).clamp(0, 1)
        clean = clean.lerp((other * rng.uniform(0, 0.8) + rng.uniform(0, 0.7)).clamp(0, 1), lights)
    kind, noisy = rng.random(), clean
    if kind < 0.7:
        noisy = (with_sensor_noise if kind < 0.55 else with_plain_noise)(rng, clean, deviation)
    if rng.random() < (0.3 if kind < 0.7 else 0.85) and gain < 150:
        noisy = compressed(rng, noisy, 50)
    elif rng.random() < 0.85:
        noisy = (noisy * 255).round() / 255
    goal = expose(clean[None], gain)[0]
    return Example(noisy, goal, seen_gain, float(gain), _measured(rng, noisy, clean))


def _sharp_example(rng: np.random.Generator, patch: Tensor) -> Example:
    """A real frame at half its size is clean and full of fine detail, all of which is to stay."""
    clean, reference = shrink(patch[None], 2)[0].unflatten(0, (-1, 3))[[0, -1]]
    if rng.random() < 0.4:
        clean = expose(reference[None], 1 / log_uniform(rng, 1, 60))[0]
    gain = min(max(float((reference.mean() + 0.01) / (clean.mean() + 0.01)), 1) ** 2, 100)
    noisy = clean
    if rng.random() < 0.35:
        noisy = with_sensor_noise(rng, clean, log_uniform(rng, 0.01, 0.06) / gain**0.5)
    noisy = (noisy * 255).round() / 255
    goal = expose(clean[None], gain)[0]
    return Example(noisy, goal, gain ** rng.random(), gain, _measured(rng, noisy, clean))


def _measured(rng: np.random.Generator, noisy: Tensor, clean: Tensor | None = None) -> float:
    """Most whole photos have a flatter place than a patch has, perhaps in other light."""
    view = noisy if clean is None or rng.random() < 0.15 else noisy - clean + 0.5
    return measure_noise(spread_patches(view.numpy())).for_denoiser() * log_uniform(rng, 0.6, 1.4)


def _sometimes_grey(rng: np.random.Generator, example: Example) -> Example:
    if rng.random() > 0.05:
        return example
    noisy, goal = (each.mean(0).expand_as(each) for each in example[:2])
    return example._replace(noisy=noisy, goal=goal, cast=(0.0, 0.0, 0.0))
