"""What the Low IR states about a GEMM or attention: the precision, and the mask."""

import json
import math

import pytest
import torch
import torch.nn.functional as F

from support.helpers import matmul_precision
from support.without_gpu import compile_without_gpu

pytestmark = pytest.mark.no_gpu

each_precision = pytest.mark.parametrize(
    ("dtype", "precision"), [(torch.float, "exact"), (torch.half, "f16"), (torch.bfloat16, "bf16")]
)


def bodies(family, fn, *args, backward=False):
    kernels = json.loads(compile_without_gpu(fn, *args, backward=backward).low_ir)["kernels"]
    return [body for kernel in kernels for body in kernel["bodies"] if body["family"] == family]


def contractions(body):
    parts = (value["softmax"][1] if "softmax" in value else value for value in body["values"])
    return [part["contract"] for part in parts if isinstance(part, dict) and "contract" in part]


def precisions(found):
    return {each["precision"] for body in found for each in contractions(body)}


def masks(found):
    return {"+".join(body.get("mask", ())) for body in found}


def qkv(dtype=torch.float, heads=(2, 2, 2)):
    return [torch.zeros(1, count, 24, 8, dtype=dtype, requires_grad=True) for count in heads]


def causal(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


@each_precision
def test_a_padded_convolution_has_the_precision_of_its_dtype(dtype, precision):
    x, weight = torch.zeros(1, 4, 9, 9, dtype=dtype), torch.zeros(8, 4, 3, 3, dtype=dtype)
    assert precisions(bodies("gemm", lambda *a: F.conv2d(*a, padding=1), x, weight)) == {precision}


def test_a_gemm_may_round_only_to_what_both_operands_are():
    def fn(x, y):
        return x.float() @ y.float()

    x = torch.zeros(8, 8, dtype=torch.half)
    for dtype, precision in (torch.half, "f16"), (torch.bfloat16, "exact"), (torch.float, "exact"):
        assert precisions(bodies("gemm", fn, x, torch.zeros(8, 8, dtype=dtype))) == {precision}


@each_precision
def test_attention_may_round_its_weights_to_its_dtype(dtype, precision):
    for backward in False, True:
        assert precisions(bodies("attention", causal, *qkv(dtype), backward=backward)) == {
            precision
        }


@pytest.mark.parametrize("heads", [(2, 2, 2), (6, 2, 2)])
def test_a_causal_mask_is_a_bound(heads):
    assert masks(bodies("attention", causal, *qkv(heads=heads))) == {"last"}
    found = bodies("attention", causal, *qkv(heads=heads), backward=True)
    assert masks(found) == {"first", "last"}


@pytest.mark.parametrize(
    "masking",
    [
        lambda scores, mask: scores.masked_fill(mask, -math.inf),
        lambda scores, mask: scores.masked_fill(mask, -1e9),
        lambda scores, mask: scores + torch.where(mask, -math.inf, 0),
    ],
    ids=["filled", "finite", "added"],
)
def test_a_handwritten_mask_skips_no_keys_since_a_nan_among_their_values_shows(masking):
    def fn(q, k, v, mask):
        return masking(q @ k.mT, mask).softmax(-1) @ v

    assert masks(bodies("attention", fn, *qkv(), torch.zeros(24, 24) > 0)) == {""}


@pytest.mark.parametrize("dtype", [torch.float, torch.half])
@pytest.mark.parametrize(("learns", "counts"), [("qkv", [3, 4]), ("kv", [4]), ("v", [2])])
def test_the_gradients_of_keys_and_values_share_their_scores(dtype, learns, counts):
    args = qkv(dtype, heads=(6, 2, 2))
    args = [each.requires_grad_(name in learns) for name, each in zip("qkv", args, strict=True)]
    found = bodies("attention", causal, *args, backward=True)
    assert sorted(len(contractions(body)) for body in found) == counts


@pytest.mark.parametrize("setting", ["high", "medium"])
def test_a_lower_matmul_precision_covers_products_but_not_factorizations(setting):
    x = torch.zeros(1, 8, 8, 8, requires_grad=True)
    with matmul_precision(setting):
        for backward in False, True:
            found = bodies(
                "gemm", lambda x: F.conv2d(x @ x, x[0, :, :, :1, None]), x, backward=backward
            )
            assert precisions(found) == {"tf32"}
        assert precisions(bodies("gemm", torch.linalg.pinv, x)) == {"exact"}


@pytest.mark.parametrize(("length", "ends"), [(1024, "first+last"), (128, "")])
def test_a_long_mask_of_bools_gives_bounds(length, ends):
    x, mask = torch.zeros(1, 8, length, 64, requires_grad=True), torch.ones(length, length).bool()
    for backward in False, True:
        found = bodies(
            "attention", F.scaled_dot_product_attention, x, x, x, mask, backward=backward
        )
        assert masks(found) == {ends}


def test_dropout_stores_no_weights():
    def fn(x):
        return F.scaled_dot_product_attention(x, x, x, dropout_p=0.1)

    x = torch.zeros(1, 2, 100, 8, requires_grad=True)
    for backward in False, True:
        buffers = json.loads(compile_without_gpu(fn, x, backward=backward).low_ir)["buffers"]
        assert max(buffer["len"] for buffer in buffers) == x.numel()


@pytest.mark.parametrize("p", [0.0, 0.1])
def test_attention_with_a_long_mask_fits_the_baselines_bindings(p):
    def fn(q, k, v, mask):
        return F.scaled_dot_product_attention(q, k, v, mask, dropout_p=p)

    qkv = [torch.zeros(1, 2, 1024, 8, requires_grad=True) for _ in range(3)]
    for backward in False, True:
        low_ir = compile_without_gpu(
            fn, *qkv, torch.ones(1024, 1024).bool(), backward=backward
        ).low_ir
        assert max(len(kernel["operands"]) for kernel in json.loads(low_ir)["kernels"]) <= 8
