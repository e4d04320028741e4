"""The pieces of an image that an analysis looks at."""

from typing import Any, NamedTuple

from numpy.typing import NDArray


class Cell(NamedTuple):
    pixels: NDArray[Any]
    """C×H×W, without alpha. Masked pixels are NaN."""
    rows: tuple[float, float]
    """Where it starts and ends, as shares of its plane."""
    columns: tuple[float, float]
    alpha: NDArray[Any] | None = None
    number: int = 0
    """Among the `total` that are taken from its image."""
    total: int = 1
