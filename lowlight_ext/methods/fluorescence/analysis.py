"""Each fluorescence channel's range and parameters."""

from collections.abc import Sequence

import numpy as np
import torch

from lowlight_ext.image.cells import Cell
from lowlight_ext.image.ranges import Range, share_outside, unclipped_limits, widened
from lowlight_ext.methods import estimators
from lowlight_ext.methods.fluorescence import curves
from lowlight_ext.methods.fluorescence.defects import shows_points
from lowlight_ext.methods.fluorescence.levels import Levels, measure
from lowlight_ext.methods.fluorescence.parameters import NOISE_LEFT, Channel
from lowlight_ext.methods.fluorescence.samples import Sample, Sampler
from lowlight_ext.methods.messages import Experiment, Finding
from lowlight_ext.noise.estimator import Reader
from lowlight_ext.noise.patches import Patches
from lowlight_ext.numeric import Value, least, where

_SHOULDER = 0.2
_LINEAR_SHOULDER = 0.05  # Of an image that is only stretched, whose detail may lie near white.
_FULL_SCALES = {1.0, *(2.0**bits - 1 for bits in (8, 10, 12, 14, 15, 16, 32))}


def decide(
    sample: Sample, given: tuple[float, float] | None, asked: Range | None, network: Reader
) -> tuple[Levels, curves.Limits, dict[str, Value]]:
    """Return what is measured, the range, and the fields of a `Channel` that follow from them."""
    levels = measure(sample, given, network)
    black, white = own = curves.choose_range(levels)
    exponent, toe = curves.choose_curve(levels, asked or own)
    is_linear = (exponent == curves.LINEAR[0]) & (toe == curves.LINEAR[1])
    numbers = {
        "exponent": exponent,
        "toe": toe,
        # A white that was asked for is white.
        "shoulder": 0.0 if asked else where(is_linear, _LINEAR_SHOULDER, _SHOULDER),
        "background": least(levels.darkest, white),
        "span": white - black,
        "gain": levels.model.gain,
        "quantum": levels.model.quantum,
        "spectrum": levels.model.spectrum,
        "points": _shows_points(sample.patches, levels, white - black),
    }
    return levels, asked or own, numbers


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
        levels, chosen, numbers = decide(sample, given, asked, estimators.read_grey)
        black, white = limits = float(chosen[0]), float(chosen[1])
        deviation = float(levels.model.deviation)
        channel = Channel(
            **{name: np.asarray(each).tolist() for name, each in numbers.items()},
            no_data=sample.no_data,
            no_data_share=sample.no_data_share,
            constant=given == (0, 0),
            unmeasured=not (given or deviation),
        )
        means, (lowest, highest) = (
            (levels.means.values - black) / (white - black),
            unclipped_limits(limits, levels.dark_noise * NOISE_LEFT),
        )
        below, above = float(np.mean(means < lowest)), float(np.mean(means > highest))
        if channel.shoulder and self._experiment.options.strength:
            return Finding([limits], deviation, channel, below, compressed=above)
        return Finding([limits], deviation, channel, below + above)

    def _of_constant(self, value: float, asked: Range | None) -> Finding:
        """It is black, unless it is what a saturated detector gives."""
        saturated = value in _FULL_SCALES and (value > 1 or self._experiment.dtype.kind == "f")
        black, white = limits = asked or (
            (0.0, value) if saturated else (value, float(widened(value, value)[1]))
        )
        clipped = share_outside(
            np.array([(value - black) / (white - black)]), unclipped_limits(limits, 0)
        )
        return Finding([limits], 0.0, Channel(*curves.LINEAR, constant=1), clipped)


def _shows_points(patches: Patches, levels: Levels, span: Value) -> Value:
    own = ((patches.worth > 0) & ~patches.of_frames)[:, None, None]
    values = torch.as_tensor(((patches.pixels - levels.darkest) * (own / span)).clip(-1e6, 1e6))
    return len(values) and shows_points(values.float(), levels.model.scaled(1 / span))
