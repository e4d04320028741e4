"""What the methods for photographs share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lowlight_ext.image import ranges
from lowlight_ext.image.cells import Cell
from lowlight_ext.image.ranges import Range
from lowlight_ext.methods.base import Method, N
from lowlight_ext.methods.depth import WithTrueWhite
from lowlight_ext.methods.messages import Analyser, Experiment, Finding, Group, L, P
from lowlight_ext.methods.parameters import Parameters
from lowlight_ext.methods.sheets import Sheets


class ColourAnalyser:
    """Finds what means white. It leaves the curves to the networks."""

    def __init__(self, experiment: Experiment, kind: type[Parameters]) -> None:
        self.experiment, self._kind = experiment, kind
        self.sheets = [Sheets() for _ in experiment.groups]

    def add(self, cell: Cell) -> None:
        for channels, sheets in zip(self.experiment.groups, self.sheets, strict=True):
            sheets.add(cell._replace(pixels=cell.pixels[channels]))

    def findings(self, asked: Sequence[Range] | None) -> list[Finding]:
        groups, findings = self.experiment.groups, []
        seen = [sheets.seen_pixels() for sheets in self.sheets]
        white = ranges.photo_white(self.experiment.dtype, lambda: np.concatenate(seen, axis=None))
        for number, channels in enumerate(groups):
            limits = (asked or [(0.0, white)] * groups[-1].stop)[channels]
            limits, noise, parameters = self.decide(number, limits, seen[number])
            values = ranges.normalise(seen[number][None, :, None], limits)
            clipped = ranges.share_outside(values, ranges.unclipped_limits(limits[0], noise))
            findings.append(Finding(limits, noise, parameters, clipped))
        return findings

    def decide(
        self, group: int, limits: Sequence[Range], seen: NDArray[Any]
    ) -> tuple[Sequence[Range], float, Parameters]:
        """Return a group's ranges, noise and parameters, given C×P of its pixels."""
        return limits, 0.0, self._kind()


class ColourMethod(Method[N, P, L]):
    colour = True
    white_from_dtype = True

    def analyser(self, experiment: Experiment) -> Analyser:
        return WithTrueWhite(ColourAnalyser(experiment, self.parameters), experiment)

    def as_seen(self, values: Tensor, group: Group[P]) -> Tensor:
        return values.clamp(0, 1)


def as_rgb(values: Tensor) -> Tensor:
    """Return one or three channels as the networks take them. This may change `values`."""
    return values.clamp_(0, 1).expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last)
