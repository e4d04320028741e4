"""What a whole plane decides for its tiles: the local tones, and where noise would show."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext.methods.photo.parameters import VISIBLE_NOISE, Exposure
from lowlight_ext.networks import Photo
from lowlight_ext.networks.exposure import ramp
from lowlight_ext.networks.lift import CELL
from lowlight_ext.networks.photo import Curve, apply_curve
from lowlight_ext.ops.arguments import Place
from lowlight_ext.options import Options

_DARKEST = 2 / 255  # At which the tones' slope is taken.


class Survey(NamedTuple):
    lifts: Tensor | None = None
    """What `Lift` gives."""
    denoising: Tensor | None = None
    """N×1×cells×cells shares of the denoiser's work that are wanted, or None for all of it."""
    empty: Tensor | None = None
    """N×3: which colours are 0 all over a plane, or None if none is."""


def survey(network: Photo, thumbnails: Tensor, exposure: Exposure, options: Options) -> Survey:
    numbers = exposure.gain, exposure.exponents, exposure.saturation, exposure.lift
    curve = Curve(*(thumbnails.new_tensor([each] * len(thumbnails)) for each in numbers))
    lifts = network.lifts(thumbnails, curve) if exposure.lift else None
    dark = thumbnails.amax(dim=(2, 3)) == 0
    empty = dark if dark.any() else None
    if not options.denoise:
        return Survey(lifts, None, empty)

    levels = thumbnails.mean(dim=1, keepdim=True).clamp_min(_DARKEST)
    toned = apply_curve(
        levels.expand(-1, 3, -1, -1), curve, None if lifts is None else lifts * options.shadows
    )
    slopes = (toned.mean(dim=1, keepdim=True) / levels).clamp_min(1)
    # Each cell takes the steepest in and just around it, so that all its shadows are covered.
    noise = (exposure.grain or 0) * F.max_pool2d(slopes, 2 * CELL, CELL, CELL // 2)
    denoising = ramp(noise, *VISIBLE_NOISE)
    return Survey(lifts, None if denoising.min() == 1 else denoising, empty)


def denoising_at(cells: Tensor, place: Place, shape: tuple[int, ...]) -> Tensor:
    """Interpolate a survey's `denoising` at `shape` 2×2 blocks, from `place` on."""
    weights = []
    for axis, count in enumerate(shape):
        nodes, start, extent = cells.shape[2 + axis], place[axis], place[2 + axis]
        centres = start + 2 * (torch.arange(count).to(cells) + 0.5)
        at = (centres * (nodes / extent) - 0.5).clamp(0, nodes - 1)
        weights.append((1 - (at[:, None] - torch.arange(nodes, device=at.device)).abs()).relu())
    return weights[0] @ cells @ weights[1].T
