"""Noisy patches of photos with their truth, a batch at a time: real pairs and synthetic ones."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext.networks.layers import box_blur, enlarge, shrink
from lowlight_ext.networks.light import to_light, to_pixels
from lowlight_ext.training import optics
from lowlight_ext.training.chance import Chance
from lowlight_ext.training.fluorescence import shapes
from lowlight_ext.training.patches import Patches
from lowlight_ext.training.photo import camera
from lowlight_ext.training.photo.sets import Sets

SIDE = 64
_SMALL_PHOTOS = 1024
_MOST_COLOURLESS = (0.012, 0.035)  # A camera that removes all noise of colour leaves no more.


class Mix(NamedTuple):
    """The shares of the examples."""

    dark: float = 0.3
    noisy: float = 0.15
    """These two are real pairs."""
    frames: float = 0
    """Of brackets, whose own noise goes as they are reduced. Their dark lawns are no noise."""
    grey: float = 0.07
    clean: float = 0.14
    """Of the synthetic ones, like those that follow."""
    soft: float = 0.55
    halved: float = 0
    """Of well-lit scenes, which lose their own grain so."""
    textured: float = 0
    colourless: float = 0
    """Of their noise, as many cameras remove all that of the colours."""
    reduced: float = 0
    """Of the scenes: small copies of finished photos, whose texture is as fine as noise."""


class Examples(NamedTuple):
    """N×3×H×W."""

    noisy: Tensor
    clean: Tensor
    shown: Tensor
    """The clean one, once it is lifted."""
    slope: Tensor
    """Of that lift."""


class Source:
    """Patches are cut on the host. All else is made on the device that trains."""

    def __init__(self, sets: Sets, seed: int, device: torch.device) -> None:
        pool, self._device = partial(Patches, slowness=4), device
        self._dark = pool(sets.pairs, [seed, 1, 0], _at_one_exposure)
        self._noisy = sets.noisy and pool(sets.noisy, [seed, 1, 1])
        self._lit = pool(sets.lit, [seed, 1, 2])
        # Leaves and gravel are what a denoiser most easily takes for noise.
        self._outdoors = pool(sets.brackets, [seed, 1, 3]) if sets.brackets else self._lit
        self._reduced = pool(sets.finished, [seed, 1, 4], size=_SMALL_PHOTOS)

    def draw(
        self, step: int, rng: np.random.Generator, count: int, mix: Mix
    ) -> tuple[Examples, int]:
        """Also return how many, at the start, have a truth whose local level is a guess."""

        def cut(pool: Patches, number: int, side: int = SIDE) -> Tensor:
            return pool.draw(step, rng, number, side).to(self._device, non_blocking=True)

        dark, noisy = round(count * mix.dark), round(count * mix.noisy) * bool(self._noisy)
        frames = round(count * mix.frames)
        made, chance = count - dark - noisy - frames, partial(Chance, rng, device=self._device)
        sharp = shrink(cut(self._outdoors, made // 4, 2 * SIDE)[:, -3:], 2)
        if reduced := round(made * mix.reduced):
            sharp = torch.cat([sharp, cut(self._reduced, reduced)])
        if halved := round((made - len(sharp)) * mix.halved):
            sharp = torch.cat([sharp, shrink(cut(self._lit, halved, 2 * SIDE), 2)])
        scenes = torch.cat([cut(self._lit, made - len(sharp)), sharp])
        parts = [_dark(chance(dark), cut(self._dark, dark))]
        if self._noisy:
            parts.append(_noisy(chance(noisy), cut(self._noisy, noisy), scenes[:noisy]))
        if frames:
            small = shrink(cut(self._outdoors, frames, 2 * SIDE)[:, :3], 2)
            small = to_pixels(to_light(small) / chance(frames).log_uniform(1, 8))
            parts.append(
                _lifted(camera.saved(chance(frames), small, 0.2), small, small.new_ones(()))
            )
        parts.append(_synthetic(chance(made), scenes, mix))
        batch = Examples(*map(torch.cat, zip(*parts, strict=True)))
        for those, _ in chance(count).some(mix.grey):
            for each in batch:
                each[those] = each[those].mean(1, keepdim=True)
        return batch, dark


def _at_one_exposure(pair: Tensor) -> Tensor:
    """Return a dark photo, and the rest of its `Examples` from a fit to its well-lit twin."""
    low, high = pair.split(3)

    def terms(pixels: Tensor) -> Tensor:
        own = torch.stack([pixels**power for power in range(4)], dim=-1)
        return torch.cat([own, torch.stack([pixels.roll(1, 0), pixels.roll(2, 0)], -1)], dim=-1)

    with torch.autocast("cpu", enabled=False):
        known, wanted = terms(shrink(high, 4)).flatten(1, 2), shrink(low, 4).flatten(1)[..., None]
        ridge = 1e-6 * known.shape[1] * torch.eye(known.shape[2])
        factors = torch.linalg.solve(known.mT @ known + ridge, known.mT @ wanted)[:, None]
        clean, brighter = ((terms(x) @ factors)[..., 0] for x in (high, high + 0.05))
    typical = (high.mean() + 0.01) / (low.mean() + 1e-3)
    slope = (0.05 / (brighter - clean).clamp_min(1e-6)).clamp(typical / 3, typical * 2)
    # Lamps flicker, and lenses shade.
    clean += enlarge(box_blur(shrink((low - clean)[None], 16)), 16, low.shape)[0]
    # Where something has moved between the shots, the dark one is the better truth.
    rest = box_blur((low - clean)[None])[0]
    moved = F.softshrink(rest, 8 * float(rest[:, ::4, ::4].abs().median()))
    return torch.cat([low, clean + moved, high, slope])


def _dark(chance: Chance, patches: Tensor) -> Examples:
    noisy, clean, shown, slope = patches.split(3, dim=1)
    for those, own in chance.some(0.06):
        noisy[those] = camera.saved(own, noisy[those], 1)
    return Examples(noisy, clean, shown, slope)


def _noisy(chance: Chance, pairs: Tensor, scenes: Tensor) -> Examples:
    """Real noise is scarce: vary its strength and its colours, and what lies under it."""
    noisy, clean = pairs.where(
        chance.holds(0.5), pairs.unflatten(1, (2, 3)).flip(2).flatten(1, 2)
    ).split(3, 1)
    noise = (noisy - clean) * chance.log_uniform(0.25, 1.3) ** chance.holds(0.4)
    texture = (scenes - scenes.mean((2, 3), True)) * chance.uniform(0.3, 1.5) * chance.holds(0.4)
    clean = (clean * (1 + texture)).clamp(0, 1)
    most = (0.5 / (clean.mean((1, 2, 3), keepdim=True) + 0.02)).clamp_min(1) ** 2
    noisy = camera.saved(chance, (clean + noise).clamp(0, 1), 0.15)
    return _lifted(noisy, clean, most ** chance.uniform(-0.3, 0.8).relu())


def _synthetic(chance: Chance, scenes: Tensor, mix: Mix) -> Examples:
    """Darken scenes, perhaps put lights in them, and pass them through cameras."""
    places, count = optics.places_in(scenes), chance.count
    for those, own in chance.some(mix.soft):  # A large photo is soft.
        scenes[those] = optics.sampled(scenes[those], (places + 4) / own.log_uniform(1.2, 4))
    for those, own in chance.some(0.07):
        slopes = own.normal(2, 1, 1) * own.log_uniform(0.005, 0.3)
        ramp = (slopes * places / SIDE).sum(1, keepdim=True)
        scenes[those] = ramp + own.uniform(0, 0.3, 3, 1, 1) + own.uniform(0, 0.6)
    for those, own in chance.some(mix.textured) if mix.textured else []:
        scenes[those] = (
            scenes[those].mean((2, 3), True)
            * (shapes.gravel(own, SIDE) * own.uniform(0.9, 1.1, 3, 1, 1)).exp()
        )
    scenes = scenes.clamp(0, 1)
    gain = chance.log_uniform(1, 400) ** (chance.uniform() ** 0.5 * chance.holds(0.7))
    light = to_light(scenes) * camera.tint(chance, 0.05) ** chance.holds(0.25)
    clean = to_pixels(light / gain)
    dimming = (clean.mean((1, 2, 3), True) + 1e-3) / (to_pixels(light).mean((1, 2, 3), True) + 1e-3)
    for those, own in chance.some(0.2):
        field = F.interpolate(own.normal(1, 4, 4), (SIDE, SIDE), mode="bicubic")
        lit = (field * own.log_uniform(4, 100) - own.uniform(0, 8)).clamp(0, 1)
        lights = scenes[(those + 1) % count] * own.uniform(0, 0.8) + own.uniform(0, 0.7)
        clean[those] = clean[those].lerp(lights.clamp(0, 1), lit)
    strength = chance.log_uniform(0.008, 0.13)
    noisy, clean = camera.recorded(chance, clean, strength * dimming * chance.holds(1 - mix.clean))
    for those, own in chance.some(mix.colourless) if mix.colourless else []:
        gentler = (own.uniform(*_MOST_COLOURLESS) / strength[those]).clamp_max(1)
        noise = (noisy[those] - clean[those]) * gentler
        noise = noise.mean(1, keepdim=True).lerp(noise, own.uniform(0, 0.6) ** 3)
        noisy[those] = (clean[those] + noise).clamp(0, 1)
    return _lifted(camera.saved(chance, noisy, 0.5), clean, gain.clamp_max(60))


def _lifted(noisy: Tensor, clean: Tensor, gain: Tensor) -> Examples:
    def shown(pixels: Tensor) -> Tensor:
        light = to_light(pixels)
        return to_pixels(gain * light / (1 + (gain - 1) * light))

    goal = shown(clean)
    return Examples(noisy, clean, goal, (50 * (shown(clean + 0.02) - goal)).clamp_min(0.7))
