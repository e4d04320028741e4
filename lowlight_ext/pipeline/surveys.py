"""Reads what a method has to know of a whole plane before it can work on a tile of it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lowlight_ext.image.axes import Index, Layout, Source
from lowlight_ext.image.ranges import Range, joined, normalise
from lowlight_ext.networks.layers import shrink

_SPANS = 12
_CELLS_PER_SPAN = 64
_LONGEST_SPAN = 512


def spans(size: int, stride: int) -> list[slice]:
    """Return what is surveyed of one side: all of it, or spans spread over it."""
    length = min(_CELLS_PER_SPAN, _LONGEST_SPAN // stride) * stride
    if size <= _SPANS * length:
        return [slice(0, size)]
    starts = (int((step + 0.5) * size / _SPANS - length / 2) for step in range(_SPANS))
    return [slice(start, start + length) for start in starts]


def sees_all(layout: Layout, strides: Sequence[int]) -> bool:
    sides = layout.shape[layout.y], layout.shape[layout.x]
    return all(len(spans(side, stride)) == 1 for side in sides for stride in strides)


def mosaic(image: Source, layout: Layout, tile: Index, stride: int) -> NDArray[Any]:
    """Read the surveyed parts of the planes that `tile` lies in, joined together."""
    rows, columns = (spans(layout.shape[axis], stride) for axis in (layout.y, layout.x))
    bands = [
        joined([np.asanyarray(image[layout.at(tile, y, x)]) for x in columns], axis=layout.x)
        for y in rows
    ]
    return joined(bands, axis=layout.y)


def shrunk(batch: NDArray[Any], ranges: Sequence[Range], stride: int) -> Tensor:
    """Normalise and shrink a mosaic, a band at a time so that it is never all in float."""
    step = 32 * stride
    bands = (batch[:, :, start : start + step] for start in range(0, batch.shape[2], step))
    normalised = (torch.from_numpy(normalise(band, ranges)).clamp_(0, 1) for band in bands)
    return torch.cat([shrink(band, stride) for band in normalised], dim=2).expand(-1, 3, -1, -1)
