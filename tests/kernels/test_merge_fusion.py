"""A split product whose merge runs inside the next kernel. Whole numbers make sums exact."""

import pytest
import torch
import torch.nn.functional as F

from support.helpers import compile_whole, each_dtype, mismatch, sample, whole
from support.schedules import candidates, run_with

FLOATS = [torch.float32, torch.float16, torch.bfloat16]


@pytest.fixture(scope="module")
def tiles():
    return candidates(torch.mm, [torch.empty(256, 256)] * 2)[0]


def centered(y):
    return y - y.amax(-1, keepdim=True)


def operands(m, n, k, dtype=torch.float32):
    return [whole(*shape, dtype=dtype) for shape in [(m, k), (n, k), (n,), (m, n)]]


def dispatches(fn, args, tiles, parts):
    """How many the call takes, once its results have proved to be eager's."""
    result, ran = run_with(compile_whole(fn, dynamic=False), *args, schedule=tiles, split_k=parts)
    torch.testing.assert_close(result, fn(*args), rtol=0, atol=0)
    return len(ran)


@pytest.mark.sweep(4)
@each_dtype(FLOATS)
@pytest.mark.parametrize(
    ("sizes", "parts"),
    [((16, 64, 256), 4), ((33, 77, 145), 3), ((5, 6, 4), 2), ((7, 1030, 1024), 16)],
    ids=str,
)
@pytest.mark.parametrize("keeps_the_sum", [False, True])
def test_the_next_reduction_merges(keeps_the_sum, sizes, parts, dtype, tiles):
    def fn(x, weight, bias, residual):
        y = F.linear(x, weight, bias) + residual
        return [centered(y), y] if keeps_the_sum else [centered(y)]

    assert dispatches(fn, operands(*sizes, dtype), tiles, parts) == 2


def test_a_later_kernel_still_finds_the_sum(tiles):
    def fn(x, weight, bias, residual):
        y = F.linear(x, weight, bias) + residual
        return F.linear(centered(y).clamp(min=-3), weight.T) + y[:, :1]

    assert dispatches(fn, operands(9, 40, 128), tiles, 2) == 4


@pytest.mark.parametrize(
    "after",
    [
        lambda y: centered(y.T),
        lambda y: centered(y.view(20, 80)),
        lambda y: centered(y) + y.flip(0),
        lambda y: centered(y[1:]),
    ],
    ids=["columns", "longer rows", "another row", "fewer rows"],
)
def test_a_reader_of_other_points_waits_for_the_merge(after, tiles):
    def fn(x, weight, bias, residual):
        return after(F.linear(x, weight, bias) + residual)

    assert dispatches(fn, operands(40, 40, 128), tiles, 2) >= 3


def test_a_layer_norm_at_a_growing_number_of_rows():
    def fn(x, weight, gain):
        return F.layer_norm(F.linear(x, weight), gain.shape, gain)

    weight, gain, compiled = sample(520, 2112), sample(520), compile_whole(fn)
    for rows in 33, 34, 35, 37, 40:
        x = sample(rows, 2112)
        torch._dynamo.mark_dynamic(x, 0)
        wanted = fn(x.double(), weight.double(), gain.double())
        problem = mismatch(compiled(x, weight, gain), wanted, terms=2112)
        assert not problem, problem
    assert len(run_with(compiled, x, weight, gain)[1]) == 2
