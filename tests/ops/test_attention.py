"""scaled_dot_product_attention."""

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as attention

from support.helpers import FLOATS, INF, check, each_dtype, sample


def qkv(queries, keys, width, heads=3, kv_heads=3, dtype=torch.float32):
    q = sample(2, heads, queries, width, dtype=dtype)
    return q, *(sample(2, kv_heads, keys, width, dtype=dtype) for _ in range(2))


def check_attention(fn, q, k, *rest):
    check(fn, q, k, *rest, in_float64=True, terms=q.shape[-1] + k.shape[-2])


def plain_and_causal(q, k, v):
    return {"plain": attention(q, k, v), "causal": attention(q, k, v, is_causal=True)}


@pytest.mark.parametrize(
    ("queries", "keys", "width"),
    [
        (1, 1, 1),
        (5, 5, 3),
        (7, 19, 8),
        (19, 7, 20),
        (64, 64, 32),
        (67, 131, 64),
        (33, 33, 80),
        (17, 40, 128),
        (9, 9, 256),
        (1, 1025, 64),
        (1, 70_001, 4),
    ],
)
def test_sizes(queries, keys, width):
    check_attention(plain_and_causal, *qkv(queries, keys, width))


@pytest.mark.parametrize(("queries", "keys", "width"), [(1, 77, 64), (35, 35, 7)])
def test_float16(queries, keys, width):
    check_attention(plain_and_causal, *qkv(queries, keys, width, dtype=torch.float16))


@each_dtype(FLOATS)
def test_masks(dtype):
    def fn(q, k, v, allowed, bias):
        return {
            "bool": attention(q, k, v, allowed),
            "bool, shared": attention(q, k, v, allowed[0, 0]),
            "padding": attention(q, k, v, allowed[:, :1, :1]),
            "additive": attention(q, k, v, bias),
            "additive, strided": attention(q, k, v, bias[:1, :, 2:3].expand(2, 3, 9, 13)),
        }

    allowed = torch.rand(2, 3, 9, 13) < 0.7
    check_attention(fn, *qkv(9, 13, 8, dtype=dtype), allowed, sample(2, 3, 9, 13, dtype=dtype))


@each_dtype(FLOATS)
def test_fully_masked_rows_and_blocks(dtype):
    def fn(q, k, v, allowed, bias):
        return {"bool": attention(q, k, v, allowed), "additive": attention(q, k, v, bias)}

    allowed = torch.ones(5, 150, dtype=torch.bool)
    allowed[0] = allowed[1, :140] = allowed[2, 3:] = False
    bias = torch.zeros(5, 150, dtype=dtype).masked_fill(~allowed, -INF)
    check_attention(fn, *qkv(5, 150, 8, dtype=dtype), allowed, bias)


def test_a_mask_of_the_lowest_float():
    bias = torch.full((6, 70), torch.finfo(torch.float32).min).triu(1)
    bias[0] = bias[0, -1]
    check(attention, *qkv(6, 70, 8), bias, terms=78)


@pytest.mark.parametrize(("queries", "kv_heads"), [(1, 2), (11, 2), (11, 1)])
def test_grouped_queries(queries, kv_heads):
    def fn(q, k, v):
        def repeat(x):
            return x[:, :, None].expand(-1, -1, 6 // kv_heads, -1, -1).flatten(1, 2)

        return {
            "enable_gqa": attention(q, k, v, enable_gqa=True),
            "causal": attention(q, k, v, is_causal=True, enable_gqa=True),
            "repeated by hand": attention(q, repeat(k), repeat(v)),
        }

    check_attention(fn, *qkv(queries, 11, 16, heads=6, kv_heads=kv_heads))


def test_scale_ranks_and_value_width():
    def fn(q, k, v):
        return {
            "scale": attention(q, k, v, scale=0.1),
            "negative scale": attention(q, k, v, scale=-0.3),
            "three dimensions": attention(q[0], k[0], v[0]),
            "two dimensions": attention(q[0, 0], k[0, 0], v[0, 0]),
            "narrower values": attention(q, k, v[..., :5]),
            "broadcast batch": attention(q, k[:1], v[:1]),
        }

    check_attention(fn, *qkv(7, 9, 8))


def test_large_scores_do_not_overflow():
    q, k, v = qkv(5, 70, 4)
    # Whole scores are exact, so their size does not amplify any rounding.
    check_attention(plain_and_causal, (20 * q).round() * 2, (20 * k).round(), v)


def test_heads_split_from_one_projection():
    def fn(x):
        q, k, v = x.view(2, 13, 3, 4, 8).permute(2, 0, 3, 1, 4)
        return attention(q, k, v, is_causal=True).transpose(1, 2).reshape(2, 13, 32) + 1

    check(fn, sample(2, 13, 96), in_float64=True, terms=21)


@pytest.mark.parametrize("masks", ["none", "causal", "padding", "both"])
def test_modules_that_take_pytorchs_fused_path(masks):
    class Blocks(torch.nn.Module):
        def __init__(self):
            super().__init__()
            layer = torch.nn.TransformerEncoderLayer
            self.post_norm = layer(16, 2, 24, batch_first=True)
            self.pre_norm = layer(16, 2, 24, activation="gelu", batch_first=True, norm_first=True)
            self.attention = torch.nn.MultiheadAttention(16, 2, batch_first=True)

        def forward(self, x, mask, padding):
            out, weights = self.attention(x, x, x, padding, attn_mask=mask)
            alone, _ = self.attention(x, x, x, padding, need_weights=False, attn_mask=mask)
            # Older PyTorch traces the module's other path, whose result lies transposed.
            attended = out.contiguous(), alone.contiguous(), weights
            return self.post_norm(x, mask, padding), self.pre_norm(x, mask, padding), *attended

    causal = torch.ones(5, 5).triu(1) > 0 if masks in ("causal", "both") else None
    padding = torch.arange(5) >= torch.tensor([[5], [3], [1]])
    padding = padding if masks in ("padding", "both") else None
    check(Blocks().eval(), sample(3, 5, 16), causal, padding, terms=24 * 16)
