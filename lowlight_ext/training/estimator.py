"""The noise estimators learn from the denoisers' examples, whose noise is known."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext.networks.estimator import (
    CONTEXT,
    FAINTEST_BAND,
    FAINTEST_NOISE,
    SIDE,
    ColourEstimator,
    Estimator,
)
from lowlight_ext.networks.light import to_opponents
from lowlight_ext.noise import spectrum
from lowlight_ext.training import fluorescence
from lowlight_ext.training.chance import Chance
from lowlight_ext.training.photo.examples import Mix, Source
from lowlight_ext.training.photo.sets import open_sets
from lowlight_ext.training.stage import Setting, Stage, one_cycle

_STEPS, _EXAMPLES, _SIDE = 12_000, 96, 64
_STEPS_A_BATCH = 12  # Examples cost far more than a step, so each serves several.
_DIFFERENCES = 0.15  # The share of the micrographs that are the difference between two frames.
# Telling texture from noise takes more clean and grey photos than denoising does.
_PHOTOS = Mix(
    dark=0.09,
    noisy=0.06,
    frames=0.12,
    grey=0.16,
    clean=0.25,
    soft=0.45,
    halved=0.85,
    textured=0.04,
    colourless=0.3,
    reduced=0.25,
)

Batch = tuple[Tensor, Tensor, Tensor]
"""Noisy images, the squares of their planes' noise, and its spectra."""


def for_micrographs(model: Estimator, setting: Setting) -> list[Stage]:
    pools = fluorescence.Pools(setting)

    def made(chance: Chance, step: int) -> Batch:
        batch = fluorescence.examples.draw(chance, pools.at(step), 1, _SIDE, movies=0)
        noisy, noise = batch.noisy[:, 0], batch.noise[:, 0]
        for those, own in chance.some(_DIFFERENCES):
            # The scene has moved a little, or not at all. Noise from further off is independent.
            clean, other = batch.clean[those, 0], noise[those].flip(1, 2)
            shift = own.log_uniform(0.03, 1, 1, 1) * own.holds(0.6, 1, 1)
            noise[those] = (noise[those] - other) / 2**0.5
            noisy[those] = noise[those] + (clean.roll(1, 1) - clean) * shift
        return noisy, noise.square() + 1e-4, batch.spectra.flatten(1)

    return [_stage(model, setting, made, 256)]


def for_photos(model: ColourEstimator, setting: Setting) -> list[Stage]:
    source = Source(open_sets(setting), setting.seed, setting.device)

    def made(chance: Chance, step: int) -> Batch:
        batch, _ = source.draw(step, chance.rng, chance.count, _PHOTOS)
        # The mean of three colours has finer steps than a grey file.
        noisy = ((255 * batch.noisy).round() / 255).where(chance.holds(0.85), batch.noisy)
        noise = to_opponents(noisy - batch.clean)
        spectra = spectrum.measured(noise.flatten(0, 1)) + FAINTEST_NOISE**2
        spectra = spectra / spectrum.mean_of(spectra)[:, None, None]
        return noisy, noise.square() + FAINTEST_NOISE**2, spectra.view(len(noise), 3, -1)

    return [_stage(model, setting, made, 128)]


def _stage(
    model: Estimator, setting: Setting, made: Callable[[Chance, int], Batch], count: int
) -> Stage:
    kept: dict[int, Batch] = {}

    def loss(step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        # A step draws on the last few batches, which depend on the seed and their number alone.
        newest = step // _STEPS_A_BATCH
        numbers = range(newest, newest + 8)
        for stale in kept.keys() - numbers:
            del kept[stale]
        with torch.autocast(setting.device.type, enabled=False):
            for number in set(numbers) - kept.keys():
                own = np.random.default_rng([setting.seed, number])
                kept[number] = made(Chance(own, _EXAMPLES, setting.device), 16 * number)
            parts = (_patches(rng, *kept[each], count // len(numbers)) for each in numbers)
            patches, variances, spectra = map(torch.cat, zip(*parts, strict=True))
            varied = _middles(patches).flatten(1).std(1) > 1e-4
            logs, doubts = model(patches[varied])
        truth = torch.cat([variances[..., None], spectra + FAINTEST_BAND], dim=-1).log()
        # The likelihood of Laplace's distribution.
        costs = (logs - truth[varied]).abs() / doubts.exp() + doubts
        return {"variance": costs[..., 0].mean(), "spectrum": costs[..., 1:].mean()}

    return Stage("estimator", model, loss, _STEPS, one_cycle(2e-3), orthogonal=True)


def _patches(
    rng: np.random.Generator, noisy: Tensor, squares: Tensor, spectra: Tensor, count: int
) -> Batch:
    numbers = rng.integers(len(noisy), size=count)
    tops, lefts = rng.integers(_SIDE - CONTEXT + 1, size=(2, count))
    patches, energies = (
        x.unfold(-2, CONTEXT, 1).unfold(-2, CONTEXT, 1)[numbers, ..., tops, lefts, :, :]
        for x in (noisy, squares)
    )
    flipped = patches.flip([axis for axis in (-2, -1) if rng.random() < 0.5])
    return flipped, _middles(energies).mean((-2, -1)), spectra[numbers]


def _middles(patches: Tensor) -> Tensor:
    return F.pad(patches, [(SIDE - CONTEXT) // 2] * 4)
