"""Every schedule of flash attention, forward and backward, forced on small and odd sizes."""

import functools

import pytest
import torch
import torch.nn.functional as F

from support.helpers import INF, NAN, compile_whole, each_dtype, mismatch, sample
from support.schedules import candidates, check_each, run_with, some
from torch_webgpu import _native
from torch_webgpu._compiler.ops.attention_dropout import DROPOUT_ATTENTION, stored_dropout_attention

FLOATS = [torch.float32, torch.float16, torch.bfloat16]


def attention(query, key, value, mask=None):
    return F.scaled_dot_product_attention(query, key, value, mask, enable_gqa=True)


def causal(query, key, value):
    return F.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)


def padded(query, key, value):
    """Its mask varies with the key alone."""
    keys = torch.arange(key.shape[2])
    mask = torch.where(keys % 3 == 1, -INF, keys % 4)
    return attention(query, key, value, mask[None].to(key.dtype))


def blocked(query, key, value):
    """Its mask is the same for 32 keys on end, which is a whole step of some schedules."""
    blocks = query[..., :5, None].detach().expand(-1, -1, -1, -1, 32)
    return attention(query, key, value, blocks.flatten(-2)[..., : key.shape[2]])


def dropping(query, key, value):
    seeds = (torch.arange(query[..., 0].numel()) * 48271).int().view(query.shape[:3])
    args = query, key, value, seeds, None, 0.125, False, None
    if torch.compiler.is_compiling():
        return DROPOUT_ATTENTION(*args)[0]
    return stored_dropout_attention(*args)


def heads(queries, keys, width, dtype, make=sample, batch=2):
    shapes = [(2, queries), (1, keys), (1, keys)]
    return [make(batch, *shape, width, dtype=dtype) for shape in shapes]


@functools.cache
def schedules_for(queries, width, dtype, backward=False):
    make = functools.partial(torch.empty, requires_grad=backward)
    calls = [heads(queries, 4096, width, dtype, make, batch) for batch in (4, 64)]
    if not backward and queries > 8:
        # Few keys, and too few queries to fill the GPU.
        calls += [heads(rows, 256, width, dtype, make, 1) for rows in (256, 1024)]
    found = candidates(causal, *calls, backward=backward)
    return [each for each in found if next(iter(each)).startswith("flash")]


def against_float64(fn, args):
    """Rounding the weights to 16 bits is one more rounding, of the size of the largest value."""
    wanted = fn(*(each.double() if each.is_floating_point() else each for each in args))
    largest, dtype = float(args[2].nan_to_num(0, 0, 0).abs().max()), args[2].dtype
    if dtype == torch.float32:
        tolerance = {"terms": args[1].shape[-2] + args[1].shape[-1]}
    else:
        tolerance = {"ulps": 1, "absolute": torch.finfo(dtype).eps / 2 * largest}

    def check(got):
        problem = mismatch(got, wanted, **tolerance)
        assert not problem, problem

    return check


@pytest.mark.sweep(2)
@each_dtype(FLOATS)
@pytest.mark.parametrize(
    ("queries", "keys", "width", "split_k", "fn"),
    [
        (128, 128, 64, 1, causal),
        (37, 150, 21, 1, attention),
        (70, 100, 72, 3, causal),
        (20, 67, 128, 2, attention),
        (19, 45, 168, 1, causal),
        (21, 131, 32, 1, padded),
        (23, 150, 16, 2, blocked),
        (35, 141, 24, 2, dropping),
        (2, 3, 1, 1, dropping),
        (2, 3, 1, 1, causal),
    ],
)
def test_forward(queries, keys, width, split_k, fn, dtype, request):
    args, schedules = heads(queries, keys, width, dtype), schedules_for(512, width, dtype)
    compiled = compile_whole(fn, dynamic=False)
    check_each(some(schedules, request), compiled, args, against_float64(fn, args), split_k)


@pytest.mark.sweep(1)
@each_dtype(FLOATS)
@pytest.mark.parametrize(
    ("queries", "keys", "width", "split_k", "fn"),
    [
        (64, 128, 64, 1, causal),
        (37, 150, 21, 3, causal),
        (45, 71, 32, 2, padded),
        (3, 5, 32, 1, causal),
        (19, 131, 16, 1, blocked),
        (33, 70, 32, 1, dropping),
        (2, 3, 1, 1, causal),
    ],
)
def test_backward(queries, keys, width, split_k, fn, dtype, request):
    def gradients(attend, dtype):
        leaves = [each.detach().to(dtype).requires_grad_() for each in inputs]
        return torch.autograd.grad(attend(*leaves), leaves, gradient.to(dtype))

    def check(found):
        for got, want in zip(found, wanted, strict=True):
            problem = mismatch(got, want, terms=keys + width + 2 * queries)
            assert not problem, problem

    inputs, gradient = heads(queries, keys, width, dtype), sample(2, 2, queries, width, dtype=dtype)
    wanted, schedules = gradients(fn, torch.float64), schedules_for(512, width, dtype, True)
    args = [compile_whole(fn, dynamic=False), dtype]
    check_each(some(schedules, request), gradients, args, check, split_k)


@pytest.mark.slow
@each_dtype(FLOATS[1:])
def test_an_infinite_gradient_of_the_last_query_stays_infinite(dtype):
    """A step's rows past the end must be zero in a tile that serves two products."""
    query, key, value = heads(19, 21, 32, dtype)
    gradient = sample(2, 2, 19, 32, dtype=dtype)
    gradient[:, -1, -1, 5] = INF
    result = compile_whole(attention, dynamic=False)(query / 8, key, value.requires_grad_())
    (found,) = torch.autograd.grad(result, value, gradient)
    assert (found[..., 5] == INF).all() and found[..., :5].isfinite().all()


@pytest.mark.sweep(2)
@each_dtype(FLOATS)
@pytest.mark.parametrize(
    ("queries", "keys", "width", "split_k"), [(1, 300, 64, 1), (3, 77, 71, 3), (2, 65, 1, 1)]
)
def test_decoding(queries, keys, width, split_k, dtype, request):
    mask = torch.rand(2, 2, queries, keys) < 0.7
    mask[0, 0], mask[1, 1, :, :-1] = False, False
    args, compiled = (
        [*heads(queries, keys, width, dtype), mask],
        compile_whole(attention, dynamic=False),
    )
    schedules = [
        each for each in schedules_for(queries, 128, torch.float32) if "flash_decoding" in each
    ]
    ran = check_each(
        some(schedules, request), compiled, args, against_float64(attention, args), split_k
    )
    assert any(name.startswith("flash decoding") for name in ran)


@pytest.mark.slow
@each_dtype(FLOATS)
def test_decoding_with_dropout(dtype, request):
    args, compiled = heads(3, 77, 21, dtype), compile_whole(dropping, dynamic=False)
    schedules = [each for each in schedules_for(3, 128, torch.float32) if "flash_decoding" in each]
    check_each(some(schedules, request), compiled, args, against_float64(dropping, args), 2)


def check_streaming(fn, args, sizes, split_k=None):
    if not _native.limits()[2]:
        pytest.skip("it needs subgroups")
    schedule = {
        "streaming_attention": dict(zip(["threads", "queries", "keys"], sizes, strict=True))
    }
    compiled = compile_whole(fn, dynamic=False)
    result, ran = run_with(compiled, *args, schedule=schedule, split_k=split_k)
    against_float64(fn, args)(result)
    assert ran[0].startswith("streaming attention")


@pytest.mark.sweep(1)
@each_dtype(FLOATS)
@pytest.mark.parametrize(
    ("queries", "keys", "width", "sizes", "split_k"),
    [
        (1, 300, 64, (256, 1, 8), 1),
        (3, 77, 24, (128, 4, 4), 3),
        (2, 65, 8, (128, 2, 1), 1),
        (1, 200, 96, (128, 2, 2), 2),
    ],
)
@pytest.mark.parametrize("fn", [attention, causal, dropping])
def test_streaming(fn, queries, keys, width, sizes, split_k, dtype):
    mask = torch.rand(2, 2, queries, keys) < 0.7
    mask[0, 0], mask[1, 1, :, :-1] = False, False
    args = heads(queries, keys, width, dtype) + [mask] * (fn is attention)
    check_streaming(fn, args, sizes, split_k)


@pytest.mark.slow
@each_dtype(FLOATS)
def test_streaming_with_special_values(dtype):
    args, mask = heads(6, 80, 16, dtype), sample(1, 1, 6, 80, dtype=dtype)
    mask[..., 0, :] = mask[..., 1, :70] = -INF
    mask[..., 3, :50] = torch.finfo(dtype).min
    mask[..., 4, 60], mask[..., 5, 60] = NAN, INF
    check_streaming(attention, [*args, mask], (128, 4, 4))
    args[2][0, 0, -1, 3] = INF
    check_streaming(attention, args, (128, 4, 4))


def check_usual(fn, args, dynamic=False):
    result, ran = run_with(compile_whole(fn, dynamic=dynamic), *args)
    against_float64(fn, args)(result)
    assert any(name.startswith("flash attention") for name in ran)


@pytest.mark.sweep(1)
@each_dtype(FLOATS[1:])
def test_logits_that_keep_growing_or_falling(dtype):
    queries, keys, values = heads(40, 200, 16, torch.float32)
    queries = torch.linspace(-2, 2, 40)[:, None] + queries / 8
    keys = torch.linspace(-6, 6, 200)[:, None] + keys / 8
    check_usual(attention, [each.to(dtype) for each in (queries, keys, values)])


@pytest.mark.sweep(1)
@each_dtype(FLOATS[1:])
def test_masked_rows_and_special_values(dtype):
    mask = sample(1, 1, 19, 80, dtype=dtype)
    mask[..., 0, :] = mask[..., 1, :70] = mask[..., 2, 5:] = -INF
    mask[..., 3, :50] = torch.finfo(dtype).min
    mask[..., 4, 60], mask[..., 5, 60] = NAN, INF
    check_usual(attention, [*heads(19, 80, 16, dtype), mask])


def test_dynamic_lengths_and_transposed_values():
    args = [
        sample(*shape, dtype=torch.float16)
        for shape in [(2, 3, 19, 16), (2, 3, 45, 16), (2, 45, 3, 16)]
    ]
    args[2] = args[2].transpose(1, 2)
    for each in args:
        torch._dynamo.mark_dynamic(each, 2)
    check_usual(causal, args, dynamic=None)
