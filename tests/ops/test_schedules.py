"""Schedules that only large tensors would pick, forced on small and odd ones."""

import os

import pytest
import torch
from torch.nn.functional import conv2d, scaled_dot_product_attention

from support.helpers import compile_whole, mismatch, sample, whole
from torch_webgpu._profiling import profile


def forced(fn, args, overrides):
    """Asserts that `fn` is exact under `overrides`, and returns the schedules that ran."""
    compiled, results = compile_whole(fn, dynamic=False), []
    times = profile(
        lambda: results.append(compiled(*args)), repeats=1, warm_up=0, overrides=overrides
    )
    torch.testing.assert_close(results[0], fn(*args), rtol=0, atol=0)
    return [time.schedule for time in times]


@pytest.mark.parametrize("sizes", [(132, 136, 72), (131, 67, 45)], ids=["aligned", "odd"])
@pytest.mark.parametrize(
    ("tile", "outputs", "depth", "more", "segment"),
    [
        ((128, 128), (8, 8), 8, {}, 999),
        ((128, 64), (8, 16), 8, {}, 32),
        ((64, 64), (4, 4), 8, {"doubled": True}, 24),
        ((32, 32), (4, 4), 32, {"teams": 2}, 999),
        ((16, 32), (8, 4), 32, {"teams": 4}, 32),
    ],
)
def test_matmul_tiles(sizes, tile, outputs, depth, more, segment):
    def fn(a, b, transposed_a, transposed_b):
        return (a @ b).relu(), transposed_a.t() @ transposed_b.t()

    m, n, k = sizes
    tiles = {"tile": tile, "outputs": outputs, "depth": depth, **more}
    overrides = {"tiles": tiles, "segment": segment}
    schedules = forced(fn, [whole(m, k), whole(k, n), whole(k, m), whole(n, k)], overrides)
    assert sum(f"{tile[0]}x{tile[1]}x{depth}" in schedule for schedule in schedules) == 2


@pytest.mark.parametrize(
    ("rows", "columns", "inner", "segment"), [(2, 1024, 512, 9999), (7, 301, 499, 128)]
)
def test_few_rows(rows, columns, inner, segment):
    def fn(x, weight, other, bias):
        return (x @ weight.t() + bias).relu(), x.flip(0) @ other

    args = [whole(rows, inner), whole(columns, inner), whole(inner, columns), whole(rows, 1)]
    schedules = forced(fn, args, {"segment": segment})
    assert any(schedule.startswith("few-row") for schedule in schedules)


@pytest.mark.parametrize(
    ("shape", "side", "stride"),
    [((2, 5, 13, 11), 3, 1), ((1, 3, 9, 14), 7, 2), ((1, 2, 1, 2), 3, 1)],
)
def test_depthwise_convolution(shape, side, stride):
    def fn(x, weight, bias):
        return conv2d(x, weight, bias, stride, padding=side // 2, groups=len(weight)).relu()

    channels = shape[1]
    args = [whole(*shape), whole(channels, 1, side, side), whole(channels)]
    assert forced(fn, args, None) == [f"depthwise: {side * side} taps a thread"]


@pytest.mark.parametrize("length", [200, 333])
@pytest.mark.parametrize(
    ("team", "rows", "across", "segment"),
    [(1, 64, True, 999), (8, 32, True, 64), (32, 8, False, 128), (256, 1, False, 999)],
)
def test_row_layouts(length, team, rows, across, segment):
    def fn(x):
        return x - x.amax(1, keepdim=True), x.argmin(1), x.long().sum(1), x.cumsum(1)

    layout = {"team": team, "rows": rows, "across": across, "steps": 2, "resident": True}
    schedules = forced(fn, [whole(37, length, bound=99)], {"rows": layout, "segment": segment})
    assert any(f"{rows} rows x {team} threads" in schedule for schedule in schedules)


@pytest.mark.parametrize("length", [3000, 3001])
def test_map_steps(length):
    args = [whole(length), whole(length, dtype=torch.float16)]
    schedules = forced(lambda x, y: (x + y, y > 0), args, {"map": {"threads": 64, "steps": 4}})
    assert all("64 threads x 4 steps" in schedule for schedule in schedules)


def slow_at_baseline(test):
    """There workgroup memory holds floats, and a software driver compiles these for minutes."""
    return pytest.mark.slow(test) if os.environ.get("TORCH_WEBGPU_LIMITS") == "baseline" else test


def every_pair(sizes, schedules):
    """Only the diagonal runs by default, which meets each size and each schedule once."""
    return [
        pytest.param(size, *schedule, marks=() if row == column else pytest.mark.slow)
        for row, size in enumerate(sizes)
        for column, schedule in enumerate(schedules)
    ]


@slow_at_baseline
@pytest.mark.parametrize(
    ("sizes", "tile", "outputs", "depth", "segment"),
    every_pair(
        [(64, 128, 64), (2, 3, 1), (37, 150, 21)],
        [((64, 64), (8, 4), 16, 999), ((16, 32), (4, 4), 32, 64), ((32, 128), (4, 8), 8, 24)],
    ),
    ids=str,
)
def test_attention_tiles(sizes, tile, outputs, depth, segment):
    def run(attend, dtype):
        leaves = [each.to(dtype).requires_grad_() for each in inputs]
        result = attend(*leaves, is_causal=True, enable_gqa=True)
        return result, *torch.autograd.grad(result, leaves, gradient.to(dtype))

    queries, keys, width = sizes
    gradient = sample(1, 2, queries, width)
    inputs = [sample(1, 2, queries, width), sample(1, 1, keys, width), sample(1, 1, keys, width)]
    tiles = {"tile": tile, "outputs": outputs, "depth": depth}
    compiled, results = compile_whole(scaled_dot_product_attention), []
    times = profile(
        lambda: results.extend(run(compiled, torch.float32)),
        repeats=1,
        warm_up=0,
        overrides={"attention": tiles, "segment": segment},
    )
    for got, want in zip(results, run(scaled_dot_product_attention, torch.float64), strict=True):
        problem = mismatch(got.detach(), want.detach(), terms=keys + width + 2 * queries)
        assert not problem, problem
    assert sum(f"attention: {tile[0]}x{tile[1]}x{depth}" in t.schedule for t in times) >= 3


@pytest.mark.parametrize(
    ("queries", "keys", "width", "segment"), [(1, 300, 64, 999), (3, 77, 71, 32), (2, 65, 1, 999)]
)
def test_attention_by_rows(queries, keys, width, segment):
    def fn(query, key, value, mask):
        return scaled_dot_product_attention(query, key, value, mask, enable_gqa=True)

    args = [sample(2, 2, queries, width), sample(2, 1, keys, width), sample(2, 1, keys, width)]
    mask = torch.rand(2, 2, queries, keys) < 0.7
    mask[0, 0], mask[1, 1, :, :-1] = False, False
    compiled, results = compile_whole(fn, dynamic=False), []
    times = profile(
        lambda: results.append(compiled(*args, mask)),
        repeats=1,
        warm_up=0,
        overrides={"segment": segment},
    )
    problem = mismatch(results[0], fn(*(each.double() for each in args), mask), terms=keys + width)
    assert not problem, problem
    assert times[0].schedule.startswith("attention by rows")
