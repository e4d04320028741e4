"""Offsets within ±0.5 that depend on the place alone, and spread evenly.

Added before rounding, they keep the sum over any region. The steps are the R2 sequence's.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from lowlight_ext.engine import transfer


def dither(like: Tensor | NDArray[Any], planes: NDArray[np.intp], corner: tuple[int, int]) -> Any:
    """Return them for the N×1×H×W values `like`, and where those are."""
    rows, columns = (
        ((start + np.arange(size)) * step % 1).astype(np.float32)
        for start, size, step in zip(
            corner, like.shape[2:], (0.5698402910, 0.7548776662), strict=True
        )
    )
    starts = (planes * 0.6180339887 % 1).astype(np.float32)[:, None, None, None]
    _, down, across = transfer.together(like, starts + rows[:, None], columns)
    phases = down + across
    whole = phases.floor() if isinstance(phases, Tensor) else np.floor(phases)
    return 0.9999 * (phases - whole - 0.5)
