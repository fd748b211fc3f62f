"""Sizes that creep share plans, and take only the memory that each needs."""

import math

import torch
from torch.nn.functional import scaled_dot_product_attention

from support.helpers import check_call, compile_whole, counted, whole
from torch_webgpu import _native


def most_plans(longest):
    """Eight exact ones, and for two ranges an octave: the round size, and three alignments."""
    return 8 + 2 * 4 * math.ceil(math.log2(longest / 8))


def test_a_growing_cache_is_planned_once_a_range():
    def decode(query, new, cache):
        cache = torch.cat([cache, new], dim=2)
        return scaled_dot_product_attention(query, cache, cache), cache

    compiled, (query, new) = compile_whole(decode), torch.randn(2, 1, 2, 1, 16)
    history = torch.randn(1, 2, 300, 16)

    def generate():
        with counted() as rise:
            for length in range(2, 300):
                cache = history[:, :, :length].clone()
                torch._dynamo.mark_dynamic(cache, 2)
                check_call(compiled, decode, query, new, cache, terms=length, ulps=8)
        return rise["plans_made"]

    assert 0 < generate() <= most_plans(300)
    assert generate() == 0


def test_sizes_that_alternate_make_nothing_new():
    def fn(x):
        return x.relu().sum(0)

    compiled = compile_whole(fn, dynamic=True)
    inputs = [whole(rows, 7) for rows in (100, 101, 102, 104, 500)]
    for x in inputs:
        check_call(compiled, fn, x, ulps=0)
    buffers = _native.buffers_created()
    for x in inputs:
        assert check_call(compiled, fn, x, ulps=0)["plans_made"] == 0
    assert _native.buffers_created() == buffers


def test_memory_follows_the_size_and_not_its_range():
    def fn(x):
        return (x - x.amax(0)).cumsum(1).sum(0)

    def peak(compiled, rows):
        held, _ = _native.memory_in_use(True)
        rise = check_call(compiled, fn, whole(rows, 64), ulps=0)
        return _native.memory_in_use(False)[1] - held, rise["plans_made"]

    exact, _ = peak(compile_whole(fn, dynamic=True), 1027)
    torch.compiler.reset()
    compiled = compile_whole(fn, dynamic=True)
    assert [peak(compiled, rows)[1] for rows in (1025, 1026)] == [1, 1]
    assert peak(compiled, 1027) == (exact, 0)
    assert peak(compiled, 1535)[0] > 1.3 * exact
