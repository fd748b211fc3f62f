"""Attention that is written by hand becomes the fused op, wherever the answer stays eager's."""

import math

import pytest
import torch
import transformers
from torch.autograd import forward_ad
from torch.nn import functional

from support.attention_patterns import (
    BACKWARD,
    FORWARD,
    KEYS,
    QUERIES,
    WIDTH,
    check_attention,
    hidden,
    lowered_ops,
    qkv,
)
from support.helpers import INF, NAN, compile_whole, each_dtype, mismatch

LOWEST = torch.finfo(torch.float32).min
each_mode = pytest.mark.parametrize("learns", [False, True], ids=["inference", "training"])


def attention(logits=lambda scores: scores, weights=lambda weights: weights):
    return lambda q, k, v, *more: weights(logits(q @ k.mT, *more).softmax(-1)) @ v


def each(**cases):
    return pytest.mark.parametrize("case", cases.values(), ids=cases)


def in_place(q, k, v, mask):
    scores = torch.matmul(q, k.transpose(-2, -1))
    scores *= 0.5
    scores.masked_fill_(mask, -INF)
    weights = torch.softmax(scores / 2, dim=3)
    return functional.dropout(weights, 0.5, training=False).matmul(v)


@each(
    plain=attention(),
    scaled=attention(lambda s: 0.25 * s / math.sqrt(WIDTH)),
    idle_dropout=attention(weights=lambda w: functional.dropout(w, 0.0, training=True)),
    shared_keys=lambda q, k, v: (q @ k[:, :1].mT).softmax(-1) @ v[:, :1],
    three_dimensions=lambda q, k, v: torch.bmm(torch.bmm(q[0], k[0].mT).softmax(2), v[0]),
    result_changes=lambda q, k, v: attention()(q, k, v).add_(1),
    strided=lambda q, k, v: attention()(*(x.mT.contiguous().mT for x in (q, k, v))),
)
def test_unmasked(case):
    check_attention(case, *qkv(learns=True))


def test_one_result_is_the_query_of_the_next():
    check_attention(lambda q, k, v: attention()(attention()(q, k, v), k, v), *qkv(), fused=2)


def test_a_temperature_that_learns():
    temperature = (torch.rand(3, 1, 1) + 1).requires_grad_()
    check_attention(attention(torch.div), *qkv(learns=True), temperature)


@each(
    infinite=attention(lambda s, mask: s.masked_fill(mask, -INF)),
    finite=attention(lambda s, mask: s.masked_fill(mask, -1e9)),
    where=attention(lambda s, mask: torch.where(~mask, s, torch.full([], LOWEST))),
    method=attention(lambda s, mask: s.where(~mask, -INF)),
    in_place=in_place,
    added_infinity=attention(lambda s, mask: s + torch.where(mask, -INF, 0.0)),
    added_lowest=attention(lambda s, mask: torch.where(mask, LOWEST, 0.0) + s),
    whole_rows=attention(lambda s, mask: s + torch.where(mask[..., :1], LOWEST, 0.0)),
)
@each_mode
def test_masks_with_a_row_that_is_hidden_throughout(case, learns):
    check_attention(case, *qkv(learns=learns), hidden())


@pytest.mark.parametrize("number", [-INF, LOWEST, -1e9])
def test_a_mask_of_unknown_numbers_is_fused_only_without_gradients(number):
    mask = torch.randn(2, 1, QUERIES, KEYS).masked_fill(hidden(), number)
    check_attention(attention(torch.add), *qkv(), mask)
    check_attention(attention(torch.add), *qkv(learns=True), mask, fused=0)


def test_a_bias_a_mask_and_a_fill():
    fn = attention(lambda s, bias, mask: (s + bias).masked_fill(mask, -INF) + bias[0])
    check_attention(fn, *qkv(), torch.randn(3, QUERIES, KEYS), hidden())


def test_a_mask_that_learns_keeps_its_gradient():
    bias = torch.randn(QUERIES, KEYS, requires_grad=True)
    check_attention(attention(torch.add), *qkv(), bias, fused=0)
    with torch.no_grad():
        check_attention(attention(torch.add), *qkv(), bias)


@pytest.mark.parametrize("garbage", [NAN, 3e38])
def test_a_fill_hides_whatever_an_unseen_key_holds(garbage):
    q, k, v = qkv()
    k[:, :, -1] = garbage
    check_attention(attention(lambda s, mask: s.masked_fill(mask, -INF)), q, k, v, hidden())


@each(
    unmasked=attention(lambda s, mask: s),
    filled=attention(lambda s, mask: s.masked_fill(mask, -INF)),
    finite=attention(lambda s, mask: s.masked_fill(mask, -1e9)),
    added=attention(lambda s, mask: s + torch.where(mask, -INF, 0.0)),
    mixed=attention(
        lambda s, m: (s + torch.where(m.flip(-1)[:1, :, 4:], -INF, 0)).masked_fill(m, -INF)
    ),
)
def test_a_query_or_key_that_is_not_finite_spoils_the_rows_that_it_does_in_eager(case):
    q, k, v = qkv(2, 6)
    k[..., 0] = k[..., 0].abs()
    for head, garbage in enumerate((NAN, INF, -INF)):
        k[:, head, 3, 1] = q[:, 3 + head, 1, 0] = garbage
    check_attention(case, q, k, v, hidden())


@each_dtype([torch.float16, torch.bfloat16])
@pytest.mark.parametrize("number", [-INF, "lowest"])
def test_half_precision_absorbs_scores_as_eager_does(dtype, number):
    number = torch.finfo(dtype).min if number == "lowest" else number
    mask = torch.zeros(2, 1, QUERIES, KEYS, dtype=dtype).masked_fill(hidden(), number)

    def fn(q, k, v, mask):
        logits = q @ k.mT * 0.5 + mask
        return functional.softmax(logits, dim=-1, dtype=torch.float32).to(q.dtype) @ v

    check_attention(fn, *qkv(dtype=dtype), mask)


def test_scores_in_float32_and_values_in_half():
    def fn(q, k, v):
        return (q.float() @ k.float().mT).softmax(-1).type_as(v) @ v

    check_attention(fn, *qkv(dtype=torch.float16, learns=True))


def test_autocast():
    def fn(q, k, v, mask):
        with torch.autocast("cpu", torch.bfloat16):
            return attention(torch.add)(q, k, v, mask)

    check_attention(fn, *qkv(), torch.where(hidden(), LOWEST, 0.0))


@each_mode
def test_dynamic_sizes(learns):
    def fn(q, k, v, mask):
        scores = (q @ k.transpose(-2, -1)) * (1.0 / math.sqrt(k.size(-1)))
        return scores.masked_fill(mask[:, :, : q.size(2)] == 1, -INF).softmax(-1) @ v

    check_attention(fn, *qkv(learns=learns), hidden(), dynamic=True)


def weights_are_used(q, k, v, mask):
    weights = (q @ k.mT).softmax(-1)
    return weights @ v + weights[..., :1]


def queries_change(q, k, v, mask):
    scores = q @ k.mT
    q.add_(1)
    return scores.softmax(-1) @ v


def mask_changes(q, k, v, mask):
    scores = (q @ k.mT).masked_fill(mask, -INF)
    mask.logical_not_()
    return scores.softmax(-1) @ v


def fill_changes(q, k, v, mask):
    fill = torch.full([], -INF)
    fill.view(1).zero_()
    return torch.where(mask, fill, q @ k.mT).softmax(-1) @ v


def scores_change_through_a_view(q, k, v, mask):
    scores = q @ k.mT
    scores[..., 0] = 1
    return scores.softmax(-1) @ v


def scores_are_added_to_a_kept_tensor(q, k, v, mask):
    total = torch.zeros(2, 3, QUERIES, KEYS)
    total += q @ k.mT
    return total.softmax(-1) @ v + total[..., :1]


@each(
    weights_are_used=weights_are_used,
    queries_change=queries_change,
    mask_changes=mask_changes,
    fill_changes=fill_changes,
    scores_change_through_a_view=scores_change_through_a_view,
    scores_are_added_to_a_kept_tensor=scores_are_added_to_a_kept_tensor,
    other_dimension=lambda q, k, v, mask: (q @ k.mT).softmax(-2) @ v,
    narrower_values=lambda q, k, v, mask: (q @ k.mT).softmax(-1) @ v[..., :2],
    weights_on_the_right=lambda q, k, v, mask: q.mT @ (q @ k.mT).softmax(-1),
    mask_adds_a_batch=lambda q, k, v, mask: (q[:1] @ k[:1].mT + mask * 1.0).softmax(-1) @ v,
    small_fill=attention(lambda s, mask: s.masked_fill(mask, -2.0)),
    scaled_fill=attention(lambda s, mask: s.masked_fill(mask, -1e9) * 1e-9),
    two_finite_fills=attention(lambda s, m: s.masked_fill(m, -1e9).masked_fill(~m, LOWEST)),
    scaled_mask=attention(lambda s, mask: (s + mask * 1.0) * 2),
    scale_for_each_key=attention(lambda s, mask: s * mask),
    reciprocal=attention(lambda s, mask: torch.div(torch.ones(()), s * s + 1)),
    weighted_mask=attention(lambda s, mask: torch.add(s, mask * 1.0, alpha=2)),
    rounded_weights=attention(lambda s, mask: s * 1e-9, lambda w: w.half().float()),
    all_dropped=attention(lambda s, mask: s, lambda w: functional.dropout(w, 1.0)),
)
def test_what_only_looks_like_attention_is_left_alone(case):
    check_attention(case, *qkv(), hidden(), fused=0)


def test_layers_do_not_share_a_mask_that_changes_between_them():
    def fn(q, k, v, mask):
        layer = attention(lambda s, mask: s.masked_fill(mask, -1e9))
        first = layer(q, k, v, mask)
        mask.logical_not_()
        return first + layer(q, k, v, mask)

    check_attention(fn, *qkv(), hidden(), fused=2)


def test_one_attention_inside_another_with_the_same_mask():
    def fn(q, k, v, mask):
        outer = (q @ k.mT).masked_fill(mask, -1e9)
        inner = (q @ v.mT).masked_fill(mask, -1e9).softmax(-1) @ k
        return outer.softmax(-1) @ v + inner

    check_attention(fn, *qkv(), hidden(), fused=2)


def test_forward_mode_derivatives_are_left_alone():
    def fn(q, k, v):
        with forward_ad.dual_level():
            result = attention()(forward_ad.make_dual(q, q * 2), k, v)
            return forward_ad.unpack_dual(result).tangent

    check_attention(fn, *qkv(), fused=0)


SIZES = {"vocab_size": 32, "hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
MODELS = {
    "bert": ("Bert", {"intermediate_size": 16}),
    "gpt2": ("GPT2", {"bos_token_id": 0, "eos_token_id": 0}),
    "llama": ("Llama", {"intermediate_size": 16, "num_key_value_heads": 1}),
    "t5": ("T5", {"d_ff": 16, "d_kv": 8}),
}


@pytest.mark.parametrize(
    ("name", "learns"), [*((name, False) for name in MODELS), ("gpt2", True), ("llama", True)]
)
def test_hugging_face_models(name, learns):
    family, sizes = MODELS[name]
    config = getattr(transformers, f"{family}Config")(**SIZES, **sizes, attn_implementation="eager")
    kind = (
        transformers.T5EncoderModel if family == "T5" else getattr(transformers, f"{family}Model")
    )
    model = kind(config).eval().requires_grad_(False)
    # Padding on the left hides all keys from the first queries of a causal model.
    padding = torch.tensor([[1, 1, 1, 1, 1], [0, 0, 1, 1, 1]])
    embeddings, seed = torch.randn(2, 5, 16, requires_grad=learns), torch.randn(2, 5, 16)

    def run(forward):
        states = forward(inputs_embeds=embeddings, attention_mask=padding).last_hidden_state
        return [states, *(torch.autograd.grad(states, embeddings, seed) if learns else ())]

    with lowered_ops() as targets:
        actual = run(compile_whole(model))
    assert (targets.count(FORWARD), targets.count(BACKWARD)) == (1, learns)
    for got, wanted in zip(actual, run(model), strict=True):
        problem = mismatch(got, wanted, terms=16 * 16)
        assert not problem, problem


def test_a_nan_among_the_values_of_a_block_of_hidden_keys_shows():
    fn = attention(lambda scores, mask: scores.masked_fill(mask, -INF))
    q, k, v = (torch.randn(1, 1, length, 8) for length in (20, 192, 192))
    v[..., 150, 3] = NAN
    args = q, k, v, (torch.arange(192) >= 64).expand(20, -1)
    assert not mismatch(compile_whole(fn)(*args), fn(*args), terms=200)
