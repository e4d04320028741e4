"""The `photo` model's denoiser learns with errors as they would show once a photo is lifted."""

import numpy as np
import torch
from torch import Tensor

from lowlight_ext import ops
from lowlight_ext.networks.layers import shrink
from lowlight_ext.networks.light import from_opponents, to_opponents
from lowlight_ext.networks.photo_denoiser import PhotoDenoiser, spreads
from lowlight_ext.noise import spectrum
from lowlight_ext.training.chance import Chance
from lowlight_ext.training.photo.examples import Examples, Mix, Source
from lowlight_ext.training.photo.sets import Sets
from lowlight_ext.training.stage import Setting, Stage, one_cycle

_STEPS, _COUNT = 33_000, 12
_CELL = 16  # In which the true noise is measured.
_KNEES = (1e-4, 2e-3, 0.02, 0.3)  # The light at which shot noise may equal read noise.
_UNSEEN = (0.7 / 255) ** 2  # A mean square error that does not show.


def stage(model: PhotoDenoiser, sets: Sets, setting: Setting) -> Stage:
    source = Source(sets, setting.seed, setting.device)

    def loss(step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        with torch.autocast(setting.device.type, enabled=False):
            batch, guessed = source.draw(step, rng, _COUNT, Mix())
            noise = _as_measured(Chance(rng, _COUNT, setting.device), batch)
        errors = batch.noisy + from_opponents(model(batch.noisy, noise).float()) - batch.clean
        offsets = errors.mean((2, 3), keepdim=True)
        offsets[guessed:] = 0
        errors = (errors - 0.7 * offsets) * batch.slope
        return {
            # On a log scale easy and hard patches count alike, down to a floor.
            "log_error": (errors.square().mean((1, 2, 3)) / _UNSEEN).log1p().mean(),
            "ssim": 7 * (1 - ops.ssim(batch.shown + errors, batch.shown)),
        }

    return Stage("denoiser", model, loss, _STEPS, one_cycle(1.2e-3), orthogonal=True)


def _as_measured(chance: Chance, batch: Examples) -> Tensor:
    """Return what the denoiser is told: a fit to the true noise, with an estimate's errors."""
    noise = to_opponents(batch.noisy - batch.clean)
    read, shot = (shrink(each, _CELL // 4) for each in spreads(shrink(batch.noisy, 4)))
    knees = noise.new_tensor(_KNEES).view(-1, 1, 1, 1, 1)
    shapes = knees * read + shot
    rests = ((shrink(noise**2, _CELL) + 1e-12) / shapes).log().flatten(3)
    misfit = rests.var(3).mean(2) + 0.1 * chance.uniform(0, 1, len(knees)).T
    best, numbers = misfit.argmin(0), torch.arange(chance.count, device=noise.device)
    # Compression errs most on texture, and a measure takes the calmer places.
    gain = rests[best, numbers].quantile(0.4, dim=2).exp()
    doubt = chance.log_uniform(0.1, 0.55, 1)
    gain = gain * (doubt * (chance.normal(1) + 0.6 * chance.normal(3) - 0.2)).exp()
    spectra = spectrum.measured(noise.flatten(0, 1)) + 1e-14
    spectra = spectra * (doubt[..., None] / 2 * chance.normal(12, 4)).exp().view(-1, 4, 4)
    factors = spectrum.factors(spectra / spectrum.mean_of(spectra)[:, None, None])[:, :3]
    line = torch.stack([0 * gain, gain * knees.flatten()[best, None], gain], dim=2)
    return torch.cat([line, factors.unflatten(0, (-1, 3))], dim=2)
