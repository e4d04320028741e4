"""The one loop that trains every model."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lowlight_ext.engine import exclusive
from lowlight_ext.networks.base import grown
from lowlight_ext.training.checkpoint import Progress, State, snapshot
from lowlight_ext.training.optimiser import Optimiser
from lowlight_ext.training.stage import Stage

_REPORTS_PER_STAGE = 200
_VALIDATIONS_PER_STAGE = 10
_VALIDATION_BATCHES = 32
# Gradients are cut to this many times their recent size, as losses differ in scale.
_CLIP = 3


@dataclass(frozen=True)
class Budget:
    """Of one stage, which ends when either is used up."""

    steps: float
    seconds: float

    def done(self, state: State) -> float:
        return min(max(state.step / self.steps, state.seconds / self.seconds), 1)


def share_budget(stages: list[Stage], steps: int | None, minutes: float | None) -> list[Budget]:
    total = sum(stage.steps for stage in stages)
    limit = steps or (math.inf if minutes else total)
    return [
        Budget(
            max(round(limit * stage.steps / total, 0), 1),
            60 * (minutes or math.inf) * stage.steps / total,
        )
        for stage in stages
    ]


@dataclass(frozen=True)
class Loop:
    seed: int
    device: torch.device
    mixed_precision: bool

    def run(
        self, stage: Stage, held_out: Stage | None, budget: Budget, state: State
    ) -> Iterator[float]:
        """Train from where `state` stands, and yield the share done after each step.

        At each yield, `state` and the model are all that is needed to go on later.
        """
        steps = self._steps(stage, held_out, budget, state)
        while True:
            with exclusive(self.device):  # A preview may share it, between steps.
                done = next(steps, None)
            if done is None:
                return
            yield done

    def _steps(
        self, stage: Stage, held_out: Stage | None, budget: Budget, state: State
    ) -> Iterator[float]:
        parameters = list(stage.module.parameters())
        for index, moments in state.optimiser.items():
            # An earlier release's filters may have had fewer inputs.
            moments |= {k: grown(x, parameters[index].shape) for k, x in moments.items() if x.ndim}
        if best := state.best_weights:  # And its network fewer layers.
            state.best_weights = {
                name: grown(best[name], own.shape) if name in best else torch.zeros_like(own)
                for name, own in stage.module.state_dict().items()
            }
        optimiser = Optimiser(parameters, state.optimiser, orthogonal=stage.orthogonal)
        recent: dict[str, list[float]] = defaultdict(list)
        done = budget.done(state)
        while done < 1:
            started = time.monotonic()
            losses = self._losses(stage, state.step, [self.seed, state.stage, state.step])
            stage.module.zero_grad()
            torch.stack(list(losses.values())).sum().backward()
            largest = _CLIP * optimiser.recent_gradient_norm() or math.inf
            size = torch.nn.utils.clip_grad_norm_(parameters, largest)
            for name, loss in losses.items():
                recent[name].append(loss.item())
            if not math.isfinite(size.item() + sum(values[-1] for values in recent.values())):
                raise FloatingPointError(
                    f"the loss is not finite at step {state.step + 1} of the {stage.name} stage"
                )
            optimiser.step(stage.rate(done))
            state.step += 1
            state.seconds += time.monotonic() - started

            before, done = done, budget.done(state)
            if int(done * _REPORTS_PER_STAGE) > int(before * _REPORTS_PER_STAGE):
                due = int(done * _VALIDATIONS_PER_STAGE) > int(before * _VALIDATIONS_PER_STAGE)
                validation = self._validate(held_out, state) if held_out and due else None
                means = {name: sum(values) / len(values) for name, values in recent.items()}
                state.history.append(Progress(stage.name, state.step, means, validation))
                recent.clear()
            yield done

    def _losses(self, stage: Stage, step: int, seed: list[int]) -> dict[str, Tensor]:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixed_precision):
            return stage.loss(step, np.random.default_rng(seed))

    @torch.no_grad()
    def _validate(self, held_out: Stage, state: State) -> float:
        """Return the loss on batches that are the same each time, and keep the best weights."""
        started = time.monotonic()
        batches = (self._losses(held_out, 0, [index]) for index in range(_VALIDATION_BATCHES))
        loss = sum(float(sum(losses.values())) for losses in batches) / _VALIDATION_BATCHES
        if state.best_validation is None or loss < state.best_validation:
            state.best_validation, state.best_weights = loss, snapshot(held_out.module)
        state.seconds += time.monotonic() - started
        return loss
