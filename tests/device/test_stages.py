"""A large backward graph runs in stages, and frees its activations on the way."""

import pytest
import torch
import torch.nn.functional as F

from support.helpers import compile_whole, whole
from support.on_device import DEVICE, assert_same
from torch_webgpu._compiler import api
from torch_webgpu._compiler.ir import stages


@pytest.fixture(autouse=True)
def small_graphs_are_staged(monkeypatch):
    monkeypatch.setattr(api, "STAGED_BYTES", 0)
    monkeypatch.setattr(stages, "FEWEST_KERNELS", 1)


def layers(x, *weights):
    for weight in weights:
        x = (x @ weight).relu()
    return x.sum()


def test_the_activations_and_the_gradients_are_never_all_alive():
    inputs = [whole(128, 128, bound=1), *(torch.eye(128).roll(n, 0) for n in range(8))]
    ours = [each.to(DEVICE).requires_grad_() for each in inputs]
    loss = compile_whole(layers)(*ours)
    before = torch.webgpu.memory_allocated()
    torch.webgpu.reset_peak_memory_stats()
    actual = torch.autograd.grad(loss, ours)
    # All at once, nine gradients and two temporaries would come on top.
    assert torch.webgpu.max_memory_allocated() - before <= 5 * inputs[0].nbytes
    theirs = [each.requires_grad_() for each in inputs]
    assert_same(actual, torch.autograd.grad(layers(*theirs), theirs), ulps=0)


@pytest.mark.slow
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_retained_graph_with_scatters_draws_and_passed_gradients(dynamic):
    def fn(x, table, ids, empty, passed):
        h = torch.cat([x, F.embedding(ids, table)], 1)
        mask = torch.utils.checkpoint.checkpoint(
            lambda h: h * (torch.rand_like(h) < 2), h, use_reentrant=False
        )
        y = (mask @ h.T).relu()[::2].cumsum(1) + empty.sum()
        return y @ x * torch.arange(3, device=x.device), passed + 1

    compiled = compile_whole(fn, dynamic=dynamic)
    for rows in 5, 8:
        inputs = whole(rows, 3), whole(4, 2), torch.randint(4, (rows,)), whole(0), whole(6)

        def gradients(fn, device, inputs=inputs):
            args = [x.to(device, copy=True).requires_grad_(x.is_floating_point()) for x in inputs]
            results, leaves = fn(*args), [each for each in args if each.requires_grad]
            given = [each.detach().sign() for each in results]
            return [torch.autograd.grad(results, leaves, given, keep) for keep in (True, False)]

        assert_same(gradients(compiled, DEVICE), gradients(fn, "cpu"), ulps=0)
