"""Attention that is spelled by hand is fused for tensors on the device too."""

import pytest
import torch

from support.attention_dropout import check_dropout
from support.attention_patterns import check_attention, hidden, qkv
from support.helpers import INF
from support.on_device import DEVICE


@pytest.mark.parametrize("number", [-INF, -1e9])
def test_values_and_gradients(number):
    def fn(q, k, v, mask):
        return (q @ k.mT / 2).masked_fill(mask, number).softmax(-1) @ v

    check_attention(fn, *qkv(learns=True), hidden(), device=DEVICE)


def test_dropout():
    check_dropout(lambda fn: fn, DEVICE, "causal", torch.float32)


@pytest.mark.slow
def test_dropout_has_second_derivatives_and_serves_torch_func():
    def attend(x, value):
        torch.manual_seed(0)
        return torch.nn.functional.scaled_dot_product_attention(x, x, value, dropout_p=0.5)

    def penalty_gradient(fn, x):
        (first,) = torch.autograd.grad(fn(x).square().sum(), x, create_graph=True)
        return torch.autograd.grad(first.square().sum(), x)[0].cpu()

    x = torch.randn(1, 2, 8, 8) / 4
    moved = x.to(DEVICE)
    kept = attend(moved, torch.eye(8, device=DEVICE).expand_as(x)).cpu() > 0
    expected = penalty_gradient(
        lambda x: ((x @ x.mT / 8**0.5).softmax(-1) * kept * 2) @ x, x.requires_grad_()
    )
    actual = penalty_gradient(lambda x: attend(x, x), moved.requires_grad_())
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
    assert torch.func.grad(lambda x: attend(x, x).sum())(moved.detach()).cpu().any()
