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
