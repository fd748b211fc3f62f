"""Ops that put elements into groups: segments, the bins of a histogram, and equal slices."""

import pytest
import torch

from support.dtypes import skip_unless_computed
from support.helpers import (
    INF,
    NAN,
    assert_close,
    check,
    check_call,
    check_exact,
    compile_whole,
    whole,
)

LENGTHS = torch.tensor([[2, 0, 4, 3], [5, 1, 0, 3]])


@pytest.mark.parametrize("initial", [None, 2])
@pytest.mark.parametrize("reduce", ["sum", "mean", "prod", "max", "min"])
def test_segment_reduce(reduce, initial):
    def fn(x, lengths, offsets):
        return (
            torch.segment_reduce(x, reduce, lengths=lengths, axis=1, initial=initial),
            torch.segment_reduce(x[0], reduce, offsets=offsets, initial=initial),
        )

    def observe(function):
        outputs = function(x, LENGTHS, torch.tensor([0, 3, 3, 9], dtype=torch.int32))
        seeds = [torch.arange(y.numel()).cos().view(y.shape) for y in outputs]
        return *(y.detach() for y in outputs), *torch.autograd.grad(outputs, x, seeds)

    x = whole(2, 9, 6, bound=2)
    x[0, 3, 0] = x[1, 1:3, 1] = NAN
    x.requires_grad_()
    for got, wanted in zip(observe(compile_whole(fn)), observe(fn), strict=True):
        assert_close(got, wanted, terms=2)


@pytest.mark.sweep(0)
@pytest.mark.parametrize("weight", [None, torch.float32, torch.float64, torch.int64], ids=str)
def test_bincount_has_the_dtype_that_its_weights_ask_for(weight):
    if weight not in (None, torch.float32):
        skip_unless_computed(torch.float64)
    x = torch.tensor([3, 0, 3, 1], dtype=torch.int32)
    check_exact(lambda x: torch.bincount(x, weight and x.to(weight)) * 2, x)


def test_segment_lengths_must_cover_the_data():
    compiled = compile_whole(lambda x, lengths: torch.segment_reduce(x, "sum", lengths=lengths))
    with pytest.raises(RuntimeError, match="lengths"):
        compiled(whole(10), LENGTHS[0])


@pytest.mark.parametrize("dynamic", [False, True])
def test_histograms(dynamic):
    def fn(x, weight, edges):
        wild = torch.cat([x.flatten(), x.new_tensor([NAN, INF, -INF])])
        return {
            "own range": torch.histogram(x, 12),
            "given range": torch.histogram(wild, 4, range=(-2, 2)),
            "one value": torch.histogram(x * 0, 4),
            "empty": torch.histogram(x[:0], 2),
            "edges": torch.histogram(x[:, 0], edges, weight=weight, density=True),
            "grid": torch.histogramdd(x, [3, 6], weight=weight),
            "grid of edges": torch.histogramdd(x, [edges, edges[1:]], density=True),
        }

    x, edges = whole(200, 2), torch.tensor([-2, -1.5, 0, 0.25, 3])
    try:
        torch.histogram(x.to("meta"), 2), torch.histogramdd(x.to("meta"), [2, 2])
    except NotImplementedError:
        pytest.skip("this PyTorch cannot trace a histogram")
    check(fn, x, whole(200).abs(), edges, dynamic=dynamic)


def test_dynamic_bounds_of_histc_that_are_equal_mean_those_of_the_data():
    def fn(x, low, high):
        return x.histc(4, low, high)

    compiled = compile_whole(fn, dynamic=True)
    for bounds in [(1, 3), (2, 2), (0, 0), (-2, 2)]:
        check_call(compiled, fn, whole(50), *bounds, ulps=0)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.bool])
def test_distinct_slices(dtype, dynamic):
    def fn(x):
        both = {"return_inverse": True, "return_counts": True}
        return {
            "rows": torch.unique(x, dim=0, **both),
            "middle": torch.unique(x.transpose(0, 1), dim=1, **both),
            "elements": torch.unique(x[:, 0, 0], dim=0, **both),
            "runs of rows": torch.unique_consecutive(x[:, :2, 0], dim=0, **both),
            "runs of columns": torch.unique_consecutive(x[:, 0].t(), dim=1, **both),
        }

    x = whole(9, 5, 3, dtype=dtype, bound=1)[torch.randint(9, (40,))]
    x[::7, -1, -1] = 0
    compiled = compile_whole(fn, dynamic=dynamic)
    torch.testing.assert_close(compiled(x), fn(x), rtol=0, atol=0)


def test_slices_that_pytorch_traces_wrongly_are_never_answered_wrongly():
    def fn(x):
        return torch.unique(x, dim=-1).sum(-1)

    try:
        check_exact(fn, whole(2, 20, bound=1))
    except torch._dynamo.exc.BackendCompilerFailed as error:
        assert "Unsupported FX op: aten.unique_dim" in str(error)
