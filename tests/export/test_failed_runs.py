"""A loaded model is left as it was by a run that fails, and sees no memory but its own."""

import pytest
import torch
from torch import nn

import torch_webgpu
from support.helpers import counted

pytestmark = pytest.mark.slice


class Recorder(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.register_buffer("table", torch.arange(5.0))
        self.register_buffer("cache", torch.zeros(4, width))
        self.register_buffer("steps", torch.zeros((), dtype=torch.int64))

    def forward(self, ids, place, divisor):
        value = self.table[ids].sum() + ids[0] // divisor
        self.cache.index_add_(0, place, value.expand(1, self.cache.shape[1]))
        self.steps.add_(1)
        return self.cache[:, -1] * self.steps


def call(ids=(1, 2), place=0, divisor=1):
    return torch.tensor(ids), torch.tensor([place]), torch.tensor(divisor)


# A small state is copied before every run, and a large one only now and then.
@pytest.mark.parametrize("width", [3, 70_000])
def test_a_failed_run_changes_no_state(width, tmp_path):
    model, path = Recorder(width), tmp_path / "model"
    torch_webgpu.export(model, call(), path)
    loaded = torch_webgpu.load(path)
    failures = {0: call(ids=(1, 5)), 3: call(place=4), 4: call(divisor=0), 40: call(ids=(9, 0))}
    for step in range(43):
        for _ in range(2 if step in failures else 0):
            with pytest.raises((IndexError, RuntimeError), match=r"out of range for|by zero"):
                loaded(*failures[step])
        good = call((step % 5, 3), step % 4)
        assert torch.equal(loaded(*good), model(*good))
    with pytest.raises(IndexError):
        loaded(*failures[0])
    loaded.reset()
    assert torch.equal(loaded(*call()), Recorder(width)(*call()))


def test_it_takes_no_memory_that_other_tensors_used(tmp_path):
    x, path = torch.ones(1 << 16), tmp_path / "model"
    torch_webgpu.export(nn.ReLU(), (x,), path)
    torch.compile(nn.ReLU(), backend="webgpu", fullgraph=True)(x)
    for _ in range(2):
        loaded = torch_webgpu.load(path)
        with counted() as first:
            loaded(x)
        with counted() as second:
            loaded(x)
        assert (first["bytes_allocated"], second["bytes_allocated"]) == (2 * x.nbytes, 0)
