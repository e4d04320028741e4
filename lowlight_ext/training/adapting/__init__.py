"""Adapts the fluorescence denoiser to the user's noisy images, and judges what that gained."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lowlight_ext.networks import Fluorescence, load_network
from lowlight_ext.networks.store import serialise
from lowlight_ext.training import fluorescence, micrographs
from lowlight_ext.training.adapting import judge
from lowlight_ext.training.adapting.examples import Batch, draw
from lowlight_ext.training.adapting.pieces import Part, Piece, fitted
from lowlight_ext.training.measured import Measured, measured
from lowlight_ext.training.sources import Images
from lowlight_ext.training.stage import Setting, Stage, one_cycle

_FEWEST_PIXELS, _SHORTEST_SIDE = 256 * 256, 64
STEPS = 1200
_HELD_BACK = 5  # One row in so many.
_REAL, _BATCH = 4, 8  # Patches. The others of a batch get synthetic noise.
_SHOWN = 192  # The side of the pictures. A larger one would be shrunk until no difference shows.
_GAMMA = 0.7  # Of the pictures, so that what is dim shows.
_RATE, _RATE_IF_BLIND = 3e-4, 1e-3  # Those weights have yet to learn to use what they are told.
# So many steps rehearse the first training, which keeps dim spots, sharp structure and the other
# kinds of stacks in mind. Its loss is about 12 times as steep, and is to count double.
_REHEARSED, _STEEPER = 0.25, 6


class Adaptation:
    """`network` is to learn, and starts from the `weights` of this name or file."""

    def __init__(
        self,
        network: Fluorescence,
        weights: str | os.PathLike[str],
        setting: Setting,
        validation: Setting | None,
    ) -> None:
        self._network, self._weights = network, weights
        start = load_network(weights)
        if not isinstance(start, Fluorescence) or start.config != network.config:
            raise ValueError("adapting cannot change the network: leave out neighbours")
        self._start, self._device, self._paired = start, setting.device, setting.high is not None
        sample = _sample(setting.needs("low")[1], setting.high)
        count = sum(int(own.valid.sum()) for own, _ in sample)
        if count < _FEWEST_PIXELS:
            raise ValueError(
                f"there is too little to adapt on: it takes {_FEWEST_PIXELS:,} pixels, in planes "
                f"of at least {_SHORTEST_SIDE}×{_SHORTEST_SIDE} that are not blank, and low has "
                f"{count:,}"
            )
        teacher = "fluorescence" if start.is_blind else weights
        pieces = [Piece(*each, teacher, setting.device) for each in sample]
        splits = list(map(_split, pieces))
        self._held_back = [parts[0] for parts in splits]
        self._trained = [part for parts in splits for part in parts[1:]]
        if validation:
            high = validation.needs("high")[1] if self._paired else None
            others = _sample(validation.needs("low")[1], high)
            if not others:
                raise ValueError(
                    f"val_low has no plane of {_SHORTEST_SIDE}×{_SHORTEST_SIDE} pixels"
                )
            self._trained = list(map(_whole, pieces))
            self._held_back = [_whole(Piece(*each, teacher, setting.device)) for each in others]
        generated = replace(setting, low=None, high=None)
        self._rehearsal = fluorescence.stages(network, generated)[0].loss

    def stages(self) -> tuple[Stage, Stage | None]:
        """Return the one that learns, and for pairs its twin on what was held back.

        Without references, its loss would be too uncertain to choose weights by.
        """
        rate = one_cycle(_RATE_IF_BLIND if self._start.is_blind else _RATE)
        stage = Stage("adapting", self._network, self._loss, STEPS, rate, orthogonal=True)
        return stage, replace(stage, loss=self._held_back_loss) if self._paired else None

    def settle(self) -> str:
        """Put the starting weights back unless the new ones are better, and say which it is."""
        with tempfile.TemporaryDirectory() as folder:
            (adapted := Path(folder, "adapted")).write_bytes(serialise(self._network, {}))
            gain = judge.gain(self._weights, adapted, self._held_back)
        figure = f"{gain.value:.2f} ± {gain.margin:.2f} dB"
        judged = "measured on held-back pairs" if self._paired else "estimated on held-back data"
        if gain.is_clear:
            less = 1 - 10 ** (-gain.value / 20)
            return f"Adapting gained {figure} ({judged}): {less:.1%} less error."
        self._network.load_state_dict(self._start.state_dict())
        kept = "so the starting weights were kept"
        return f"Adapting gained nothing for certain ({figure}, {judged}), {kept}."

    def before_and_after(self, adapted: Path) -> list[NDArray[Any]]:
        """Return the middle of a plane, as the starting weights and the new ones denoise it."""
        own = self._held_back[0].piece.own
        frame, z = (size // 2 for size in own.values.shape[:2])
        top, left = (max(side - _SHOWN, 0) // 2 for side in own.values.shape[2:])
        values = own.values[..., top : top + _SHOWN, left : left + _SHOWN]
        results = (own.denoised(values, each, self._device) for each in (self._weights, adapted))
        return [result[frame, z].clamp(0, 1).pow(_GAMMA).numpy() for result in results]

    def _loss(self, step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        if rng.random() < _REHEARSED:
            # The same few specimens serve, as making more would take much of the time.
            return {"rehearsal": torch.stack([*self._rehearsal(0, rng).values()]).sum() / _STEEPER}
        batch = self._batch(rng, self._trained, _BATCH)
        # SURE is no loss here: the network would find the flaws of the noise's model, and fool
        # the judge with them.
        errors = _errors(self._network, batch)
        return {"real": _softened(errors[:_REAL]), "synthetic": _softened(errors[_REAL:])}

    def _held_back_loss(self, step: int, rng: np.random.Generator) -> dict[str, Tensor]:
        batch = self._batch(rng, self._held_back, _REAL)
        return {"real": _softened(_errors(self._network, batch))}

    def _batch(self, rng: np.random.Generator, parts: Sequence[Part], count: int) -> Batch:
        with torch.autocast(self._device.type, enabled=False):
            batch = draw(rng, parts, self._network, _REAL, count)
        return Batch(*(each.to(self._device) for each in batch))


def _errors(network: Fluorescence, batch: Batch) -> Tensor:
    return (batch.weights * (batch.denoised(network) - batch.goals).square()).mean(dim=(1, 2, 3))


def _softened(errors: Tensor) -> Tensor:
    """Keep a patch with something very bright from outweighing the rest."""
    return errors.log1p().mean()


def _sample(low: Images, high: Images | None) -> list[tuple[Measured, Measured | None]]:
    """Return pieces from all over `low` that show something, each with its part of `high`."""
    pairs: Sequence[tuple[micrographs.Place, micrographs.Place | None]]
    if high is None:
        pairs = [(place, None) for place in micrographs.places_in(micrographs.listed("low", low))]
    else:
        pairs = micrographs.paired_places(low, high)
    sample: list[tuple[Measured, Measured | None]] = []
    for index in micrographs.spread_sample([place.pixels for place, _ in pairs]):
        place, partner = pairs[index]
        pixels = place.read()
        if min(pixels.shape[2:]) < _SHORTEST_SIDE or not (own := measured(pixels)):
            continue
        if partner is None:
            sample.append((own, None))
        elif long := measured(partner.read()):
            sample.append((own, fitted(long, own, f"{place.name} and {partner.name}")))
    return sample


def _whole(piece: Piece) -> Part:
    return Part(piece, range(piece.shape[2]))


def _split(piece: Piece) -> list[Part]:
    """Return the rows that are held back, and then the rest.

    Whole planes would not do, as their noise reaches the other planes' results.
    """
    rows = range(piece.shape[2])
    count = max(len(rows) // _HELD_BACK, _SHORTEST_SIDE // 2)
    # The middle is the most typical, if it leaves room for patches on both sides.
    start = (len(rows) - count) // 2 if len(rows) - count >= 2 * _SHORTEST_SIDE else 0
    spans = rows[start : start + count], rows[:start], rows[start + count :]
    return [Part(piece, span) for span in spans if span]
