"""Rebuilds the coarse levels of a multiscale image by averaging, a chunk at a time."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lowlight_ext.image.axes import Index, pieces, shape_of
from lowlight_ext.image.ranges import cast

_COARSEST_SIDE = 1024


def halvings(height: int, width: int) -> tuple[tuple[int, int], ...]:
    """Return the sizes of the coarser levels, down to one that a viewer shows at once."""
    sizes = []
    while max(height, width) > _COARSEST_SIDE:
        height, width = -(-height // 2), -(-width // 2)
        sizes.append((height, width))
    return tuple(sizes)


def rebuild(levels: Sequence[Any], chunks: Sequence[int]) -> None:
    """Fill each array from the one before it, in pieces of shape `chunks`."""
    for fine, coarse in itertools.pairwise(levels):
        for place in pieces(coarse.shape, chunks):
            coarse[place] = shrunk(fine, coarse.shape, place)


def shrunk(fine: Any, shape: tuple[int, ...], place: Index) -> NDArray[Any]:
    """Return a part of the next level, which has `shape`."""
    edges = [
        _edges(large, small)[span.start : span.stop + 1]
        for large, small, span in zip(fine.shape, shape, place, strict=True)
    ]
    result = np.empty(shape_of(place), fine.dtype)
    # The further a level shrinks, the smaller the pieces, to bound what each is made from.
    steps = [
        max(4 * side * small // large, 1)
        for side, small, large in zip(result.shape, shape, fine.shape, strict=True)
    ]
    for piece in pieces(result.shape, steps):
        bins = [own[span.start : span.stop + 1] for own, span in zip(edges, piece, strict=True)]
        means = fine[tuple(slice(int(own[0]), int(own[-1])) for own in bins)]
        for axis, own in enumerate(bins):
            means = _average(means, axis, own - own[0])
        result[piece] = cast(means, result.dtype)
    return result


def _edges(fine: int, coarse: int) -> NDArray[np.int64]:
    """Return where each coarse pixel starts among the fine ones, and where the last ends."""
    if coarse > fine:
        raise ValueError("its pyramid does not list the finest level first")
    steps = np.arange(coarse + 1)
    # A whole factor with the remainder dropped or kept is what writers mostly mean.
    factors = [
        f for f in (2, fine // coarse, -(-fine // coarse)) if coarse in (fine // f, -(-fine // f))
    ]
    return (
        (steps * factors[0]).clip(max=fine) if factors and fine > coarse else steps * fine // coarse
    )


def _average(pixels: NDArray[Any], axis: int, edges: NDArray[np.int64]) -> NDArray[Any]:
    if len(edges) - 1 == pixels.shape[axis]:
        return pixels
    wide = np.result_type(pixels, np.float32)
    counts, lines = np.diff(edges), np.moveaxis(pixels, axis, -1)
    if (counts == 2).all():
        sums = np.add(lines[..., ::2], lines[..., 1::2], dtype=wide)  # Ten times faster.
    else:
        sums = np.add.reduceat(lines, edges[:-1], axis=-1, dtype=wide)
    return np.moveaxis(sums / counts.astype(wide), -1, axis)
