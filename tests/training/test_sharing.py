"""Training leaves an accelerator to other threads between its steps."""

import threading

import torch

from lowlight_ext.training import loop
from lowlight_ext.training.checkpoint import State
from lowlight_ext.training.stage import Stage


def test_the_device_is_held_in_each_step_and_free_between(monkeypatch):
    lock, module, held = threading.Lock(), torch.nn.Linear(1, 1), []
    monkeypatch.setattr(loop, "exclusive", lambda _: lock)

    def loss(step, rng):
        held.append(lock.locked())
        return {"size": module.weight.square().sum()}

    stage = Stage("only", module, loss, 3, lambda done: 0.1)
    steps = loop.Loop(0, torch.device("cpu"), False).run(stage, None, loop.Budget(3, 1e9), State())
    assert [lock.locked() for _ in steps] == [False] * 3
    assert held == [True] * 3
