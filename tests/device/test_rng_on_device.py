"""Checkpoints replay the device's draws, compiled or eager."""

from functools import partial

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from support.checkpointed import SHAPE, WAYS, attention, by_rejection, check_replay, out_of_order
from support.helpers import compile_whole
from support.on_device import DEVICE


@pytest.mark.parametrize("way", ["outside", "outside, reentrant", "inside", "no memory"])
def test_backward_sees_the_same_draws(way):
    check_replay(WAYS[way](out_of_order), DEVICE)


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("block", [out_of_order, attention])
def test_eager_checkpoint(block, reentrant):
    check_replay(partial(checkpoint, block, use_reentrant=reentrant), DEVICE)


@pytest.mark.parametrize("block", [out_of_order, by_rejection, attention])
def test_compiled_draws_are_the_eager_ones(block):
    """Dynamo may leave a recomputation to eager, as at its recompile limit."""
    x, results = torch.ones(SHAPE, device=DEVICE), []
    for each in (block, compile_whole(block)):
        torch.manual_seed(5)
        results.append((each(x).cpu(), torch.rand(3, device=DEVICE).cpu(), torch.rand(3)))
    torch.testing.assert_close(*results)


@pytest.mark.sweep(0)
def test_the_mean_of_beta_draws_moves_with_their_shape():
    """It is a / (a + b), whose slope in a is b / (a + b)². One draw's slope is below 0.2."""
    a = torch.full((4000,), 2.0, device=DEVICE, requires_grad=True)
    torch.distributions.Beta(a, torch.full_like(a, 3)).rsample().sum().backward()
    assert abs(a.grad.mean().item() - 3 / 25) < 5 * 0.2 / 4000**0.5
