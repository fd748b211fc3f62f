"""Sorting, searching and running extremes, on rows with ties, NaNs and both zeros."""

import pytest
import torch

from support.helpers import (
    DTYPES,
    INF,
    NAN,
    check,
    check_exact,
    compile_whole,
    each_dtype,
    sample,
    whole,
    wide_integers,
)

static_and_dynamic = pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])


def awkward(*shape, dtype=torch.float32):
    x = whole(*shape, dtype=dtype)
    if dtype.is_floating_point:
        x.view(-1)[torch.randperm(x.numel())[:6]] = x.new_tensor([NAN, -NAN, INF, -INF, -0.0, NAN])
    return x


@each_dtype(DTYPES)
def test_sort_is_stable(dtype):
    def fn(x):
        return x.sort(dim=0, stable=True), x.sort(dim=1, descending=True, stable=True)

    check_exact(fn, awkward(7, 300, dtype=dtype))


def test_sort_uses_all_64_bits():
    check_exact(lambda x: x.sort(descending=True, stable=True), wide_integers(3000))


@static_and_dynamic
def test_selection(dynamic):
    def fn(x):
        return x.topk(5), x.topk(2, 0, largest=False), x.topk(0), x.kthvalue(3, 1), x.median()

    check_exact(fn, torch.randperm(6 * 50).view(6, 50).float(), dynamic=dynamic)


def test_median_and_mode():
    check_exact(lambda x, y: (x.median(1), x.nanmedian(0), y.mode(1)), awkward(9, 10), whole(9, 10))


def test_rows_of_one_element():
    def fn(x):
        return (x + 1).sort(0), x.topk(1, 0), x.median(0), x.mode(0), x.cummax(0)

    check_exact(fn, sample())
    check_exact(fn, sample(1, 4))


@static_and_dynamic
def test_searchsorted(dynamic):
    def fn(rows, values, order, mixed):
        return (
            torch.searchsorted(rows, values),
            torch.searchsorted(mixed, values, side="right", sorter=order),
            torch.bucketize(values, rows[0], right=True, out_int32=True),
        )

    mixed = whole(3, 16)
    rows, order = mixed.sort()
    check_exact(fn, rows, awkward(3, 9), order, mixed, dynamic=dynamic)


@each_dtype([torch.float32, torch.int64, torch.bool])
def test_running_extremes(dtype):
    check_exact(lambda x: (x.cummax(1), x.cummin(0)), awkward(8, 40, dtype=dtype))


@static_and_dynamic
def test_logcumsumexp_keeps_early_small_terms(dynamic):
    x = torch.randn(4, 300) + torch.linspace(-400, 400, 300)
    x[1, :5], x[2, 100], x[3, 200] = -INF, INF, NAN
    check(lambda x: x.logcumsumexp(1), x, dynamic=dynamic, in_float64=True, absolute=2.0**-20)


def test_compaction():
    def fn(x, mask, counts):
        return (
            x.masked_scatter(mask, -x),
            x.nonzero_static(size=40),
            x.repeat_interleave(counts, 0, output_size=7),
            x.histc(6),
            torch.tril_indices(4, 6, 1),
            torch.triu_indices(5, 3, -1),
        )

    check_exact(fn, whole(5, 7), whole(7, dtype=torch.bool), torch.tensor([0, 3, 0, 1, 3]))


def test_a_sorter_is_checked_where_the_search_does_not_look():
    search = compile_whole(lambda row, x, order: torch.searchsorted(row, x, sorter=order))
    with pytest.raises(IndexError):
        search(torch.arange(3.0), torch.tensor([-1.0]), torch.tensor([0, 1, 3]))
