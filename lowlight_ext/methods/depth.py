"""The white of 8- or 12-bit photos in 16 bits, for methods that do not choose an exposure."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowlight_ext.image.cells import Cell
from lowlight_ext.image.depth import unused_depth
from lowlight_ext.image.ranges import Range
from lowlight_ext.methods.messages import Analyser, Experiment, Finding

_VALUES_PER_CELL = 512


class WithTrueWhite:
    """Gives another analyser that white as if the user had, as training reads such photos so."""

    def __init__(self, analyser: Analyser, experiment: Experiment) -> None:
        self._analyser, self._experiment = analyser, experiment
        self._samples: list[NDArray[Any]] = []
        self._largest: list[NDArray[Any]] = []

    def add(self, cell: Cell) -> None:
        self._analyser.add(cell)
        if self._experiment.dtype.name == "uint16":
            values = cell.pixels.reshape(len(cell.pixels), -1)
            self._samples.append(values[:, :: values.shape[1] // _VALUES_PER_CELL | 1].copy())
            self._largest.append(np.fmax.reduce(values, axis=1, initial=0))

    def findings(self, asked: Sequence[Range] | None) -> list[Finding]:
        return self._analyser.findings(self._ranges() if asked is None and self._samples else asked)

    def _ranges(self) -> list[Range]:
        sample, largest = np.concatenate(self._samples, axis=1), np.max(self._largest, axis=0)
        found = []
        for channels in self._experiment.groups:
            factor = unused_depth(sample[channels], float(largest[channels].max()), 65535)
            found += [(0.0, float(round(65535 / factor)))] * len(largest[channels])
        return found
