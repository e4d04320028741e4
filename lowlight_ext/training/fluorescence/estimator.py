"""The noise estimator learns from the denoiser's examples, whose noise is known."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext.networks.estimator import CONTEXT, FAINTEST_BAND, SIDE, Estimator
from lowlight_ext.training.fluorescence import Pools, examples
from lowlight_ext.training.fluorescence.chance import Chance
from lowlight_ext.training.stage import Setting, Stage, one_cycle

_STEPS, _EXAMPLES, _SIDE = 9_000, 96, 64
_STEPS_A_BATCH, _PATCHES = 12, 256  # Examples cost far more than a step, so each serves several.
_DIFFERENCES = 0.15  # The share of the examples that are the difference between two frames.


def _made(chance: Chance, pools: Pools, step: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return noisy planes, the squares of their noise, and its spectra."""
    batch = examples.draw(chance, pools.at(step), 1, _SIDE, movies=0)
    noisy, noise = batch.noisy[:, 0], batch.noise[:, 0]
    for those, own in chance.some(_DIFFERENCES):
        # The scene has moved a little, or not at all. Noise from further off is independent.
        clean, other = batch.clean[those, 0], noise[those].flip(1, 2)
        moved = (clean.roll(1, 1) - clean) * own.log_uniform(0.03, 1, 1, 1) * own.holds(0.6, 1, 1)
        noise[those] = (noise[those] - other) / 2**0.5
        noisy[those] = noise[those] + moved
    return noisy, noise.square(), batch.spectra.flatten(1)


def stages(model: Estimator, setting: Setting) -> list[Stage]:
    pools, kept = Pools(setting), dict[int, tuple[Tensor, Tensor, Tensor]]()

    def loss(step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        # A step draws on the last few batches, which depend on the seed and their number alone.
        newest = step // _STEPS_A_BATCH
        numbers = range(newest, newest + 8)
        for stale in kept.keys() - numbers:
            del kept[stale]
        with torch.autocast(setting.device.type, enabled=False):
            for number in set(numbers) - kept.keys():
                own = np.random.default_rng([setting.seed, number])
                kept[number] = _made(Chance(own, _EXAMPLES, setting.device), pools, 16 * number)
            parts = (_patches(rng, *kept[each], _PATCHES // len(numbers)) for each in numbers)
            patches, variances, spectra = map(torch.cat, zip(*parts, strict=True))
            margin = (CONTEXT - SIDE) // 2
            varied = patches[:, margin:-margin, margin:-margin].std((1, 2)) > 1e-4
            logs, doubts = model(patches[varied])
        truth = torch.cat([variances[:, None] + 1e-4, spectra + FAINTEST_BAND], dim=1).log()
        # The likelihood of Laplace's distribution.
        costs = (logs - truth[varied]).abs() / doubts.exp() + doubts
        return {"variance": costs[:, 0].mean(), "spectrum": costs[:, 1:].mean()}

    return [Stage("estimator", model, loss, _STEPS, one_cycle(2e-3))]


def _patches(
    rng: np.random.Generator, noisy: Tensor, squares: Tensor, spectra: Tensor, count: int
) -> tuple[Tensor, Tensor, Tensor]:
    numbers = rng.integers(len(noisy), size=count)
    at = numbers, *rng.integers(_SIDE - CONTEXT + 1, size=(2, count))
    patches, energies = (
        x.unfold(1, CONTEXT, 1).unfold(2, CONTEXT, 1)[at] for x in (noisy, squares)
    )
    variances = F.pad(energies, [(SIDE - CONTEXT) // 2] * 4).mean((1, 2))
    return (
        patches.flip([axis for axis in (1, 2) if rng.random() < 0.5]),
        variances,
        spectra[numbers],
    )
