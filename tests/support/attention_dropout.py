"""Checks attention with dropout against its formula, given the weights that it dropped."""

import torch
from torch.nn.functional import scaled_dot_product_attention as attention

from support.helpers import INF, mismatch

P, QUERIES, KEYS = 0.3, 21, 16


def check_dropout(prepare, device, mask, dtype):
    allowed = torch.ones(QUERIES, KEYS, dtype=torch.bool)
    if mask != "none":
        allowed = allowed.tril() if mask == "causal" else (torch.rand(QUERIES, KEYS) < 0.7)
        allowed[:, 0] = True
    bias = torch.zeros(QUERIES, KEYS, dtype=dtype).masked_fill(~allowed, -INF)
    if mask == "floats":
        bias += torch.randn(QUERIES, KEYS)
    if mask == "floats" and dtype != torch.float16:
        # This absorbs the scores, and the log of the row's sum.
        bias[3], allowed[3] = torch.finfo(dtype).min, True
    options = {
        "causal": {"is_causal": True},
        "bools": {"attn_mask": allowed.to(device)},
        "floats": {"attn_mask": bias.to(device)},
    }.get(mask, {})
    fn = prepare(lambda *qkv: attention(*qkv, dropout_p=P, enable_gqa=True, **options))

    def run(*tensors):
        torch.manual_seed(1)
        leaves = [each.to(device).clone().requires_grad_() for each in tensors]
        return fn(*leaves), leaves

    shapes = [(2, 4, QUERIES, KEYS), (2, 2, KEYS, KEYS), (2, 2, KEYS, KEYS), (2, 4, QUERIES, KEYS)]
    q, k, v, grad = (torch.randn(shape).to(dtype) for shape in shapes)
    kept = run(0 * q, k, 0 * v + torch.eye(KEYS, dtype=dtype))[0].cpu() > 0
    assert 0 < kept.sum() < 8 * allowed.sum()
    result, leaves = run(q, k, v)
    actual = result, *torch.autograd.grad(result, leaves, grad.to(device))

    leaves = q, k, v = [each.double().requires_grad_() for each in (q, k, v)]
    k, v = (each.repeat_interleave(2, 1) for each in (k, v))
    weights = (q @ k.mT / KEYS**0.5 + bias.double()).softmax(-1)
    result = (weights * kept / (1 - P)) @ v
    expected = result, *torch.autograd.grad(result, leaves, grad.double())
    for got, wanted in zip(actual, expected, strict=True):
        problem = mismatch(got.detach().cpu(), wanted.detach(), terms=2 * QUERIES * KEYS)
        assert not problem, problem
