"""Measures one fluorescence channel: its background, its noise and its brightest structure.

Every figure moves with a gain or an offset of the data, so the result depends on neither.
"""

import heapq
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from lowlight_ext.image.ranges import fill_gaps, gaps

_BLOCK = 4  # Means over this side stand in for the denoised image.
_AREA = 32  # Each area of this side proposes its brightest pixel for white.
_PATCH = 48
_PATCHES = 12
_PIXELS_PER_CELL = 8192


@dataclass(frozen=True)
class Levels:
    """In the image's own units."""

    means: NDArray[np.float64]
    """Of small blocks, sorted."""
    noise: float
    """The standard deviation in the darker half of the image."""
    stretch: tuple[float, float]
    """The 0.1th and 99.9th percentiles of the pixels."""
    brightest: float


class Gauge:
    """Gathers `Levels` from H×W cells. It keeps one of every `thinning` blocks."""

    def __init__(self, thinning: int = 1) -> None:
        self._thinning = thinning
        self._blocks: list[NDArray[np.float64]] = []
        self._pixels: list[NDArray[np.float64]] = []
        self._patches: list[tuple[float, NDArray[np.float64]]] = []
        self._largest = -np.inf

    def add(self, cell: NDArray[Any]) -> None:
        missing = gaps(cell)
        finite = cell.ravel() if missing is None else cell[~missing]
        if not finite.size:
            return
        pixels = finite[:: finite.size // _PIXELS_PER_CELL | 1].astype(np.float64)
        self._pixels.append(pixels[:: self._thinning].copy())
        self._largest = max(self._largest, float(finite.max()))
        image = torch.from_numpy(fill_gaps(cell[None])[0].astype(np.float64, order="C"))
        blocks = _measure_blocks(image)
        if missing is not None:
            real = _measure_blocks(torch.from_numpy(missing.astype(np.float64, order="C")))[0]
            blocks = blocks[:, real == real.min()]
        self._blocks.append(blocks[:, :: self._thinning].copy())
        self._patches = heapq.nlargest(
            _PATCHES, self._patches + _bright_patches(image), key=lambda patch: patch[0]
        )

    def levels(self, denoise: Callable[[Tensor], Tensor]) -> Levels | None:
        """Return None if there was no finite pixel."""
        if not self._blocks:
            return None
        means, fine, coarse = np.concatenate(self._blocks, axis=1)
        ordered = np.sort(means)
        darker = means <= ordered[len(ordered) // 2]
        noise = max(_deviation(fine[darker]), _deviation(coarse[darker]))
        lowest, highest = np.quantile(np.concatenate(self._pixels), [0.001, 0.999])

        patches = _without_hot_pixels(torch.from_numpy(np.stack([p for _, p in self._patches])))
        patches = patches.clamp_min(2 * lowest - highest)  # Dead pixels.
        floor, top = patches.aminmax()
        if top > floor:
            restored = denoise(((patches - floor) / (top - floor)).float()[:, None])
            margin = (_PATCH - _AREA) // 2
            top = floor + (top - floor) * float(restored[..., margin:-margin, margin:-margin].max())
        lone_pixels_only = top <= lowest and not noise
        return Levels(
            ordered, noise, (lowest, highest), self._largest if lone_pixels_only else float(top)
        )


def _measure_blocks(image: Tensor) -> NDArray[np.float64]:
    """Return each block's mean, and the size of its diagonal detail at two scales."""
    if min(image.shape) < 2 * _BLOCK:
        values = image.flatten()
        return torch.stack([values, *[torch.zeros_like(values)] * 2]).numpy()
    image = image[: len(image) // _BLOCK * _BLOCK, : image.shape[1] // _BLOCK * _BLOCK]
    halved, fine = _haar(image)
    means, coarse = _haar(halved)
    # Both are scaled so that white noise gives its standard deviation.
    return torch.stack([means, 2 * fine[::2, ::2].abs(), 4 * coarse.abs()]).flatten(1).numpy()


def _haar(image: Tensor) -> tuple[Tensor, Tensor]:
    falling, rising = image[::2, ::2] + image[1::2, 1::2], image[::2, 1::2] + image[1::2, ::2]
    return (falling + rising) / 4, (falling - rising) / 4


def _deviation(details: NDArray[np.float64]) -> float:
    """Return the root mean square, without the largest hundredth: hot pixels and edges."""
    kept = np.sort(details)[: len(details) - -(-len(details) // 100)]
    if not len(kept) or not kept[-1]:
        return 0.0
    return 1.04 * float(kept[-1] * np.sqrt(np.mean((kept / kept[-1]) ** 2)))


def _bright_patches(image: Tensor) -> list[tuple[float, NDArray[np.float64]]]:
    """Return patches around the likeliest places for white, each with a score."""
    _, peaks = F.max_pool2d(image[None], _AREA, ceil_mode=True, return_indices=True)
    rows, columns = peaks.flatten() // image.shape[1], peaks.flatten() % image.shape[1]
    near = _without_hot_pixels(_around(image, rows, columns, 5))
    scores = near[:, 2, 2] / 2 + near[:, 1:4, 1:4].mean(dim=(1, 2)) / 2
    best = scores.topk(min(_PATCHES, len(scores))).indices
    patches = _around(image, rows[best], columns[best], _PATCH).numpy()
    return list(zip(scores[best].tolist(), patches, strict=True))


def _around(image: Tensor, rows: Tensor, columns: Tensor, side: int) -> Tensor:
    """Return the squares centred on some pixels, mirrored at the border."""

    def mirrored(centres: Tensor, size: int) -> Tensor:
        period = max(2 * size - 2, 1)
        positions = (centres[:, None] + torch.arange(side) - side // 2) % period
        return positions.minimum(period - positions) % size

    return image[mirrored(rows, len(image))[:, :, None], mirrored(columns, image.shape[1])[:, None]]


def _without_hot_pixels(patches: Tensor) -> Tensor:
    """Lower single pixels and pairs that stand out more sharply than optics allow."""
    padded = F.pad(patches, (1, 1, 1, 1), mode="reflect")
    height, width = patches.shape[1:]
    offsets = [(y, x) for y in range(3) for x in range(3) if (y, x) != (1, 1)]
    one, other, *rest = (padded[:, y : y + height, x : x + width] for y, x in offsets)
    first, second = one.maximum(other), one.minimum(other)
    lowest = second
    for neighbour in rest:
        second, first = second.maximum(first.minimum(neighbour)), first.maximum(neighbour)
        lowest = lowest.minimum(neighbour)
    return torch.where(patches - second > 4 * (second - lowest), second, patches)
