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
