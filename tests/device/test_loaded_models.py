"""A loaded file gives its results where its inputs are."""

import torch
from on_device import DEVICE, assert_same

import torch_webgpu
from helpers import assert_close, whole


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
