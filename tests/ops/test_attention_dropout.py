"""Attention with dropout, whose kernels draw again what they dropped."""

import json

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as attention

from support.attention_dropout import check_dropout
from support.helpers import compile_whole
from support.without_gpu import compile_without_gpu
from torch_webgpu import _native


@pytest.mark.sweep(1)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("mask", ["none", "causal", "bools", "floats"])
def test_values_and_gradients(mask, dtype):
    check_dropout(compile_whole, "cpu", mask, dtype)


@pytest.mark.parametrize("mask", [None, torch.zeros(2, 1, 1, 512), torch.zeros(512, 512)])
def test_it_computes_the_scores_once_and_stores_none(mask):
    x = torch.zeros(2, 16, 512, 64)
    low_ir = compile_without_gpu(lambda x, mask: attention(x, x, x, mask, 0.1), x, mask).low_ir
    assert _native.Program(low_ir).text().count("contract_i3") == 1
    assert max(each["len"] for each in json.loads(low_ir)["buffers"]) == x.numel()


def test_each_weight_is_dropped_on_its_own():
    def kept(zeros, eye):
        return attention(zeros, zeros, eye, dropout_p=0.25) > 0

    zeros, compiled = torch.zeros(8, 8, 32, 32), compile_whole(kept)
    first, second = (compiled(zeros, torch.eye(32).expand_as(zeros)).float() for _ in range(2))
    neighbours = [first.roll(1, dim) for dim in range(4)]
    # Five standard deviations of a mean of 65,536 bits.
    assert abs(first.mean() - 0.75) < 0.01
    assert all(abs((first * other).mean() - 0.75**2) < 0.015 for other in (second, *neighbours))


def test_autocast_narrows_it():
    x = torch.randn(1, 1, 4, 8)
    with torch.autocast("cpu", torch.bfloat16):
        result = compile_whole(lambda x: attention(x, x, x, dropout_p=0.5))(x)
    assert result.dtype == torch.bfloat16


def test_a_row_of_very_low_numbers_in_a_mask_weighs_its_keys_alike():
    zeros, mask = torch.zeros(1, 1, 8, 8), torch.full((8, 8), -1e9)
    eye = torch.eye(8).expand_as(zeros)
    weights = compile_whole(lambda: attention(zeros, zeros, eye, mask, dropout_p=0.5))()
    assert weights.unique().tolist() == [0, 0.25]
