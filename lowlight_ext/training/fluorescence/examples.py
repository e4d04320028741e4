"""Noisy examples with their truth, a batch at a time."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lowlight_ext.networks.fluorescence import MEAN_CELL, compress, unrest_of
from lowlight_ext.networks.layers import box_blur, shrink
from lowlight_ext.noise import spectrum
from lowlight_ext.training.chance import Chance
from lowlight_ext.training.fluorescence import events, scenes, shapes
from lowlight_ext.training.fluorescence.detector import Detector, compressed

# Added noise is at least this many times an image's own, which the network would learn to keep.
_OVER_OWN_NOISE = 2.5
_MOST_FRAMES = 250
# An error towards the mean, or the ground, costs so much more and one away from it less. Otherwise
# events would shrink and spots lag. More keeps more noise on them.
_AGAINST_FADING, _AGAINST_SHRINKING, _AGAINST_LAGGING = 0.28, 0.2, 0.42
_ABSENT = 0.15  # The share of movies with spots in other frames alone.


class Examples(NamedTuple):
    """Their background is near 0, and their noise near 1. All but the first are N×1×H×W or less."""

    noisy: Tensor
    """N×D×H×W."""
    clean: Tensor
    """Of the middle plane, like all that follows."""
    noise: Tensor
    """But for hot pixels and beads."""
    mean: Tensor
    frames: Tensor
    """How many are in the mean."""
    unrest: Tensor
    """As `Mean` has it."""
    emphasis: Tensor
    """How much more errors count, where the height or the place of something faint matters."""
    lean: Tensor
    """How much more again if the result is too low, and less if it is too high."""
    blank: Tensor
    """1 where there is nothing to see, and no mean."""
    fields: Tensor
    """The numbers of the single planes that hold nothing but spots, if anything."""
    floor: Tensor
    gain: Tensor
    spectra: Tensor
    """N×4×4, each with a mean of 1."""


def _photons(chance: Chance, drawn: scenes.Scenes, planes: Tensor) -> Tensor:
    """Choose how many photons a value of 1 gives."""
    kinds, sharp = chance.rng.random(chance.count), np.isin(drawn.kinds, scenes.SHARP)
    limits = np.where(sharp[:, None], (8.0, 6000), (3.0, 600))
    limits[kinds < 0.07], limits[kinds > 0.94] = (0.1, 3), (600, 30_000)
    least, most = chance.tensor(limits.astype(np.float32)).T[..., None, None, None]
    level = planes.mean((1, 2, 3), keepdim=True) + 0.01
    most = most.minimum(level / (_OVER_OWN_NOISE * drawn.own_noise + 1e-6) ** 2)
    return least.minimum(most / 3).log().lerp(most.log(), chance.uniform()).exp()


def draw(
    chance: Chance, pools: scenes.Pools, depth: int, side: int, movies: float, speckled: float = 0
) -> Examples:
    """About the share `movies` of them have a mean of other frames.

    The share `speckled` have a texture that only being told the noise can tell from it.
    """
    rng, middle = chance.rng, np.s_[:, depth // 2, None]
    in_movie = rng.random(chance.count) < movies
    drawn = scenes.draw(chance, pools, depth, side, in_movie)
    blank = np.array(drawn.kinds) == "blank"
    planes = torch.cat(
        [drawn.planes, drawn.planes[middle]], dim=1
    )  # The last is the other frames'.
    frames = torch.ones_like(drawn.own_noise)
    for those, own in chance.those(in_movie):
        planes[those, -1:] = events.other_frames(own, planes[those, -1:], drawn.stack_mean[those])
        many, few = own.log_uniform(30, _MOST_FRAMES), own.log_uniform(2, 30)
        frames[those] = many.where(own.holds(0.62), few).round()
    planes = planes[..., scenes.MARGIN : -scenes.MARGIN, scenes.MARGIN : -scenes.MARGIN]
    planes = planes + chance.log_uniform(0.003, 1) * chance.holds(0.5)
    photons = _photons(chance, drawn, planes)
    detector, light = Detector.drawn(chance, photons), planes * photons

    # One photon is the least that noise can be.
    deviations, emphasis = (detector.variance(light[middle]) + 0.5).sqrt(), 0 * light[middle]
    for those, own in chance.some(speckled, list(~blank)):
        speckle = shapes.smooth_field(own, side, own.uniform(0, 0.6)) * own.log_uniform(1.5, 12)
        light[those] = (light[those] + speckle * deviations[those]).relu()
    unrest = events.unrest_between(chance, light[middle], light[:, -1:])
    active = in_movie & (rng.random(chance.count) < 0.4)
    spotted = rng.random(chance.count) < np.where(
        blank, 0.5 + 0.3 * in_movie, 0.17 + 0.13 * in_movie
    )
    added = [(n, events.activity(own, deviations[n])) for n, own in chance.those(active)]
    added += [(n, events.dim_spots(own, deviations[n], depth)) for n, own in chance.those(spotted)]
    absent = chance.some(_ABSENT, list(in_movie))
    added += [(n, events.absent_spots(own, deviations[n])) for n, own in absent]
    empty = chance.tensor(blank & ~in_movie).view(-1, 1, 1, 1).expand_as(emphasis).float()
    lean, moves = 0 * emphasis, frames > 1
    for number, (those, addition) in enumerate(added):
        change = addition.light[:, addition.light.shape[1] // 2, None] - addition.others
        change /= deviations[those]
        if active.any() and not number:
            away = _AGAINST_FADING * (change * change.abs()).tanh()
        else:
            away = _AGAINST_LAGGING * (3 * change).tanh()
        lean[those] += addition.emphasis * away.where(moves[those], _AGAINST_SHRINKING)
        unrest[those] += addition.unrest
        light[those, :-1] += addition.light
        light[those, -1:] += addition.others
        emphasis[those] += addition.emphasis
        lit = addition.light.amax(1, keepdim=True) > 0.03 * deviations[those]
        empty[those] *= box_blur(box_blur(lit.float())) == 0

    fields = chance.tensor(np.flatnonzero(blank & ~in_movie & (depth == 1)))
    lean[fields] *= 0.5

    exposures = torch.cat([torch.ones_like(frames).expand(-1, depth, 1, 1), frames - 1], dim=1)
    kept = depth + int(in_movie.any())
    recording = detector.record(chance, light[:, :kept], exposures[:, :kept].clamp_min(1))
    recorded, clean = recording.frames, recording.clean[middle]
    for those, own in chance.some(0.07 * (depth == 1), list(~in_movie)):
        typical = (recorded[those, :1] - clean[those]).std((1, 2, 3), keepdim=True) + 1e-3
        recorded[those, :1] = compressed(own, recorded[those, :1], typical)
    noise, black = recorded[middle] - clean, clean.amin((1, 2, 3), keepdim=True)
    recorded, clean = recorded + recording.defects - black, clean - black

    spectra = spectrum.measured(noise[:, 0]) + 1e-6
    variance, expected = spectrum.mean_of(spectra), detector.variance(light[middle])
    # Clipping, resampling and fixed patterns have changed the noise, and these follow them.
    actual = variance.view(-1, 1, 1, 1) / (expected.mean((1, 2, 3), keepdim=True) + 1e-6)
    floor, gain = (
        actual * expected.amin((1, 2, 3), keepdim=True),
        actual * (1 + detector.pulse_spread**2),
    )
    by_chance = shrink(expected * actual, MEAN_CELL) * spectra[:, None, :1, :1] / MEAN_CELL**2
    unrest = _as_found(chance, unrest, by_chance, frames)
    for those, own in chance.some(0.04, list(~blank)):
        knee = (
            1.5
            * clean[those]
            .amax((1, 2, 3), True)
            .maximum(8 * noise[those].std((1, 2, 3), keepdim=True))
            + 1e-3
        )
        bead = shapes.beads(own, side) * knee * own.log_uniform(3, 3000)
        shot = (bead / exposures[those, :kept].clamp_min(1)).sqrt() * own.normal(kept, side, side)
        recorded[those] = compress((recorded[those] + bead + shot) / knee, 1) * knee
        clean[those] = compress((clean[those] + bead) / knee, 1) * knee
    mean = recorded[:, -1:].lerp(recorded[middle], 1 / frames)
    scale = (variance.view(-1, 1, 1, 1) + 1e-4).sqrt()
    return Examples(
        recorded[:, :depth] / scale,
        clean / scale,
        noise / scale,
        mean / scale,
        frames,
        unrest,
        emphasis,
        lean,
        empty,
        fields,
        floor / scale**2,
        gain / scale,
        spectra / variance[:, None, None],
    )


def _as_found(chance: Chance, unrest: Tensor, by_chance: Tensor, frames: Tensor) -> Tensor:
    """Add the scatter of a variance that comes from few frames, and the error of the noise's."""
    spread = 2 / (9 * (frames - 1).clamp_min(1))
    scatter = (1 - spread + spread.sqrt() * chance.normal(*unrest.shape[1:])).relu() ** 3
    return unrest_of((unrest / (by_chance + 1e-9) + scatter) * (0.3 * chance.normal()).exp())


def around(rng: np.random.Generator, count: int, depth: int) -> Tensor:
    """Return `Stack.around`. Some stacks end within the planes, where the pipeline mirrors them."""
    orders = []
    for _ in range(count):
        cut = (rng.integers(depth // 2, size=2) + 1) * (rng.random(2) < 0.12)
        cut = rng.permutation([depth // 2, depth // 2 - 1]) if rng.random() < 0.04 else cut
        kept = np.arange(cut[0], depth - cut[1])
        orders.append(np.pad(kept, cut, mode="reflect") if len(kept) > 1 else np.arange(depth))
    return torch.from_numpy(np.array(orders) + depth * np.arange(count)[:, None])
