"""The fluorescence denoiser learns from clean scenes, which it records with synthetic detectors."""

from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lowlight_ext.networks import Fluorescence
from lowlight_ext.networks.fluorescence import MEAN_CELL, Mean, Stack
from lowlight_ext.noise import spectrum
from lowlight_ext.noise.model import between_planes
from lowlight_ext.training.chance import Chance
from lowlight_ext.training.fluorescence import examples, scenes, spots
from lowlight_ext.training.fluorescence.specimens import Specimens, specimen
from lowlight_ext.training.measured import measured
from lowlight_ext.training.micrographs import Micrographs
from lowlight_ext.training.patches import Patches
from lowlight_ext.training.sources import Examples
from lowlight_ext.training.stage import Setting, Stage, one_cycle

# Counts and sides. Small patches vary more, and large ones show the network all that it reaches.
_BATCHES = [(12, 64), (12, 64), (12, 64), (6, 96)]
_STEPS = 56_000
_MICROGRAPHS = 128  # So many pieces are held at a time.
_VOLUMES = 0.26  # The share of the batches that have neighbours along Z.
_MOVIES, _MOVIES_OF_VOLUMES = 0.55, 0.5  # The shares of their examples that have a mean.
_SPECKLED = 0.035
_FALSE_SPOTS = 0.24  # Their weight in blank fields. More leaves more noise there, and fewer spots.
_MISRANKED = 0.45  # Its weight there, in single planes.
_NOISY, _CHECKED = 0.05, 16  # Noise against the range, and of how many pieces it is measured.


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


class Pools:
    """The images that scenes are cut from."""

    def __init__(self, setting: Setting) -> None:
        pool, seed = partial(Patches, as_rgb=False, slowness=4), setting.seed
        self._pools = {"specimen": pool(Specimens(seed), [seed, 0])}
        if setting.high is not None:
            micrographs = Micrographs(*setting.needs("high"))
            _check_clean(micrographs)
            self._pools["micrograph"] = pool(micrographs, [seed, 1], size=_MICROGRAPHS)
        if "lit" in setting.extra:
            grey = partial(torch.mean, dim=0, keepdim=True)
            self._pools["photo"] = pool(Examples(setting.needs("lit")), [seed, 2], grey)

    def at(self, step: int) -> scenes.Pools:
        return {name: partial(pool.example, step) for name, pool in self._pools.items()}


def _as_measured(chance: Chance, batch: examples.Examples) -> tuple[Tensor, Tensor, Tensor]:
    """Return the floor, gain and spectrum with the errors of an estimate, which leans low."""
    doubt = chance.log_uniform(0.04, 0.3)
    doubt[batch.fields] /= 4  # Nothing is easier to measure.
    flatter = (1 + doubt * (chance.normal() - 0.4)).clamp(0.5, 1.15)[:, 0]
    spectra = batch.spectra**flatter * (doubt[:, 0] / 2 * chance.normal(4, 4)).exp()
    size = spectrum.mean_of(spectra).view(-1, 1, 1, 1)
    common = size * (doubt * (chance.normal() - 0.2)).exp()
    floor, gain = (x * common * (doubt * chance.normal()).exp() for x in (batch.floor, batch.gain))
    return floor.flatten(), gain.flatten(), spectra / size[:, 0]


def denoised(
    model: Fluorescence, chance: Chance, batch: examples.Examples
) -> tuple[Tensor, Tensor]:
    """Return the model's results, and what they should be."""
    (count, depth, side, _), cells = batch.noisy.shape, batch.noisy.shape[2] // MEAN_CELL
    floor, gain, spectra = _as_measured(chance, batch)
    told = torch.cat([floor[:, None], gain[:, None], spectrum.factors(spectra)], dim=1)
    stack = (
        Stack(examples.around(chance.rng, count, depth), between_planes(told), once=True)
        if depth > 1
        else None
    )
    mean = Mean(batch.mean, (1 / batch.frames).expand(-1, 1, cells, cells), batch.unrest)
    goal, those = batch.clean.clone(), batch.fields
    if len(those):
        floor, gain = (each[those].view(-1, 1, 1, 1) for each in (floor, gain))
        goal[those] = spots.expected(goal[those], batch.noise[those], floor, gain, spectra[those])
    return model(batch.noisy.reshape(-1, 1, side, side), told, stack, mean).float(), goal


def stages(model: Fluorescence, setting: Setting) -> list[Stage]:
    pools = Pools(setting)

    def loss(step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        count, side = _BATCHES[rng.integers(len(_BATCHES))]
        depth = 1 + 2 * model.neighbours * (rng.random() < _VOLUMES)
        chance, movies = (
            Chance(rng, count, setting.device),
            _MOVIES_OF_VOLUMES if depth > 1 else _MOVIES,
        )
        with torch.autocast(setting.device.type, enabled=False):
            batch = examples.draw(chance, pools.at(step), depth, side, movies, _SPECKLED)
        result, goal = denoised(model, chance, batch)
        error, fields = result - goal, batch.fields
        weights = 1 + batch.emphasis - batch.lean * error.sign()
        squares = (weights * error**2).mean((1, 2, 3))
        # On a log scale easy and hard patches count alike, down to a floor.
        least = 0.03 * batch.frames.flatten() ** -0.3
        of_spots = squares.new_zeros(())
        if depth > 1:
            of_spots = _FALSE_SPOTS * spots.spottiness(error, batch.blank).sum()
        elif len(fields):
            raw = (batch.clean + batch.noise)[fields]
            of_spots = _MISRANKED * spots.misranking(result[fields], goal[fields], raw).sum()
        return {"log_error": torch.log1p(squares / least).mean(), "spots": of_spots / count}

    return [Stage("denoiser", model, loss, _STEPS, one_cycle(8e-4), orthogonal=True)]


def preview() -> NDArray[np.float32]:
    """Return a noisy frame that no run has trained on."""
    rng = np.random.default_rng(2**40)
    return (rng.poisson(20 * np.tile(specimen(rng)[0], (2, 2))) / 100).astype(np.float32)
