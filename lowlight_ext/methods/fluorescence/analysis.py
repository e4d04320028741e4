"""Each fluorescence channel's range and parameters."""

from collections.abc import Sequence

import numpy as np
import torch

from lowlight_ext.image.cells import Cell
from lowlight_ext.image.ranges import Range, share_outside, unclipped_limits, widened
from lowlight_ext.methods.fluorescence import curves
from lowlight_ext.methods.fluorescence.defects import shows_points
from lowlight_ext.methods.fluorescence.levels import Levels, measure
from lowlight_ext.methods.fluorescence.parameters import NOISE_LEFT, Channel
from lowlight_ext.methods.fluorescence.samples import Sampler
from lowlight_ext.methods.messages import Experiment, Finding
from lowlight_ext.noise.estimator import Patches

_SHOULDER = 0.2
_LINEAR_SHOULDER = 0.05  # Of an image that is only stretched, whose detail may lie near white.
_FULL_SCALES = {1.0, *(2.0**bits - 1 for bits in (8, 10, 12, 14, 15, 16, 32))}


class FluorescenceAnalyser:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self._samplers = [Sampler(experiment.count) for _ in experiment.groups]

    def add(self, cell: Cell) -> None:
        with np.errstate(all="ignore"):
            for channel, sampler in enumerate(self._samplers):
                sampler.add(cell, channel)

    def findings(self, asked: Sequence[Range] | None) -> list[Finding]:
        with np.errstate(all="ignore"):
            return [
                self._finding(c, asked[c] if asked else None) for c in range(len(self._samplers))
            ]

    def _finding(self, number: int, asked: Range | None) -> Finding:
        sample, given = self._samplers[number].sample(), self._experiment.options.noise_of(number)
        if sample is None or min(sample.pixels.min(), sample.blocks.means.min()) == sample.largest:
            return self._of_constant(sample.largest if sample else 0.0, asked)
        levels = measure(sample, given)
        model = levels.model
        own = curves.choose_range(levels)
        black, white = limits = asked or own
        curve = curves.choose_curve(levels, limits)
        # A white that was asked for is white.
        shoulder = 0.0 if asked else _LINEAR_SHOULDER if curve == curves.LINEAR else _SHOULDER
        channel = Channel(
            *curve,
            shoulder=shoulder,
            background=min(levels.darkest, own[1]),
            span=own[1] - own[0],
            gain=model.gain,
            quantum=model.quantum,
            no_data=sample.no_data,
            no_data_share=sample.no_data_share,
            spectrum=model.spectrum,
            constant=given == (0, 0),
            unmeasured=not (given or model.deviation),
            points=_shows_points(sample.patches, levels, own[1] - own[0]),
        )
        means, (lowest, highest) = (
            (levels.means - black) / (white - black),
            unclipped_limits(limits, levels.dark_noise * NOISE_LEFT),
        )
        below, above = float(np.mean(means < lowest)), float(np.mean(means > highest))
        if shoulder and self._experiment.options.strength:
            return Finding([limits], model.deviation, channel, below, compressed=above)
        return Finding([limits], model.deviation, channel, below + above)

    def _of_constant(self, value: float, asked: Range | None) -> Finding:
        """It is black, unless it is what a saturated detector gives."""
        saturated = value in _FULL_SCALES and (value > 1 or self._experiment.dtype.kind == "f")
        black, white = limits = asked or ((0.0, value) if saturated else widened(value, value))
        clipped = share_outside(
            np.array([(value - black) / (white - black)]), unclipped_limits(limits, 0)
        )
        return Finding([limits], 0.0, Channel(*curves.LINEAR, constant=1), clipped)


def _shows_points(patches: Patches, levels: Levels, span: float) -> bool:
    values = ((patches.pixels[~patches.of_frames] - levels.darkest) / span).clip(-1e6, 1e6)
    planes = torch.from_numpy(values.astype(np.float32))
    return bool(len(planes)) and shows_points(planes, levels.model.scaled(1 / span))
