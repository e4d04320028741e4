"""Lays out a convolution's parameters for Winograd's method, as csrc/cpu/convolution.h has them."""

import torch
from torch import Tensor
from torch.nn import functional as F

GROUP = 16
# The sides of tiles. Larger ones take fewer multiplications, but have nearly twice the filters.
LARGE_SIDE = 6
SMALL_SIDE = LEARNING_SIDE = 4
# Below these, more time goes into fetching the filters, or into tiles that overhang the edge.
_FEW_PIXELS, _THIN = 48 * 48, 17
# For each side, the finite points at which filters are evaluated, and what divides each value.
_POINTS: dict[int, dict[float, float]] = {
    4: {0: 4, 1: -6, -1: -6, 2: 24, -2: 24},
    6: {0: 1, 1: -4.5, -1: -4.5, 2: 90, -2: 90, 0.5: 45 / 32, -0.5: 45 / 32},
}


def _transform(points: dict[float, float]) -> Tensor:
    rows = [[point**power / divisor for power in range(3)] for point, divisor in points.items()]
    line = torch.tensor([*rows, [0, 0, 1]], dtype=torch.float64, device="cpu")
    return torch.kron(line, line).float()


_TRANSFORMS = {side: _transform(points) for side, points in _POINTS.items()}


def side_for(height: int, width: int) -> int:
    """The number of images has no say, so that a result does not depend on its batch."""
    small = height * width < _FEW_PIXELS or min(height, width) < _THIN
    return SMALL_SIDE if small else LARGE_SIDE


def pack(filters: Tensor, side: int) -> Tensor:
    grouped = F.pad(filters.flatten(2), (0, 0, 0, 0, 0, -len(filters) % GROUP))
    taps = grouped.unflatten(0, (-1, GROUP)).permute(3, 0, 2, 1).reshape(9, -1)
    return (_TRANSFORMS[side] @ taps).flatten()


def packed_size(outputs: int, inputs: int, side: int) -> int:
    return (side + 2) ** 2 * (outputs + -outputs % GROUP) * inputs


def unpack_gradient(packed: Tensor, outputs: int, inputs: int) -> Tensor:
    """Return the gradient of filters, from that of their packed form."""
    transform = _TRANSFORMS[LEARNING_SIDE]
    taps = (transform.T @ packed.view(len(transform), -1)).view(9, -1, inputs, GROUP)
    return taps.permute(1, 3, 2, 0).reshape(-1, inputs, 3, 3)[:outputs]


def pack_bias(bias: Tensor | None, outputs: int) -> Tensor:
    zeros = torch.zeros(outputs, dtype=torch.float32, device="cpu")
    return F.pad(zeros if bias is None else bias, (0, -outputs % GROUP))
