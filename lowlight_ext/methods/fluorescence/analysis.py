"""Each fluorescence channel's range and parameters."""

from collections.abc import Sequence

import numpy as np

from lowlight_ext.image.cells import Cell
from lowlight_ext.image.ranges import Range, share_outside, unclipped_limits, widened
from lowlight_ext.methods.fluorescence import curves
from lowlight_ext.methods.fluorescence.levels import measure
from lowlight_ext.methods.fluorescence.parameters import Channel
from lowlight_ext.methods.fluorescence.samples import Sampler
from lowlight_ext.methods.messages import Experiment, Finding

_SHOULDER = 0.2
_LINEAR_SHOULDER = 0.05  # Of an image that is only stretched, whose detail may lie near white.
_FULL_SCALES = {1.0, *(2.0**bits - 1 for bits in (8, 10, 12, 14, 15, 16, 32))}


class FluorescenceAnalyser:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self._samplers = [Sampler(thinning=experiment.count // 16 | 1) for _ in experiment.groups]

    def add(self, cell: Cell) -> None:
        with np.errstate(all="ignore"):
            for sampler, pixels in zip(self._samplers, cell.pixels, strict=True):
                sampler.add(pixels)

    def findings(self, asked: Sequence[Range] | None) -> list[Finding]:
        with np.errstate(all="ignore"):
            return [
                self._finding(s, asked[c] if asked else None) for c, s in enumerate(self._samplers)
            ]

    def _finding(self, sampler: Sampler, asked: Range | None) -> Finding:
        sample = sampler.sample()
        if sample is None or min(sample.pixels.min(), sample.blocks.means.min()) == sample.largest:
            return self._of_constant(sample.largest if sample else 0.0, asked)
        levels = measure(sample)
        own = curves.choose_range(levels)
        black, white = limits = asked or own
        curve = curves.choose_curve(levels, limits)
        # A white that was asked for is white.
        shoulder = 0.0 if asked else _LINEAR_SHOULDER if curve == curves.LINEAR else _SHOULDER
        channel = Channel(
            *curve,
            shoulder=shoulder,
            background=min(levels.background, own[1]),
            span=own[1] - own[0],
            gain=levels.gain,
            quantum=levels.quantum,
            no_data=sample.no_data,
            no_data_share=sample.no_data_share,
        )
        means, (lowest, highest) = (
            (levels.means - black) / (white - black),
            unclipped_limits(limits, levels.noise),
        )
        below, above = float(np.mean(means < lowest)), float(np.mean(means > highest))
        if shoulder and self._experiment.options.strength:
            return Finding([limits], levels.noise, channel, below, compressed=above)
        return Finding([limits], levels.noise, channel, below + above)

    def _of_constant(self, value: float, asked: Range | None) -> Finding:
        """It is black, unless it is what a saturated detector gives."""
        saturated = value in _FULL_SCALES and (value > 1 or self._experiment.dtype.kind == "f")
        black, white = limits = asked or ((0.0, value) if saturated else widened(value, value))
        clipped = share_outside(
            np.array([(value - black) / (white - black)]), unclipped_limits(limits, 0)
        )
        return Finding([limits], 0.0, Channel(*curves.LINEAR, constant=1), clipped)
