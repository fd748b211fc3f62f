"""A replay submits commands that were recorded before the call."""

import pytest
import torch

from support.helpers import succeeds
from torch_webgpu import _native


def replaying(function):
    return torch.compile(function, backend="webgpu", mode="reduce-overhead", fullgraph=True)


@pytest.fixture
def replays():
    before = _native.calls_replayed()
    return lambda: _native.calls_replayed() - before


def test_a_replay_sees_new_inputs_and_weights_and_keeps_old_results(replays):
    table, results = torch.nn.Embedding(8, 4).requires_grad_(False), []
    compiled = replaying(lambda ids: table(ids) * 2)
    for number in range(10):
        if number == 6:
            table.weight.neg_()
        ids = torch.randint(8, (5,))
        results.append((compiled(ids), table(ids) * 2))
    assert replays() >= 4
    assert all(torch.equal(*pair) for pair in results)

    count = replays()
    with pytest.raises(IndexError):
        compiled(torch.full((5,), 8))
    assert replays() == count + 1
    assert torch.equal(compiled(ids), table(ids) * 2)


def test_a_long_program_is_replayed_by_default(replays):
    def many_kernels(x):
        for _ in range(20):
            x = x.cumsum(0) % 5
        return x

    compiled = torch.compile(many_kernels, backend="webgpu", fullgraph=True)
    for x in torch.randint(5, (5, 6), dtype=torch.int32):
        assert torch.equal(compiled(x), many_kernels(x))
    assert replays() >= 2


def test_old_recordings_are_dropped(replays):
    compiled = torch.compile(
        lambda x: x * 2, backend="webgpu", mode="reduce-overhead", dynamic=True
    )

    def is_replayed(length):
        before, x = replays(), torch.randn(length)
        assert torch.equal(compiled(x), x * 2)
        return replays() > before

    for length in range(5, 150):
        assert any(is_replayed(length) for _ in range(8))
    assert not is_replayed(5)


def test_a_replay_draws_new_numbers(replays):
    def draws(compiled):
        torch.manual_seed(0)
        return torch.stack([compiled(torch.zeros(4)) for _ in range(6)])

    def noisy(x):
        return x + torch.rand_like(x)

    expected = draws(torch.compile(noisy, backend="webgpu", fullgraph=True))
    assert replays() == 0
    assert torch.equal(draws(replaying(noisy)), expected)
    assert replays() >= 3


@pytest.mark.slow
@pytest.mark.parametrize("defect", ["", "silent-failures", "slow-gpu"])
def test_training_on_the_device(defect):
    succeeds(
        f"""
        import copy, os
        os.environ["_TORCH_WEBGPU_INJECT"] = {defect!r}
        import torch, torch_webgpu

        torch_webgpu.enable_device()
        model = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(6)))
        ours, x = copy.deepcopy(model).to("webgpu"), torch.randn(64, 64)
        runs = [(model, x), (torch.compile(ours, mode="reduce-overhead"), x.to("webgpu"))]
        for _ in range(12):
            losses = []
            for each, given in runs:
                loss = each(given).square().mean()
                loss.backward()
                torch.optim.SGD(each.parameters(), 0.5).step()
                each.zero_grad(set_to_none=False)
                losses.append(loss.item())
            assert abs(losses[0] - losses[1]) < 1e-4 * losses[0], losses
        assert torch_webgpu._native.calls_replayed() >= 4
        """
    )
