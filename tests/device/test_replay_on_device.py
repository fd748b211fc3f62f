"""Replays of calls that can fault, with no wait between them."""

import pytest
import torch

from support.on_device import DEVICE
from torch_webgpu import _native


@torch.no_grad()
def test_a_replay_needs_no_wait_and_its_fault_is_its_own():
    def add_rows(total, table, ids):
        total += table[ids]

    compiled = torch.compile(add_rows, backend="webgpu", mode="reduce-overhead", fullgraph=True)
    table, ids = torch.arange(8.0).to(DEVICE), torch.tensor([1, 7]).to(DEVICE)
    total, bad = torch.zeros(2).to(DEVICE), torch.tensor([1, 8]).to(DEVICE)
    before = _native.calls_replayed()
    for _ in range(6):
        compiled(total, table, ids)
    assert _native.calls_replayed() - before >= 3

    sound, good, before = total.clone(), ids.clone(), _native.calls_replayed()
    ids.copy_(bad)
    compiled(total, table, ids)
    assert _native.calls_replayed() == before + 1
    with pytest.raises(IndexError):
        torch.webgpu.synchronize()
    assert sound.tolist() == [6, 42]

    ids.copy_(good)
    compiled(total.copy_(sound), table, ids)
    assert total.tolist() == [7, 49]


def deep(ids, table):
    """It has dispatches enough for a replay, and the first of them can fault."""
    x = table[ids]
    for _ in range(20):
        x = x.cumsum(0) % 7
    return x


class Loop:
    """Calls that have settled into a pattern, so that each gets a head start."""

    def __init__(self):
        self.compiled = torch.compile(deep, backend="webgpu", fullgraph=True, dynamic=False)
        self.ids, self.table = (torch.randperm(8).to(DEVICE) for _ in range(2))
        self.settle()

    def call(self, ids=None):
        """Checks a call's result, and says whether it had a head start."""
        ids, before = self.ids if ids is None else ids, _native.calls_anticipated()
        self.result = self.compiled(ids, self.table)
        assert torch.equal(self.result.cpu(), deep(ids.cpu(), self.table.cpu()))
        return _native.calls_anticipated() > before

    def settle(self):
        assert any(self.call() for _ in range(24))
        assert self.call()


def test_a_head_start_sees_what_was_written_before_the_call():
    loop = Loop()
    for tensor in loop.ids, loop.table:
        tensor.copy_(torch.randperm(8))
        assert loop.call()


def test_a_wrong_head_start_leaves_no_trace():
    loop, other = Loop(), torch.randperm(8).to(DEVICE)
    loop.settle()
    loop.ids.copy_(torch.full((8,), 99))
    assert not loop.call(other)

    loop.ids.copy_(other)
    loop.settle()


def test_a_fault_in_a_head_start_is_reported_once():
    loop = Loop()
    loop.ids.copy_(torch.full((8,), 99))
    before = _native.calls_anticipated()
    with pytest.raises(IndexError):
        loop.call()
    assert _native.calls_anticipated() == before + 1

    loop.ids.copy_(torch.randperm(8))
    loop.settle()


def test_a_head_start_spares_tensors_in_its_old_workspace():
    loop = Loop()
    wanted = [torch.full((8,), number) for number in range(40)]
    newcomers = [each.to(DEVICE) for each in wanted]
    assert not loop.call()
    assert all(torch.equal(ours.cpu(), each) for ours, each in zip(newcomers, wanted, strict=True))


def test_no_head_start_follows_the_loss_of_its_buffers():
    loop = Loop()
    loop.table = torch.randperm(8).to(DEVICE)
    torch.webgpu.empty_cache()
    assert not loop.call()
    loop.settle()
