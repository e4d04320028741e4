"""Adam, which can orthogonalise the steps of filters as Muon does (Jordan and others, 2024).

It does without `torch.optim`, which imports torch's compiler and with it Triton. Triton's LLVM ends
a process that already holds Mesa's, as napari does on most Linux desktops.
"""

import math

import torch
from torch import Tensor, nn

_BETAS, _EPS = (0.9, 0.99), 1e-12
_FEWEST_CHANNELS = 24  # A network's first and last filters do better with Adam's own steps.
_STEP_SIZE = 0.2  # The root mean square of Adam's steps, so that one learning rate suits both.
_POLYNOMIAL = (3.4445, -4.775, 2.0315)

# By the parameter's number, as in the "state" of torch.optim.Adam.state_dict().
Moments = dict[int, dict[str, Tensor]]


class Optimiser:
    """Keeps `moments` up to date. They are Adam's either way, so any checkpoint can go on."""

    def __init__(
        self, parameters: list[nn.Parameter], moments: Moments, *, orthogonal: bool
    ) -> None:
        self._parameters, self._moments, self._orthogonal = parameters, moments, orthogonal
        for number, own in moments.items():
            for name in ("exp_avg", "exp_avg_sq"):
                own[name] = torch.empty_like(parameters[number]).copy_(own[name])

    def recent_gradient_norm(self) -> float:
        """Return the root mean square of the last steps' norms, or 0 before the first."""
        # In the parameters' order: a checkpoint has another, and the sum would round differently.
        moments = [self._moments[number] for number in sorted(self._moments)]
        if not moments:
            return 0
        squares = torch.stack([own["exp_avg_sq"].sum() for own in moments]).sum().item()
        return math.sqrt(squares / (1 - _BETAS[1] ** moments[0]["step"].item()))

    @torch.no_grad()
    def step(self, rate: float) -> None:
        for number, parameter in enumerate(self._parameters):
            if (gradient := parameter.grad) is None:
                continue
            if number not in self._moments:
                self._moments[number] = _at_rest(parameter)
            own = self._moments[number]
            count = own["step"].add_(1).item()
            mean = own["exp_avg"].lerp_(gradient, 1 - _BETAS[0])
            square = own["exp_avg_sq"].lerp_(gradient.square(), 1 - _BETAS[1])
            if self._orthogonal and _is_wide_filter(parameter):
                ahead = gradient.lerp(mean, _BETAS[0]).flatten(1)
                size = rate * _STEP_SIZE * max(ahead.shape) ** 0.5
                parameter.sub_(_orthogonalised(ahead).view_as(parameter), alpha=size)
            else:
                scale = (square / (1 - _BETAS[1] ** count)).sqrt_().add_(_EPS)
                parameter.addcdiv_(mean, scale, value=-rate / (1 - _BETAS[0] ** count))


def _at_rest(parameter: Tensor) -> dict[str, Tensor]:
    return {
        "step": torch.zeros((), dtype=torch.float32, device="cpu"),
        "exp_avg": torch.zeros_like(parameter),
        "exp_avg_sq": torch.zeros_like(parameter),
    }


def _is_wide_filter(parameter: Tensor) -> bool:
    return parameter.ndim > 1 and min(parameter.shape[:2]) >= _FEWEST_CHANNELS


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
