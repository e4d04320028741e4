"""The `photo` model learns its curve and its local tones from small copies of whole photos."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import parameters_to_vector

from lowlight_ext import ops
from lowlight_ext.methods.photo.noise import measure_noise, spread_patches
from lowlight_ext.networks import Photo
from lowlight_ext.networks.exposure import expose_greys, ramp
from lowlight_ext.networks.layers import shrink
from lowlight_ext.networks.lift import DEPTH
from lowlight_ext.networks.photo import apply_curve
from lowlight_ext.ops.reference import bin_levels
from lowlight_ext.training import photo_scenes as scenes
from lowlight_ext.training.noise import log_uniform
from lowlight_ext.training.patches import Patches
from lowlight_ext.training.photo_sets import Sets
from lowlight_ext.training.sources import ExampleSet
from lowlight_ext.training.stage import Setting, Stage, one_cycle

_COPY_SIDE, _COPIES = 192, 512


def stage(model: Photo, sets: Sets, setting: Setting) -> Stage:
    def pool(source: ExampleSet, number: int) -> Patches:
        return Patches(source, [setting.seed, 0, number], _small_copy, size=_COPIES)

    pairs, lit = pool(sets.pairs, 0), pool(sets.lit, 1)
    brackets = pool(sets.brackets, 2) if sets.brackets else pairs
    # Where a batch's examples come from, what is made of them, and how many there are.
    kinds = [
        (brackets, scenes.bracketed if sets.brackets else scenes.paired, 20),
        (pairs, scenes.paired, 4),
        (lit, scenes.underexposed, 1),
        (lit, scenes.dim, 1),
        (pairs, scenes.dim, 1),
        (lit, scenes.backlit, 1),
        (brackets, scenes.at_night, 2),
        (lit, scenes.well_lit, 5),
        (pairs, scenes.well_lit, 3),
        (brackets, scenes.well_lit, 1),
    ]

    # Beside real brackets, these teach only the need of light, as their tones are less true.
    need_only = (scenes.dim, scenes.backlit, scenes.well_lit) if sets.brackets else ()
    toned = [make not in need_only for _, make, count in kinds for _ in range(count)]

    def loss(step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        with torch.autocast(setting.device.type, enabled=False):
            examples, noise = [], []
            for source, make, count in kinds:
                for copy in (source.example(step, rng) for _ in range(count)):
                    view = _view(rng, copy[:-1], 2 * model.thumbnail_side)
                    examples.append(scenes.recoloured(rng, make(rng, view)))
                    noise.append(_varied_noise(rng, make, float(copy[-1, 0, 0]), examples[-1]))
            low, high = torch.stack(examples).to(setting.device).split(3, dim=1)
            drift = low.new_tensor([log_uniform(rng, 0.7, 1.4) for _ in examples])
            return _losses(model, low, high, low.new_tensor(noise), drift, toned)

    learning = nn.ModuleList(
        [model.meter, model.scene, model.lift] if model.cells else [model.meter]
    )
    return Stage("tones", learning, loss, 10_000, one_cycle(4e-3), orthogonal=True)


def _losses(
    model: Photo, low: Tensor, high: Tensor, noise: Tensor, drift: Tensor, toned: list[bool]
) -> dict[str, Tensor]:
    thumbnails = shrink(low, 2)
    too_dark = scenes.need_of_light(thumbnails, shrink(high, 2))
    readings = model.read(thumbnails, noise)
    # Whether a photo needs light is one question, and its tones, if it does, are another.
    wanted = too_dark * too_dark.new_tensor(toned)
    dark = wanted >= wanted.max() / 2
    thumbnails, curve = thumbnails[dark], model.curve(readings[dark], decided=False)
    # Every second pixel has the contrast of the whole, at a quarter of the cost.
    low, high = (each[dark, :, ::2, ::2] for each in (low, high))
    # The local tones are not to undo a change of exposure: under one recipe, darker stays darker.
    lifts = model.lifts((thumbnails * drift[dark, None, None, None]).clamp_max(1), curve)
    result = apply_curve(low, curve, lifts)
    # The photographer's exposure is a guess. Without it, the shape of the curve is not.
    means = [each.mean(dim=(1, 2, 3), keepdim=True) for each in (high, result)]
    matched = result * (means[0] / means[1].clamp_min(0.02))
    losses = {
        "l1": F.l1_loss(result, high),
        "matched": root_mean_square(matched - high),
        "ssim": 0.4 * (1 - ops.ssim(result, high)),
    }
    if lifts is None:
        return losses
    log_gains = lifts[:, :DEPTH]
    # Exposure fusion brightens a sky towards the horizon, which is where a halo shows most.
    levels = expose_greys(bin_levels(DEPTH).to(lifts), curve.gain.detach())[:, :, None, None]
    weights = 1 + 60 * ramp(levels, 0.35, 0.65)
    down, across = ((weights * log_gains.diff(dim=axis).square()).mean() for axis in (2, 3))
    return losses | {
        "need": 0.05 * F.binary_cross_entropy_with_logits(readings[:, 0], too_dark),
        # Steps between cells would show as halos.
        "smooth": 0.03 * (down + across),
        # What the one curve can do is left to it.
        "lift": 0.002 * log_gains.mean(),
        "decay": 1e-5 * parameters_to_vector(model.scene.parameters()).square().sum(),
    }


def root_mean_square(errors: Tensor) -> Tensor:
    """Average over the images, so that the hardest does not outweigh the rest."""
    return (errors.square().mean(dim=(1, 2, 3)) + 1e-5).sqrt().mean()


def _small_copy(example: Tensor) -> Tensor:
    """Shrink the pictures, and add the first one's relative noise as a constant channel."""
    copy = F.interpolate(example[None], (_COPY_SIDE,) * 2, mode="bilinear", antialias=True)[0]
    return torch.cat([copy, torch.full_like(copy[:1], _relative_noise(example[:3]))])


def _varied_noise(
    rng: np.random.Generator, make: Callable[..., Tensor], measured: float, pair: Tensor
) -> float:
    """Only dark pairs keep their own. Brackets are clean, but photos like them need not be."""
    if make is scenes.paired:
        return measured * log_uniform(rng, 0.6, 1.6)
    made = log_uniform(rng, 0.2, 6) / 255 / max(float(pair[:3].mean()), 0.01)
    # A very dark and noisy photo is the meter's alone, which only real pairs are to teach.
    most = 0.012 if make in (scenes.underexposed, scenes.at_night) else 1
    return min(made, most) * (rng.random() < 0.7)


def _relative_noise(picture: Tensor) -> float:
    noise = measure_noise(spread_patches(picture.cpu().numpy()))
    return noise.for_meter() / max(float(picture.mean()), 1e-6)


def _view(rng: np.random.Generator, copy: Tensor, side: int) -> Tensor:
    """Return most of a picture, perhaps mirrored or on its side."""
    for axis in (1, 2):
        length = round(_COPY_SIDE * min(rng.uniform(0.55, 1.15), 1))
        copy = copy.narrow(axis, int(rng.integers(_COPY_SIDE - length + 1)), length)
    view = F.interpolate(copy[None].float(), (side, side), mode="bilinear")[0]
    view = view.flip(2) if rng.random() < 0.5 else view
    return view.rot90(int(rng.integers(4)), (1, 2)) if rng.random() < 0.3 else view
