"""The fluorescence denoiser learns from clean images, to which it adds a detector's noise."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter
from torch import Tensor

from lowlight_ext.networks import Fluorescence
from lowlight_ext.networks.layers import shrink
from lowlight_ext.training.noise import detect
from lowlight_ext.training.patches import Patches
from lowlight_ext.training.sources import Examples
from lowlight_ext.training.specimens import Specimens, specimen
from lowlight_ext.training.stage import Setting, Stage, one_cycle

_COUNT, _SIDE = 8, 80


def _spread(image: Tensor) -> Tensor:
    """Stretch an image that uses little of its dtype, as micrographs do."""
    lowest, highest = image.aminmax()
    return image if highest - lowest > 0.25 else (image - lowest) / (highest - lowest + 1e-12)


def _example(rng: np.random.Generator, clean: Tensor, *, given: bool) -> Tensor:
    kind = rng.random()
    # Scaling by the patch's own peak alone would leave no example that is nearly all noise.
    clean = clean / clean.max().clamp_min(1e-3) ** rng.uniform(0.5, 1)
    if kind < (0.2 if given else 0.04):
        return torch.cat([clean, clean])
    if kind > 0.96:
        clean = clean.mean().expand_as(clean)
    elif given and kind > 0.5:
        clean = torch.from_numpy(gaussian_filter(clean.numpy(), rng.uniform(0.6, 2), axes=(1, 2)))
        clean = (clean - rng.random() * clean.min()) ** rng.uniform(1, 2.5)
        clean = clean / clean.max().clamp_min(1e-3)
    return torch.cat(detect(rng, clean))


def stages(model: Fluorescence, setting: Setting) -> list[Stage]:
    if setting.low is not None:
        raise ValueError("fluorescence takes no `low` images, as it adds the noise itself")
    made = Patches(Specimens(setting.seed), [setting.seed, 0], channels=1)
    given = []
    if setting.high is not None:
        clean = Examples(setting.needs("high"))
        # At half size, they have detail as fine as single pixels.
        sizes = (_spread, lambda image: shrink(_spread(image), 2))
        given = [Patches(clean, [setting.seed, i + 1], size, 1) for i, size in enumerate(sizes)]
    pools = given + [made] * (_COUNT - len(given))

    def loss(step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        examples = [
            _example(rng, pool.draw(step, rng, 1, _SIDE)[0], given=pool is not made)
            for pool in pools
        ]
        batch = torch.stack(examples).to(setting.device)
        # The network is blind to both, but 16-bit arithmetic is not.
        spread, centre = torch.std_mean(batch[:, :1], dim=(1, 2, 3), keepdim=True)
        noisy, clean = ((batch - centre) / (spread + 1e-6)).split(1, dim=1)
        # The curve that follows magnifies errors near the background.
        weight = 1 + 2 / (1 + 8 * (clean - clean.amin(dim=(2, 3), keepdim=True)))
        error = (weight * (model(noisy) - clean).square()).mean(dim=(1, 2, 3))
        # On a log scale easy and hard patches count alike, down to a floor.
        return {"log_error": torch.log1p(error / 0.002).mean()}

    return [Stage("denoiser", model, loss, 44_000, one_cycle(8e-4))]


def preview() -> NDArray[np.float32]:
    """Return a noisy frame that no run has trained on."""
    rng = np.random.default_rng(2**40)
    return (rng.poisson(20 * specimen(rng)) / 100).astype(np.float32)
