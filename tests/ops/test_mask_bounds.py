"""Attention under a long mask, which skips the steps outside each row's kept keys."""

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as attention

from support.attention_patterns import values_and_gradients
from support.helpers import NAN, compile_whole, mismatch
from torch_webgpu._compiler.ops import mask_bounds


@pytest.mark.sweep(1)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_values_and_gradients(dtype, monkeypatch):
    def fn(q, k, v, mask):
        return attention(q, k, v, mask, enable_gqa=True)

    for name in "FEWEST_QUERIES", "FEWEST_KEYS", "FEWEST_PRODUCTS":
        monkeypatch.setattr(mask_bounds, name, 1)
    mask = torch.ones(2, 1, 70, 150, dtype=torch.bool).tril(20).triu(-9)
    # Only rows and columns with holes need the mask to be read.
    mask[:, :, 30:45] &= torch.rand(2, 1, 15, 150) < 0.8
    mask[1] = mask[1].flip(-1)
    mask[0, 0, 5] = mask[1, 0, :33] = False
    mask = torch.zeros(mask.shape, dtype=dtype).masked_fill(~mask, -torch.inf)
    mask[0, 0, 60:, 64] += 2
    shapes = [(2, 4, 70, 8), (2, 2, 150, 8), (2, 2, 150, 8)]
    q, k, v = (torch.randn(shape).to(dtype) for shape in shapes)
    spoiled = v.clone()
    # No query sees this value, and yet eager shows it.
    spoiled[0, 0, -1, 0] = NAN
    compiled = compile_whole(fn, dynamic=False)
    for values in v, spoiled:
        args = [each.requires_grad_() for each in (q, k, values)]
        expected = values_and_gradients(fn, [each.double() for each in (*args, mask)], "cpu")
        actual = values_and_gradients(compiled, [*args, mask], "cpu")
        for got, wanted in zip(actual, expected, strict=True):
            assert not mismatch(got, wanted, terms=8 * 150)
