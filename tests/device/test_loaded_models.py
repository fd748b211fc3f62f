"""A loaded file gives its results where its inputs are."""

import pytest
import torch

import torch_webgpu
from support.helpers import assert_close, counted, whole
from support.on_device import DEVICE, assert_same


class Noisy(torch.nn.Module):
    def forward(self, x, y):
        return x + y, torch.rand_like(x)


def test_results_follow_an_input_to_the_device(tmp_path):
    x, y = whole(2, 3), whole(2, 3)
    torch_webgpu.export(Noisy(), (x, y), tmp_path / "model")
    model = torch_webgpu.load(tmp_path / "model")
    before = torch.get_rng_state()
    assert_same(model(x.t().contiguous().to(DEVICE).t(), y)[0], x + y)
    assert torch.equal(torch.get_rng_state(), before)
    assert_close(model(x, y)[0], x + y)


def loaded(model, args, folder, **options):
    torch_webgpu.export(model, args, folder / "model", **options)
    return torch_webgpu.load(folder / "model")


def test_nothing_passes_through_the_host(tmp_path):
    model, x = torch.nn.Linear(4, 3).requires_grad_(False), torch.randn(6, 8)
    rows = {"dynamic_shapes": ({0: torch.export.Dim("rows", max=9)},)}
    run, on_device = loaded(model, (x[:, :4].clone(),), tmp_path, **rows), x.to(DEVICE)
    for view in (lambda x: x[:, 4:], lambda x: x.view(12, 4)[3:], lambda x: x.view(12, 4)[:5]):
        run(view(on_device))
        with counted() as rise:
            result = run(view(on_device))
        assert rise["bytes_uploaded"] == rise["bytes_downloaded"] == 0
        torch.testing.assert_close(result.cpu(), model(view(x)))


class Tally(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("table", torch.arange(3.0) + 5)
        self.register_buffer("total", torch.zeros(()))

    def forward(self, ids, nothing):
        return self.total.add_(self.table[ids].sum()) * 1, nothing + 1


def test_a_failed_run_is_undone_there_too(tmp_path):
    model, ids, nothing = Tally(), torch.tensor([0, 1]), torch.ones(0)
    run = loaded(model, (ids, nothing), tmp_path)
    for _ in range(2):
        with pytest.raises(IndexError):
            run(ids.to(DEVICE) + 2, nothing)
        results = run(ids.to(DEVICE), nothing)
        torch.testing.assert_close([each.cpu() for each in results], list(model(ids, nothing)))


class Sum(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x):
        return self.total.add_(x) * 1


def test_a_bad_index_elsewhere_leaves_its_state_alone(tmp_path):
    x = torch.ones(2)
    run = loaded(Sum(), (x,), tmp_path)
    run(x)
    x.to(DEVICE)[torch.tensor([2], device=DEVICE)]
    with pytest.raises(IndexError):
        run(x)
    assert run(x).tolist() == [2, 2]
