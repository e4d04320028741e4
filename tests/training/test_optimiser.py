import copy

import pytest
import torch

from lowlight_ext.training.optimiser import Optimiser


def parameters():
    return [torch.nn.Parameter(torch.randn(shape)) for shape in [(24, 32, 3, 3), (5,), (), (2,)]]


def give_gradients(*copies):
    """The last parameter gets none."""
    for same in list(zip(*copies, strict=True))[:-1]:
        gradient = torch.randn_like(same[0]) * 10.0 ** torch.randint(-6, 3, ())
        for parameter in same:
            parameter.grad = gradient


@pytest.mark.parametrize("torchs_steps", [0, 7])
def test_it_steps_as_torchs_adam_and_goes_on_from_its_state(torchs_steps):
    theirs = parameters()
    adam = torch.optim.Adam(theirs, 0.01, betas=(0.9, 0.99), eps=1e-12)
    for _ in range(torchs_steps):
        give_gradients(theirs)
        adam.step()
    ours, moments = copy.deepcopy((theirs, adam.state_dict()["state"]))
    optimiser = Optimiser(ours, moments, orthogonal=False)
    for _ in range(20):
        give_gradients(ours, theirs)
        adam.step()
        optimiser.step(0.01)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(moments, adam.state_dict()["state"], rtol=1e-5, atol=1e-6)


def test_a_wide_filter_steps_along_the_polar_factor_of_its_gradient():
    ours = parameters()
    before = ours[0].detach().clone()
    give_gradients(ours)
    Optimiser(ours, {}, orthogonal=True).step(0.01)
    step = (before - ours[0].detach()).flatten(1)
    left, _, right = torch.linalg.svd(ours[0].grad.flatten(1), full_matrices=False)
    assert torch.cosine_similarity(step.flatten(), (left @ right).flatten(), dim=0) > 0.97
    assert step.square().mean().sqrt() == pytest.approx(0.2 * 0.01, rel=0.3)


def test_the_recent_norm_of_a_steady_gradient_is_its_own():
    ours = parameters()
    optimiser = Optimiser(ours, {}, orthogonal=False)
    assert optimiser.recent_gradient_norm() == 0
    give_gradients(ours)
    for _ in range(3):
        optimiser.step(0.01)
    norm = torch.nn.utils.get_total_norm([each.grad for each in ours[:-1]])
    assert optimiser.recent_gradient_norm() == pytest.approx(norm.item(), rel=1e-5)
