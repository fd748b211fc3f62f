"""Ops that compile, and that reach the device in another form than the compiler."""

import pytest
import torch

from support import judging
from support.on_device import check_on_device


@pytest.mark.parametrize(("shape", "dim"), [((3, 2, 4), 0), ((3, 2, 4), 2), ((3, 4), 1)])
def test_weight_norm_has_gradients(shape, dim):
    def gradients(*leaves):
        leaves = [each.detach().requires_grad_() for each in leaves]
        return judging.gradients(torch._weight_norm(*leaves, dim), leaves)

    lengths = torch.rand([size if n == dim else 1 for n, size in enumerate(shape)])
    check_on_device(gradients, torch.randn(shape), lengths, terms=16, ulps=16)


@pytest.mark.parametrize("op", [torch.cummax, torch.cummin])
def test_a_running_extreme_takes_out(op):
    check_on_device(
        lambda x: op(x, 1, out=(x.new_empty(0), x.new_empty(0).long())), torch.randn(3, 5)
    )
