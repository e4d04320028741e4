"""Adam, which can orthogonalise the steps of filters as Muon does (Jordan and others, 2024)."""

from typing import Any

import torch
from torch import Tensor, nn

_BETAS = (0.9, 0.99)
_FEWEST_CHANNELS = 24  # A network's first and last filters do better with Adam's own steps.
_STEP_SIZE = 0.2  # The root mean square of Adam's steps, so that one learning rate suits both.
_POLYNOMIAL = (3.4445, -4.775, 2.0315)


class Optimiser(torch.optim.Adam):
    """Its state is Adam's either way, so any checkpoint can go on with it."""

    def __init__(self, parameters: list[nn.Parameter], *, orthogonal: bool) -> None:
        super().__init__(parameters, betas=_BETAS, eps=1e-12, fused=True)
        wide = (p for p in parameters if p.ndim == 4 and min(p.shape[:2]) >= _FEWEST_CHANNELS)
        self._filters = list(wide) if orthogonal else []

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        stepped = [(p, p.grad, p.clone()) for p in self._filters if p.grad is not None]
        super().step()
        rate = self.param_groups[0]["lr"]
        for filters, gradient, before in stepped:
            ahead = gradient.lerp(self.state[filters]["exp_avg"], _BETAS[0]).flatten(1)
            size = rate * _STEP_SIZE * max(ahead.shape) ** 0.5
            filters.copy_(before.sub_(_orthogonalised(ahead).view_as(filters), alpha=size))


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Bring all singular values near 1. The iteration runs on the small Gram matrix."""
    a, b, c = _POLYNOMIAL
    matrix = matrix / matrix.norm().clamp_min(1e-20)
    gram, factors = matrix @ matrix.T, []
    for _ in range(4):
        factors.append(torch.addmm(gram, gram, gram, beta=b, alpha=c))
        factors[-1].diagonal().add_(a)
        gram = factors[-1] @ gram @ factors[-1]
    return torch.linalg.multi_dot([*reversed(factors), matrix])
