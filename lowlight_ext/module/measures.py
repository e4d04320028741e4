"""What a `Sampler` takes of a lone plane, in torch. csrc/cpu/measures.cpp is the quick way."""

import torch
from torch import Tensor

from lowlight_ext.methods.fluorescence.defects import squares_around
from lowlight_ext.methods.fluorescence.samples import AREA, BLOCK, Areas, Blocks, Sample, pixel_step
from lowlight_ext.noise.patches import patches_of_tensor

_SHARPEST = 4  # A spot of σ 0.6 is this many times as high as its nearest pixels.
_INNER = [5 * row + column for row in (1, 2, 3) for column in (1, 2, 3)]
_RING = [place for place in range(25) if place not in _INNER]


def sample_of(plane: Tensor) -> Sample:
    """Take finite H×W pixels, none of which is padding."""
    blocks = [torch.sym_max(side // BLOCK, 1) for side in plane.shape]
    areas = [(side + AREA - 1) // AREA for side in plane.shape]
    means = _cells(plane, BLOCK, *blocks).mean(2)
    of_areas = _cells(means, AREA // BLOCK, *areas)
    area_means = of_areas.mean(2)
    rows, columns = (torch.arange(count) // (AREA // BLOCK) for count in blocks)
    peak, peak_mean = _peaks(plane, *areas)
    fields = (
        peak,
        peak_mean,
        of_areas.topk(4).values[..., 3],
        -_nearby(-area_means),
        _nearby(peak_mean),
    )
    return Sample(
        Blocks(
            means.flatten(), area_means.index_select(0, rows).index_select(1, columns).flatten()
        ),
        Areas(*(each.flatten() for each in fields)),
        _every(plane.flatten(), pixel_step(plane.numel())),
        patches_of_tensor(plane),
        plane.max(),
        None,
        0,
    )


def _every(values: Tensor, step: int) -> Tensor:
    return values.index_select(0, torch.arange((values.shape[0] + step - 1) // step) * step)


def _at(plane: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Beyond its edges, the plane repeats them."""
    height, width = plane.shape
    rows, columns = rows.clamp(0, height - 1), columns.clamp(0, width - 1)
    return plane.index_select(0, rows).index_select(1, columns)


def _cells(plane: Tensor, side: int, down: int, across: int) -> Tensor:
    whole = _at(plane, torch.arange(down * side), torch.arange(across * side))
    return whole.view(down, side, across, side).transpose(1, 2).reshape(down, across, side**2)


def _nearby(grid: Tensor) -> Tensor:
    wide = _at(grid, *(torch.arange(side + 2) - 1 for side in grid.shape))
    rows = wide[:-2].maximum(wide[1:-1]).maximum(wide[2:])
    return rows[:, :-2].maximum(rows[:, 1:-1]).maximum(rows[:, 2:])


def _peaks(plane: Tensor, down: int, across: int) -> tuple[Tensor, Tensor]:
    """Lower each area's brightest pixel to what a sharp spot would have there."""
    place = _cells(plane, AREA, down, across).argmax(2)
    rows = AREA * torch.arange(down)[:, None] + place // AREA
    columns = AREA * torch.arange(across) + place % AREA
    squares = squares_around(plane[None], (0 * rows, rows, columns))
    second = squares[..., _INNER[1::2]].topk(2).values[..., 1]
    ground = squares[..., _RING].sort().values[..., 7].minimum(second)
    peak = squares[..., 12].minimum(ground + _SHARPEST * (second - ground))
    return peak, squares[..., _INNER].minimum(peak[..., None]).mean(2)
