"""A tensor that outgrows its storage keeps its views."""

import pytest
import torch

from support.on_device import DEVICE, assert_same
from torch_webgpu._torch import storages

pytestmark = pytest.mark.slice

WAYS = {
    "resize_": lambda x: x.resize_(3, 4),
    "resize_as_": lambda x: x.resize_as_(x.new_empty(9)),
    "a view": lambda x: x[3:].resize_(7),
    "set_": lambda x: x.set_(x.untyped_storage(), 2, (9,)),
    "out": lambda x: torch.add(x.new_ones(9), 1, out=x.resize_(0)),
    "out of cat": lambda x: torch.cat([x.new_ones(5)] * 9, out=x.resize_(0)),
    "storage": lambda x: x.untyped_storage().resize_(64),
}


@pytest.mark.parametrize("way", WAYS)
def test_views_follow(way):
    def run(device):
        x = torch.arange(5, dtype=torch.float16, device=device)
        view = x[1:4]
        WAYS[way](x)
        kept = view.clone()
        x.as_strided((5,), (1,), 0).add_(10)
        return kept, view, x.untyped_storage().nbytes(), view.untyped_storage().nbytes()

    assert_same(run(DEVICE), run("cpu"), ulps=0)


def test_a_storage_can_be_freed_and_filled_again():
    x = torch.ones(1024, device=DEVICE)
    view, used = x[4:6], torch.webgpu.memory_allocated()
    x.untyped_storage().resize_(0)
    assert torch.webgpu.memory_allocated() < used
    for use in (x.cpu, x.neg, view.cpu):
        with pytest.raises((RuntimeError, ValueError)):
            use()
    x.untyped_storage().resize_(4096)
    x.fill_(2)
    assert view.tolist() == [2, 2] and torch.webgpu.memory_allocated() == used


def test_the_swap_for_older_releases():
    small, large = torch.ones(2, device=DEVICE), torch.full((5,), 3.0, device=DEVICE)
    storages._swap_fields(small.untyped_storage(), large.untyped_storage())
    assert small.resize_(5).tolist() == [3] * 5 and large.untyped_storage().nbytes() == 8
