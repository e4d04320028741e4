"""The `photo` model's meter learns from small copies of whole photos."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils import parameters_to_vector

from lowlight_ext import ops
from lowlight_ext.networks import tones
from lowlight_ext.networks.light import to_opponents
from lowlight_ext.networks.meter import Meter
from lowlight_ext.training.chance import Chance
from lowlight_ext.training.patches import Patches
from lowlight_ext.training.photo import scenes
from lowlight_ext.training.photo.sets import Part, Sets
from lowlight_ext.training.sources import ExampleSet
from lowlight_ext.training.stage import Setting, Stage, one_cycle

_STEPS = 12_000
_COPY_SIDE, _COPIES = 80, 1024
_JITTER = 0.25  # Without it, the meter learns the few bracketed scenes by heart.
_JUMP = 4 / 255  # So much brighter a result may be for a quarter stop less light.
_LEAST_LIFT, _MOST_LIFT = 2.4, 9  # Of a night photo's shadows, and of any of its pixels.
_CHROMA = 0.09  # The share that an underexposed photo may lose or gain.
_LOCALITY = 0.55
_AT_THE_ONSET = 4  # So many examples end a batch, and are all tried for a jump.
_PAIRS = 10  # So many begin it. In these alone, the noise says something of the tones.
_MISREAD = 1 / 255  # So much noise may be read into fine texture.
_BRIGHT = 0.9
_FOG = 4 / 255  # So far black may lie above the goal's.


class _Kind(NamedTuple):
    """Where some examples of a batch come from, and what is made of them."""

    pool: Patches | None
    make: Callable[[Chance, Tensor], Tensor]
    examples: int
    grainy: float = 0.3
    """The share that is taken to have noise."""
    dither: float = 0.8 / 255
    """Its typical deviation."""
    error: float = 1
    """Its weight in that term of the loss, like those that follow."""
    shape: float = 1
    colour: float = 0
    chroma: float = 0
    night: float = 0
    dim: float = 0
    kept: float = 0


def stage(model: Meter, sets: Sets, setting: Setting) -> Stage:
    def pool(source: ExampleSet, number: int) -> Patches:
        return Patches(source, [setting.seed, 0, number], _small_copy, size=_COPIES, slowness=64)

    pairs, lit, finished = (
        pool(sets.pairs, 0),
        pool(_bright(sets.lit), 1),
        pool(_bright(sets.finished), 2),
    )
    brackets = pool(sets.brackets, 3) if sets.brackets else None
    night = pool(sets.night, 4) if sets.night else None
    outdoors = {"grainy": 0.5, "dither": 0.5 / 255, "dim": 1}
    kinds = [
        _Kind(
            pairs,
            scenes.cut_off,
            _PAIRS,
            grainy=1,
            dither=1.3 / 255,
            error=1.3,
            shape=8,
            colour=2,
        ),
        _Kind(finished, scenes.as_they_are, 8, error=1.5, kept=1),
        _Kind(lit, scenes.as_they_are, 2, error=1.35, kept=1),
        _Kind(pool(_bright(sets.references), 5), scenes.as_they_are, 1, error=1.35),
        _Kind(finished, scenes.underexposed, 9, error=1, shape=1.2, colour=1.5, chroma=1.5),
        _Kind(lit, scenes.underexposed, 1, error=0.6, colour=1.5, chroma=1),
        _Kind(finished, scenes.contrasty, 6, **outdoors, error=1.9, shape=3, chroma=0.5),
        _Kind(finished, scenes.backlit, 3, error=1.3),
        _Kind(brackets, scenes.bracketed, 10, **outdoors, error=4, shape=7),
        _Kind(finished, scenes.featureless, 1, grainy=0.8, error=0.5, shape=3),
        # Their goal is only a rough guess.
        _Kind(night, scenes.at_night, 6, grainy=0.4, error=0.2, shape=0.2, colour=0.5, night=1),
        _Kind(night, scenes.under_stars, 1, grainy=0.5, colour=0.5, night=1),
        _Kind(finished, scenes.slightly_dark, _AT_THE_ONSET, grainy=0.1, error=0.15, shape=0.3),
    ]
    kinds = [kind for kind in kinds if kind.pool]
    rows = [kind[3:] for kind in kinds for _ in range(kind.examples)]
    numbers = torch.tensor(rows, dtype=torch.float32, device=setting.device).T

    def loss(step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        with torch.autocast(setting.device.type, enabled=False):
            parts = []
            for source, make, count, *_ in kinds:
                assert source is not None
                copies = torch.stack([source.example(step, rng) for _ in range(count)])
                chance = Chance(rng, count, setting.device)
                parts.append(make(chance, _views(chance, copies.to(setting.device).float())))
            batch = torch.cat(parts)
            others = batch[kinds[0].examples :]
            scenes.spoilt(Chance(rng, len(others), setting.device), others)
            chance = Chance(rng, len(batch), setting.device)
            scenes.with_floors(chance, batch)
            noisy, spread = chance.uniform(0, 1, 1) < numbers[0, :, None], 1 - numbers[0, :, None]
            dither = noisy * (chance.normal(1) * (0.4 + spread)).exp() * numbers[1, :, None]
            jitter = _JITTER * chance.uniform(0, 1, 1) * chance.normal(model.jittered)
            lamps = scenes.with_a_lamp(chance, batch[:, :3])
            return _losses(model, batch, lamps, dither, jitter, numbers[2:])

    return Stage("tones", model, loss, _STEPS, one_cycle(2e-3), orthogonal=True)


def _result_of(
    model: Meter,
    thumbnails: Tensor,
    pixels: Tensor,
    dither: Tensor,
    jitter: Tensor,
    steepest: Tensor,
) -> tuple[Tensor, tones.Tones]:
    chosen = model.tones(model(thumbnails, dither, jitter))
    with torch.no_grad():
        around = tones.surroundings(tones.levelled(thumbnails, *chosen[:2]))
    nodes = tones.curves(chosen, steepest, around)
    return tones.toned(tones.levelled(pixels, *chosen[:2]), nodes), chosen


def _losses(
    model: Meter, pairs: Tensor, lamps: Tensor, dither: Tensor, jitter: Tensor, weights: Tensor
) -> dict[str, Tensor]:
    low, goal = pairs.split(3, dim=1)
    of_error, of_shape, of_colour, of_chroma, night, of_dim, of_kept = weights
    # Every second pixel has the contrast of the whole, at a quarter of the cost.
    pixels, goal = low[..., ::2, ::2].contiguous(), goal[..., ::2, ::2]
    # Some are tried again with a small change, which is to change the result little.
    dimmed = [*range(0, len(low) - _AT_THE_ONSET, 4), *range(-_AT_THE_ONSET, 0)]
    floored, lit = ([*range(first, len(low), 4)] for first in (1, 2))
    misread = [*range(_PAIRS + 1, len(low), 4)]
    darker = scenes.exposed(low[dimmed], low.new_tensor(2**-0.25))
    raised = low[floored].lerp(low.new_ones(()), 1 / 255)
    again = dimmed + floored + lit + misread
    dither, jitter = (torch.cat([x, x[again]]) for x in (dither, jitter))
    steepest = tones.steepest(1 / 255, dither)
    dither[-len(misread) :] += _MISREAD
    tried, chosen = _result_of(
        model,
        torch.cat([low, darker, raised, lamps[lit], low[misread]]),
        torch.cat([pixels, darker[..., ::2, ::2], raised[..., ::2, ::2], pixels[lit + misread]]),
        dither,
        jitter,
        steepest,
    )
    sizes = [len(each) for each in (low, dimmed, floored, lit, misread)]
    result, dimmer, on_a_floor, by_a_lamp, grainier = tried.split(sizes)
    own = tones.Tones(*(field[: len(low)] for field in chosen))
    jumps = (dimmer - result[dimmed]).mean((1, 2, 3))
    risen = (on_a_floor - result[floored]).mean((1, 2, 3))
    moved = (by_a_lamp - result[lit].detach()).abs().mean((1, 2, 3))
    errors = (result - goal).square().mean((1, 2, 3))
    # The photographer's exposure is a guess. Without it, the shape of the curve is not.
    means = [each.mean((1, 2, 3), keepdim=True) for each in (goal, result)]
    matched = result * (means[0] / means[1].clamp_min(0.02))
    shapes = ((matched - goal).square().mean((1, 2, 3)) + 1e-5).sqrt()
    # SSIM's term for brightness, which at full size feels crushed shadows far more than here.
    shades = ((matched - goal).square() / (matched**2 + goal**2 + 1e-3)).mean((1, 2, 3))
    colours = to_opponents(matched - goal)[:, 1:].square().mean((1, 2, 3)).add(1e-5).sqrt()
    kept, whole = (to_opponents(x)[:, 1:].square().mean((1, 2, 3)) + 1e-4 for x in (result, goal))
    off = (((kept / whole).sqrt() - 1).abs() - _CHROMA).relu()
    grey = pixels.mean(1, keepdim=True)

    def mean_where(values: Tensor, where: Tensor) -> Tensor:
        return (values.mean(1, keepdim=True) * where).sum((1, 2, 3)) / (where.sum((1, 2, 3)) + 1e-3)

    darkest, shade = grey <= scenes.quantile(grey, 0.012), (grey > 0.04) & (grey < 0.25)
    fog = (mean_where(result - goal, darkest) - _FOG).relu()
    unlifted = (_LEAST_LIFT - mean_where(result, shade) / (mean_where(pixels, shade) + 1e-6)).relu()
    steep = (result.mean(1, keepdim=True) - _MOST_LIFT * grey - 1 / 255).relu().mean((1, 2, 3))
    # A thumbnail averages the lowest levels away, so their steps are tried on a ramp.
    ramp = (torch.arange(6, device=low.device) / 255).expand(len(low), 3, 1, -1)
    nodes = tones.curves(own, steepest[: len(low)], None)
    steps = 255 * tones.toned(tones.levelled(ramp, *own[:2]), nodes).mean(1).diff()
    steep = steep + 0.005 * (steps - _MOST_LIFT).relu().amax((1, 2))
    return {
        # The root prefers one good guess to a compromise, and so leaves a well-lit photo alone.
        "error": 0.8 * (of_error * (errors + 1e-6) ** 0.38).mean(),
        # The limits on slope and fog only ever darken, and this makes up for them.
        "dim": (of_dim * (means[0] - means[1]).relu().flatten()).mean(),
        "shape": (of_shape * shapes).mean() / 2,
        "ssim": 0.22 * (of_shape * (1 - ops.ssim(result, goal, reduction="none"))).mean(),
        "shades": 0.3 * (of_shape * shades).mean(),
        "fog": ((0.4 + 5 * fog + night * (1 + 48 * fog)) * fog).mean(),
        # What is bright already gains nothing by more.
        "burnt": 0.4 * (result - goal.clamp_min(_BRIGHT)).relu().amax((1, 2, 3)).mean(),
        "colour": (of_colour * colours).mean(),
        "chroma": 1.5 * (of_chroma * off).mean(),
        "night": 0.3 * (night * (unlifted * (1 + unlifted / 2) + 15 * steep)).mean(),
        "jump": 10 * (jumps - _JUMP).relu().mean()
        + 320 * (jumps - 1.75 * _JUMP).relu().square().mean(),
        "lamp": 1.5 * (moved - _JUMP / 2).relu().mean(),
        "floor": 2 * (risen.abs() - _JUMP / 2).relu().mean(),
        "misread": 2 * (grainier - result[misread]).abs().mean(),
        "decay": 2e-5 * parameters_to_vector(model.parameters()).square().sum(),
        # A thumbnail does not show the fine contrast that this keeps.
        "locality": 0.1 * (_LOCALITY - chosen.locality).relu().square().mean(),
        # No error shows just short of where the tones set in, so this gives a margin.
        "kept": 0.125 * (of_kept * (own.exposure[:, 0] + own.lift.sum(1))).mean(),
        # Paler colours hedge against a wrong guess, and raise the noise of a weak channel.
        "saturation": 0.3 * (own.saturation[:, :2].square().sum(1) * of_chroma).mean(),
        # What one exposure can do is left to it.
        "lift": 0.002 * (chosen.lift.sum(1) + chosen.toe.sum(1)).mean(),
    }


def _bright(source: ExampleSet) -> ExampleSet:
    """Leave out what is dark or backlit by design, unless all is."""
    brightness = []
    for picture in (source[index][0] for index in range(len(source))):
        levels = picture.pixels[::4, ::4] / picture.white
        shadows = np.quantile(levels.max(axis=2), scenes.SHADOWS)
        brightness.append(min(levels.mean() / scenes.WELL_EXPOSED, shadows / scenes.LEAST_SHADOWS))
    return Part(
        source,
        np.flatnonzero(brightness >= min(np.max(brightness), np.float64(1))).tolist(),
        slice(None),
    )


def _small_copy(example: Tensor) -> Tensor:
    return F.interpolate(example[None], (_COPY_SIDE,) * 2, mode="bilinear", antialias=True)[0]


def _views(chance: Chance, copies: Tensor) -> Tensor:
    """Return a thumbnail of most of each picture."""
    sizes = chance.uniform(0.4, 1.25, 1, 1, 2).clamp_max(1)
    steps = torch.linspace(-1, 1, tones.THUMBNAIL, device=chance.device)
    grid = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), dim=-1)
    grid = grid.where(chance.holds(0.7), grid.flip(2)) * (2 * chance.holds(0.5, 1, 1, 2) - 1)
    places = grid * sizes + (1 - sizes) * chance.uniform(-1, 1, 1, 1, 2)
    return F.grid_sample(copies, places, align_corners=True, padding_mode="border")
