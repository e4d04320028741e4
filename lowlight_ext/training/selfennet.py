"""SelfEnNet's six losses and two stages. Dark and well-lit images are drawn independently."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from lowlight_ext import ops
from lowlight_ext.networks import SelfEnNet
from lowlight_ext.networks.layers import enlarge, shrink
from lowlight_ext.training.patches import Patches, Prepare
from lowlight_ext.training.sources import Examples
from lowlight_ext.training.stage import Setting, Stage, one_cycle

_ALPHA = 0.75  # The controlled transformation.
_TYPICAL_DARK_MEAN, _TYPICAL_WELL_LIT_MEAN = 0.05, 0.45
_BLACK_LEVEL = 0.35 / 255  # A power curve would turn even this much into a grey veil.
_EXPONENT_WEIGHTS = {"self_supervision": 1.0, "enhanced": 0.01, "well_lit": 0.01}


@dataclass(frozen=True)
class Schedule:
    weights: Mapping[str, float]
    gradient_eps: float
    well_lit_power: float
    """Above 1, darker images count as well lit, so results are less washed out."""
    exponent_batch: tuple[int, int]
    """Patches of each kind, and their side in cells of the grid."""
    denoiser_batch: tuple[int, int, int]
    """Dark patches, well-lit patches, and their side."""


CPU = Schedule(
    {
        **_EXPONENT_WEIGHTS,
        "flatness": 1.0,
        "gradient": 0.1,
        "fidelity": 0.1,
        "untouched": 0.1,
        "level": 0.3,
        "detail": 1.0,
    },
    gradient_eps=3e-3,
    well_lit_power=1.5,
    exponent_batch=(6, 16),
    denoiser_batch=(4, 2, 40),
)
PAPER = Schedule(
    {**_EXPONENT_WEIGHTS, "gradient": 0.6, "fidelity": 0.1, "untouched": 1.0},
    gradient_eps=1e-4,
    well_lit_power=1,
    exponent_batch=(4, 128),
    denoiser_batch=(4, 4, 128),
)


def exponent_losses(model: SelfEnNet, dark: Tensor, well_lit: Tensor) -> dict[str, Tensor]:
    """Return the unweighted losses of the exponent network, for images on its grid."""
    together = torch.cat([dark, ops.power_map(dark, _ALPHA), well_lit])
    of_dark, of_lifted, of_well_lit = model.exponent_on_grid(together).chunk(3)
    of_enhanced = model.exponent_on_grid(ops.power_map(dark, of_dark))
    return {
        "self_supervision": mse_loss(of_dark, _ALPHA * of_lifted),
        "enhanced": (of_enhanced - 1).square().mean(),
        "well_lit": (of_well_lit - 1).square().mean(),
        "flatness": of_dark.var(dim=(2, 3)).mean(),
    }


def denoiser_losses(
    model: SelfEnNet, dark: Tensor, well_lit: Tensor, eps: float, *, relative: bool
) -> dict[str, Tensor]:
    """Return the unweighted losses of the denoiser, for patches with their exponent as channel 3.

    If `relative`, dark patches count alike whatever their brightness.
    """
    images, exponents = torch.cat([dark, well_lit]).split(3, dim=1)
    denoised, untouched = model.denoise(images, exponents).split([len(dark), len(well_lit)])
    dark, well_lit = dark[:, :3], well_lit[:, :3]
    scale = _TYPICAL_DARK_MEAN / (dark.mean((1, 2, 3), keepdim=True) + 0.005) if relative else 1
    return {
        "gradient": ops.log_gradient_loss(denoised * scale, eps=eps),
        "fidelity": mse_loss(denoised * scale, dark * scale),
        "untouched": mse_loss(untouched, well_lit),
        # Darkening shadows is a cheap way to lower the gradient loss, which this closes.
        "level": mse_loss(_shadow_levels(denoised), _shadow_levels(dark, _BLACK_LEVEL)),
    }


def detail_loss(model: SelfEnNet, dark: Tensor, well_lit: Tensor) -> Tensor:
    """Well-lit patches must also pass untouched when dimmed, or all that is dark gets blurred."""
    images, exponents = dark[: len(well_lit)].split(3, dim=1)
    dimming = (images.mean((1, 2, 3), keepdim=True) / _TYPICAL_WELL_LIT_MEAN).clamp_max(1)
    dimmed = well_lit[:, :3] * dimming
    denoised = model.denoise((dimmed * 255).round() / 255, exponents)
    return mse_loss(_as_shown(denoised), _as_shown(dimmed))


def _as_shown(images: Tensor) -> Tensor:
    return ops.power_map(images, 0.5, eps=2e-3)


def _shadow_levels(images: Tensor, black: float = 0) -> Tensor:
    levels = shrink(images, 8)
    if black:
        # Taken equally from each channel, it would tint the shadows with their strongest.
        levels = levels * (1 - black / (levels.mean(dim=1, keepdim=True) + 1e-6)).relu()
    return _as_shown(levels)


def stages(model: SelfEnNet, setting: Setting, schedule: Schedule | None = None) -> list[Stage]:
    schedule = schedule or (PAPER if setting.paper else CPU)
    sources = [Examples(setting.needs("low")), Examples(setting.needs("high"))]

    def pools(prepare: Prepare) -> list[Patches]:
        return [Patches(source, [setting.seed, i], prepare) for i, source in enumerate(sources)]

    def with_exponent(image: Tensor) -> Tensor:
        cells = shrink(image[None], model.grid).to(setting.device)
        exponent = model.exponent_on_grid(cells).cpu()
        return torch.cat([image, enlarge(exponent, model.grid, image.shape)[0]])

    def weighted(losses: dict[str, Tensor]) -> dict[str, Tensor]:
        weights = schedule.weights
        return {name: weights[name] * loss for name, loss in losses.items() if name in weights}

    cells, pixels = pools(lambda image: shrink(image, model.grid)), pools(with_exponent)

    def exponent_loss(step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        dark, well_lit = (
            pool.draw(step, rng, *schedule.exponent_batch).to(setting.device) for pool in cells
        )
        return weighted(exponent_losses(model, dark, well_lit**schedule.well_lit_power))

    def denoiser_loss(step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        *counts, side = schedule.denoiser_batch
        dark, well_lit = (
            pool.draw(step, rng, count, side).to(setting.device)
            for pool, count in zip(pixels, counts, strict=True)
        )
        eps = schedule.gradient_eps
        losses = denoiser_losses(model, dark, well_lit, eps, relative=not setting.paper)
        if "detail" in schedule.weights:
            losses["detail"] = detail_loss(model, dark, well_lit)
        return weighted(losses)

    if setting.paper:
        steps, rate = (250_000, 250_000), lambda done: 1e-4 * 0.5 ** int(5 * done)
    else:
        steps, rate = (1500, 4000), one_cycle(1e-3)
    return [
        Stage("exponent", model.exponent, exponent_loss, steps[0], rate),
        Stage("denoiser", model.denoiser, denoiser_loss, steps[1], rate),
    ]
