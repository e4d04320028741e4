"""The `photo` model's colour balance. The darker a photo, the more of its cast is the camera's."""

import torch
from torch import Tensor, nn


def colour_cast(exposed: Tensor) -> Tensor:
    """Return how much each channel stands out in ...×3×P colours, from -1 to 1.

    It saturates, so that a scene that really is of one colour keeps most of it.
    """
    levels = (exposed.mean(dim=-1) + 1e-3).log()
    return (5 * (levels - levels.mean(dim=-1, keepdim=True))).tanh()


class Balance(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(3, 3))

    def forward(self, cast: Tensor, gain: Tensor) -> Tensor:
        """Return an exponent for each channel, from N×3 casts and N×1 gains."""
        shift = (cast[:, None] * self.weight).sum(dim=2) * gain.log() / 16
        return (shift - shift.mean(dim=1, keepdim=True)).exp()
