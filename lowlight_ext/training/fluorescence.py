"""The fluorescence denoiser learns from clean scenes, which it records with a made detector."""

from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lowlight_ext.networks import Fluorescence
from lowlight_ext.networks.fluorescence import Stack, compress
from lowlight_ext.training import scenes
from lowlight_ext.training.detector import Detector
from lowlight_ext.training.measured import measured
from lowlight_ext.training.micrographs import Micrographs
from lowlight_ext.training.noise import log_uniform, normal
from lowlight_ext.training.patches import Patches
from lowlight_ext.training.specimens import Specimens, specimen
from lowlight_ext.training.stage import Setting, Stage, one_cycle

# Counts and sides. Small patches vary more, and large ones show the network all that it reaches.
_BATCHES = [(12, 64), (12, 64), (6, 96)]
_REAL, _BLANK = 0.45, 0.12  # Shares of the examples.
# Added noise is at least this many times an image's own, which the network would learn to keep.
_NOISE_OVER_GRAIN = 3
_NOISY, _CHECKED = 0.03, 16  # Noise against the range, and of how many pieces it is measured.


def _photons(rng: np.random.Generator, scene: Tensor, grain: float) -> float:
    """Choose how many photons a value of 1 gives."""
    kind = rng.random()
    limits = (0.1, 3) if kind < 0.08 else (3, 600) if kind < 0.92 else (600, 20_000)
    most = (float(scene.mean()) + 0.01) / (_NOISE_OVER_GRAIN * grain + 1e-6) ** 2
    return log_uniform(rng, min(limits[0], most / 3), min(limits[1], most))


def _example(
    rng: np.random.Generator, pools: list[Patches], step: int, depth: int, side: int
) -> tuple[Tensor, ...]:
    """Return noisy planes, the clean middle one, its pixels' weights, and `Stack.noise`.

    The background is near 0, and the noise near 1.
    """
    kind, weights = rng.random(), torch.ones(side, side)
    real, blank = kind < _REAL and len(pools) > 1, kind > 1 - _BLANK
    if blank:
        ramp = torch.linspace(1, 1 + rng.random() ** 4, side) * rng.uniform(0.1, 0.5)
        scene, grain = (
            (ramp if rng.random() < 0.5 else ramp[:, None]).expand(depth, side, side),
            0.0,
        )
    else:
        draw = partial(pools[real].example, step, rng)
        scene, grain = scenes.scene(rng, draw, depth, side, real=real)
    scene = scene + log_uniform(rng, 0.003, 0.5) * (rng.random() < 0.45)
    photons = _photons(rng, scene, grain)
    detector = Detector.drawn(rng, photons)
    light = photons * scene
    if rng.random() < (0.6 if blank else 0.25):
        # One photon is the least that noise can be.
        deviations = (detector.variance(light[depth // 2]) + 0.5).sqrt()
        added, weights = scenes.dim_spots(rng, deviations, depth)
        light = light + added
    deviation, black = float(detector.variance(light.mean())) ** 0.5, float(light.min())
    knee = max(1.5 * (float(light.max()) - black), 12 * deviation) + 1e-6

    noisy, clean = (light, light) if rng.random() < 0.025 else detector.record(rng, light)
    noisy, clean = noisy - black, clean - black
    if rng.random() < 0.04:
        bright = scenes.bead(rng, side) * knee * log_uniform(rng, 3, 3000)
        shot_noise = bright.sqrt() * normal(rng, light.shape)
        noisy, clean = (compress(x + bright, knee) for x in (noisy + shot_noise, clean))
    if depth > 1 and rng.random() < 0.2:
        # At the ends of a stack, the planes are mirrored.
        positions = torch.arange(depth)
        for flipped in rng.permutation(2)[: 1 + (rng.random() < 0.25)]:
            end = depth // 2 - int(rng.integers(depth // 2))
            mirrored = end + (torch.arange(depth) - end).abs()
            positions = (depth - 1 - mirrored.flip(0) if flipped else mirrored)[positions]
        noisy = noisy[positions]
    noisy_middle, clean = noisy[depth // 2], clean[depth // 2]
    scale = ((noisy_middle - clean).square().mean() + 3e-4 * clean.var() + 1e-4).sqrt()
    # As an analysis would measure them, which takes some texture for shot noise.
    floor = (float(detector.variance(light.min())) + 0.25) * log_uniform(rng, 0.9, 2.5)
    gain = (1 + detector.pulse_spread**2) * log_uniform(rng, 0.9, 4)
    return noisy / scale, clean / scale, weights, torch.stack([floor / scale**2, gain / scale])


def _check_clean(micrographs: Micrographs) -> None:
    places = micrographs.places[:: len(micrographs) // _CHECKED + 1]
    found = [(each.typical_noise, p.name) for p in places if (each := measured(p.read()))]
    noisy = [entry for entry in found if entry[0] > _NOISY]
    if 2 * len(noisy) > len(found):
        noise, name = max(noisy)
        raise ValueError(
            f"the `high` images are noisy, not clean: the noise of {name} is {noise:.0%} of its "
            "range. The model would learn to keep it. Pass them as `low` (--low), to adapt to them"
        )


def stages(model: Fluorescence, setting: Setting) -> list[Stage]:
    pools = [Patches(Specimens(setting.seed), [setting.seed, 0], as_rgb=False, slowness=3)]
    if setting.high is not None:
        micrographs = Micrographs(*setting.needs("high"))
        _check_clean(micrographs)
        pools.append(Patches(micrographs, [setting.seed, 1], as_rgb=False))

    def loss(step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        count, side = _BATCHES[rng.integers(len(_BATCHES))]
        depth = 1 + 2 * model.neighbours * (rng.random() < 0.45)
        examples = [_example(rng, pools, step, depth, side) for _ in range(count)]
        noisy, clean, weights, noise = (
            torch.stack(x).to(setting.device) for x in zip(*examples, strict=True)
        )
        stack = Stack(torch.arange(count * depth).view(count, depth), noise) if depth > 1 else None
        denoised = model(noisy.view(-1, 1, side, side), stack)[:, 0]
        error = (weights * (denoised - clean).square()).mean(dim=(1, 2))
        # On a log scale easy and hard patches count alike, down to a floor.
        return {"log_error": torch.log1p(error / 0.02).mean()}

    return [Stage("denoiser", model, loss, 52_000, one_cycle(1.3e-3), orthogonal=True)]


def preview() -> NDArray[np.float32]:
    """Return a noisy frame that no run has trained on."""
    rng = np.random.default_rng(2**40)
    return (rng.poisson(20 * np.tile(specimen(rng)[0], (2, 2))) / 100).astype(np.float32)
