"""sum, mean, max, min and argmax."""

import pytest
import torch

from support.helpers import (
    DTYPES,
    FLOATS,
    INF,
    INTEGERS,
    NAN,
    NUMBERS,
    check,
    check_exact,
    each_dtype,
    layouts,
    sample,
    whole,
    wide_integers,
)


def along(x, dim):
    return {"sum": x.sum(dim), "max": tuple(x.max(dim)), "min": tuple(x.min(dim))}


@each_dtype(DTYPES)
def test_sum(dtype):
    def fn(x):
        return {
            "all": x.sum(),
            "first": x.sum(0),
            "middle, kept": x.sum(1, keepdim=True),
            "last": x.sum(-1),
            "outer two": x.sum((0, 2)),
            "as float": x.sum(2, dtype=torch.float32),
        }

    check_exact(fn, whole(5, 7, 9, dtype=dtype))


@each_dtype(NUMBERS)
def test_mean(dtype):
    def fn(x):
        to = None if dtype.is_floating_point else torch.float32
        return [x.mean(dim, keepdim=dim == 1, dtype=to) for dim in (None, 0, 1, -1, (0, 2))]

    check(fn, whole(5, 7, 9, dtype=dtype))


@each_dtype(DTYPES)
def test_max_and_min(dtype):
    def fn(x):
        return {
            "max": x.max(),
            "min": x.min(),
            "max of rows": tuple(x.max(-1)),
            "min of columns": tuple(x.min(0, keepdim=True)),
            "amax": x.amax((0, 2)),
            "amin": x.amin(1),
        }

    check_exact(fn, sample(5, 7, 9, dtype=dtype))


@each_dtype(NUMBERS)
def test_argmax_takes_the_first_of_equals(dtype):
    def fn(x):
        return {
            "all": x.argmax(),
            "all, transposed": x.mT.argmax(),
            "first": x.argmax(0),
            "last, kept": x.argmax(-1, keepdim=True),
            "argmin": x.argmin(1),
        }

    check_exact(fn, whole(3, 37, 301, dtype=dtype, bound=20))


@each_dtype(NUMBERS)
def test_extremes_of_one_sign(dtype):
    def fn(x):
        return x.amin(1), (-x).amax(1), (-x).argmax(1)

    check_exact(fn, whole(3, 67, dtype=dtype) + 10)


@each_dtype(DTYPES)
def test_strided_inputs(dtype):
    def fn(inputs):
        return {name: (x.sum(0), x.amax(1)) for name, x in inputs.items()}

    check_exact(fn, layouts(11, 37, dtype, whole))


@pytest.mark.parametrize("length", [1, 2, 7, 32, 65, 256, 1023, 1024, 4096, 4099])
def test_row_lengths(length):
    x, columns = whole(5, length, bound=999), whole(length, 5, bound=999)
    check_exact(lambda x, columns: (along(x, 1), along(columns, 0)), x, columns)


@pytest.mark.parametrize("shape", [(70_001,), (3, 70_001), (70_001, 3)], ids=str)
@each_dtype([torch.float32, torch.int64, torch.bool])
def test_more_than_65535_elements_a_row(shape, dtype):
    dim = shape.index(70_001)
    x = whole(*shape, dtype=dtype)
    x.select(dim, -2).fill_(9)
    check_exact(lambda x: along(x, dim), x)


@pytest.mark.long_loops
def test_many_long_columns():
    check_exact(lambda x: x.sum(0), whole(66_000, 130))


@pytest.mark.long_loops
def test_a_long_sum_stays_accurate():
    def fn(x):
        return x.sum(), x.mean(), x.view(-1, 2).sum(0)

    # One float32 accumulator, adding these in turn, would be off by a hundred thousand ulps.
    check(fn, torch.full((4_000_000,), 0.1), in_float64=True, ulps=2000)


def test_float16_accumulates_in_float32():
    def fn(ones, large):
        return ones.sum(), large.mean()

    check(fn, torch.ones(30_000).half(), torch.full((999,), 60_000.0).half(), ulps=1)


@each_dtype(FLOATS)
def test_sums_of_ordinary_floats(dtype):
    x = sample(33, 1000, dtype=dtype)
    check(lambda x: (x.sum(1), x.mean(0)), x, in_float64=True, terms=1000)


@each_dtype(INTEGERS)
def test_integers_over_the_whole_range(dtype):
    x = wide_integers(900, dtype)[:900]
    check_exact(lambda x: (along(x, 0), along(x.view(30, 30), 1)), x)


@each_dtype(FLOATS)
def test_nan_and_infinity(dtype):
    x = whole(6, 300, dtype=dtype)
    x[0, 299] = x[1, 0] = x[1, 170] = NAN
    x[2, 5] = x[3, 7] = x[1, 3] = INF
    x[3, 200] = x[4] = -INF
    x[5] = INF
    check_exact(lambda x: (along(x, 1), along(x, 0), x.max(), x.argmax(1), x.amin(1)), x)


def test_empty_and_0_d():
    def fn(empty, scalar):
        return {
            "sum of nothing": (empty.sum(), empty.sum(0), empty.long().sum(0)),
            "mean of nothing": empty.mean(0),
            "no rows": (empty.sum(1), empty.amax(1), empty.argmax(1)),
            "0-d": (scalar.sum(), scalar.sum(0), scalar.mean(), scalar.max(), scalar.argmax()),
        }

    check_exact(fn, whole(0, 3), torch.tensor(2.5))


def test_any_and_all():
    def fn(x):
        return (x > 2).any(1), (x > -3).all(0), x.any(), (x < 9).all()

    check_exact(fn, whole(5, 7))


def test_producers_and_consumers():
    def fn(x, y):
        return {
            "dot": (x * y).sum(1),
            "centred": x - x.amax(1, keepdim=True),
            "centred by column": x - x.sum(0),
            "nested": (x - x.amin(1, keepdim=True)).sum(1) * 2,
            "both axes": x.sum(0) + x.sum(1),
            "across the other axis": x * x.sum(1),
            "count": (x > y).sum(1),
            "of a reduction": x.sum(0).max(),
        }

    check_exact(fn, whole(33, 33), whole(33))
