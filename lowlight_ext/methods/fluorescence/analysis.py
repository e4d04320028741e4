"""Each fluorescence channel's range and curve."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from lowlight_ext.image.cells import Cell
from lowlight_ext.image.ranges import Range, share_outside, unclipped_limits
from lowlight_ext.methods.fluorescence import curves
from lowlight_ext.methods.fluorescence.levels import Gauge
from lowlight_ext.methods.messages import Experiment, Finding
from lowlight_ext.methods.parameters import Parameters, bounded
from lowlight_ext.options import Options


@dataclass(frozen=True)
class Curve(Parameters):
    exponent: float = bounded(0.01, 10)
    toe: float = bounded(1e-6, 1)

    @classmethod
    def tones_in_words(cls, groups: Sequence[Self], options: Options) -> str | None:
        exponents = ", ".join(f"{each.exponent**options.strength:.2f}" for each in groups)
        return f"brightened non-linearly by a power curve (gamma {exponents}, linear near black)"


class FluorescenceAnalyser:
    def __init__(self, experiment: Experiment, denoise: Callable[[Tensor], Tensor]) -> None:
        self._denoises = bool(experiment.options.denoise)
        self._denoise = denoise if self._denoises else lambda patches: patches
        self._gauges = [Gauge(thinning=experiment.count // 16 | 1) for _ in experiment.groups]

    def add(self, cell: Cell) -> None:
        for gauge, pixels in zip(self._gauges, cell.pixels, strict=True):
            gauge.add(pixels)

    def findings(self, asked: Sequence[Range] | None) -> list[Finding]:
        return [self._finding(g, asked[c] if asked else None) for c, g in enumerate(self._gauges)]

    def _finding(self, gauge: Gauge, asked: Range | None) -> Finding:
        if (levels := gauge.levels(self._denoise)) is None:
            return Finding([asked or (0.0, 1.0)], 0.0, Curve(**curves.LINEAR), 0.0)
        black, white = limits = asked or curves.choose_range(levels)
        with np.errstate(over="ignore"):
            curve = Curve(**curves.choose_curve(levels, limits, denoise=self._denoises))
            means = (levels.means - black) / (white - black)
        clipped = share_outside(means, unclipped_limits(limits, levels.noise))
        return Finding([limits], levels.noise, curve, clipped)
