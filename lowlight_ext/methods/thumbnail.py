"""A small picture of all that is analysed, for the methods for photographs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lowlight_ext.image.cells import Cell
from lowlight_ext.image.ranges import Range, black_and_span, fill_gaps, gaps
from lowlight_ext.networks.layers import shrink
from lowlight_ext.networks.meter import THUMBNAIL_CELL, centre_weights

_COLOURS = 8192
_DISTINCT_VALUES = 512


class Thumbnail:
    """Gathers mean colours, in the image's own units, from C×H×W cells."""

    def __init__(self) -> None:
        self._colours: list[NDArray[np.float64]] = []
        self._values: list[NDArray[Any]] = []
        self.largest = 0.0

    def add(self, cell: Cell) -> None:
        missing = gaps(cell.pixels)
        finite = cell.pixels if missing is None else cell.pixels[~missing]
        if not finite.size:
            return
        self.largest = max(self.largest, float(finite.max()))
        # Every second pixel is enough for a mean.
        pixels = torch.from_numpy(fill_gaps(cell.pixels)[:, ::2, ::2].astype(np.float64, order="C"))
        means = shrink(pixels, THUMBNAIL_CELL // 2)
        rows, columns = (
            torch.linspace(*span, 2 * count + 1, dtype=torch.float64)[1::2]
            for span, count in zip((cell.rows, cell.columns), means.shape[1:], strict=True)
        )
        colours = torch.cat([means, centre_weights(rows, columns)[None]]).flatten(1).numpy()
        if missing is not None:
            real = shrink(torch.from_numpy(~missing[:, ::2, ::2]).float(), THUMBNAIL_CELL // 2)
            share = real.mean(dim=0).flatten().numpy()
            colours = colours[:, share >= share.max() / 2]
        self._colours.append(_thin(colours, _COLOURS // 2))
        self._values.append(_thin(pixels.flatten(1).numpy(), _DISTINCT_VALUES).ravel())

    def colours(self, ranges: Sequence[Range]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return C×P colours, with black at 0 and white at 1, and how central each is."""
        gathered = np.concatenate([np.empty((len(ranges) + 1, 0)), *self._colours], axis=1)
        gathered = _thin(gathered, _COLOURS)
        black, span = black_and_span(ranges, gathered.dtype)[..., 0]
        with np.errstate(over="ignore"):
            return (gathered[:-1] - black) / span, gathered[-1]

    def is_grey_as_rgb(self) -> bool:
        return all(len(each) == 4 and (each[:3] == each[0]).all() for each in self._colours)

    def unused_depth(self, white: float) -> float:
        """Return the factor by which 8- or 12-bit data falls short of 16 bits, or 1.

        A very dark 8-bit photo is as low, but keeps its coarse steps in any dtype.
        """
        top = self.largest / white * 65535
        if not 0 < top <= 4095:
            return 1.0
        levels = np.concatenate(self._values) / white * 255
        levels = levels[np.isfinite(levels)]
        if (abs(levels - levels.round()) < 0.01).all():
            return 1.0
        return 65535 / (255 if top <= 255 else 4095)


def _thin(columns: NDArray[Any], most: int) -> NDArray[Any]:
    # An odd step shares no period with rows of even length.
    return columns[:, :: -(-columns.shape[1] // most) | 1].copy()
