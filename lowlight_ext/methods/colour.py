"""What the methods for photographs share."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lowlight_ext.image.cells import Cell
from lowlight_ext.image.ranges import Range, photo_white, share_outside, unclipped_limits
from lowlight_ext.methods.base import Method, N
from lowlight_ext.methods.messages import Analyser, Experiment, Finding, Group, L, P
from lowlight_ext.methods.parameters import Parameters
from lowlight_ext.methods.thumbnail import Thumbnail


class ColourAnalyser:
    """Finds what means white. It leaves the curves to the networks."""

    def __init__(self, experiment: Experiment, kind: type[Parameters]) -> None:
        self.experiment, self._kind = experiment, kind
        self._thumbnails = [Thumbnail() for _ in experiment.groups]

    def add(self, cell: Cell) -> None:
        for channels, thumbnail in zip(self.experiment.groups, self._thumbnails, strict=True):
            thumbnail.add(cell._replace(pixels=cell.pixels[channels]))

    def findings(self, asked: Sequence[Range] | None) -> list[Finding]:
        groups, thumbnails, findings = self.experiment.groups, self._thumbnails, []
        white = photo_white(self.experiment.dtype, lambda: max(t.largest for t in thumbnails))
        for channels, thumbnail in zip(groups, thumbnails, strict=True):
            ranges = (asked or [(0.0, white)] * groups[-1].stop)[channels]
            clipped = share_outside(thumbnail.colours(ranges)[0], unclipped_limits(ranges[0], 0))
            findings.append(Finding(ranges, 0.0, self.parameters(thumbnail, ranges), clipped))
        return findings

    def parameters(self, thumbnail: Thumbnail, ranges: Sequence[Range]) -> Parameters:
        return self._kind()


class ColourMethod(Method[N, P, L]):
    colour = True
    white_from_dtype = True

    def analyser(self, experiment: Experiment) -> Analyser:
        return ColourAnalyser(experiment, self.parameters)

    def as_seen(self, values: Tensor, group: Group[P]) -> Tensor:
        return values.clamp(0, 1)


def as_rgb(values: Tensor) -> Tensor:
    """Return one or three channels as the networks take them. This may change `values`."""
    return values.clamp_(0, 1).expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last)
