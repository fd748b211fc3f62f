"""The gradients of attention, in each dtype and under each kind of mask."""

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as attention

from support.attention_patterns import check_attention, hidden, qkv, values_and_gradients
from support.helpers import INF, NAN, compile_whole, counted, mismatch


@pytest.mark.sweep(2)
@pytest.mark.parametrize(
    ("dtype", "queries", "keys", "sharers"),
    [
        (torch.float32, 70, 70, 1),
        (torch.float32, 37, 150, 3),
        (torch.float16, 75, 40, 2),
        (torch.bfloat16, 40, 40, 1),
        (torch.float64, 5, 7, 2),
    ],
)
def test_causal(dtype, queries, keys, sharers):
    def fn(q, k, v):
        return attention(q, k, v, is_causal=True, enable_gqa=True)

    shapes = [(1, 2 * sharers, queries, 16), (1, 2, keys, 16), (1, 2, keys, 16)]
    args = [torch.randn(shape).to(dtype).requires_grad_() for shape in shapes]
    expected = values_and_gradients(fn, [each.double() for each in args], "cpu")
    with counted() as rise:
        actual = values_and_gradients(compile_whole(fn), args, "cpu")
    assert rise["dispatches"] > 0
    for got, wanted in zip(actual, expected, strict=True):
        # Each element sums over the rows of a head, with weights that sum over its width.
        assert not mismatch(got, wanted, terms=16 * max(keys, sharers * queries))


def test_a_nan_query_spoils_the_gradient_of_the_values_that_it_does_not_see():
    def fn(q, k, v, mask):
        return (q @ k.mT).masked_fill(mask, -INF).softmax(-1) @ v

    q, k, v = qkv(learns=True)
    q.data[0, 1, 0, 0] = NAN
    check_attention(fn, q.detach(), k.detach(), v, hidden())
