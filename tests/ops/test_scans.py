"""cumsum."""

import pytest
import torch

from support.helpers import (
    DTYPES,
    FLOATS,
    INF,
    INTEGERS,
    NAN,
    check,
    check_exact,
    each_dtype,
    layouts,
    sample,
    whole,
    wide_integers,
)


@each_dtype(DTYPES)
def test_every_dimension(dtype):
    def fn(x):
        return x.cumsum(0), x.cumsum(1), x.cumsum(-1), x.cumsum(1, dtype=torch.float32)

    check_exact(fn, whole(5, 7, 9, dtype=dtype))


@each_dtype([torch.float32, torch.float16, torch.bool])
def test_strided_inputs(dtype):
    def fn(inputs):
        return {name: x.cumsum(1) for name, x in inputs.items()}

    check_exact(fn, layouts(5, 37, dtype, whole))


@pytest.mark.parametrize("length", [1, 64, 257, 1024, 4099, 70_001])
def test_lengths(length):
    check_exact(lambda a, b: (a.cumsum(1), b.cumsum(0)), whole(3, length), whole(length, 3))


@each_dtype([torch.float32, torch.int64])
@pytest.mark.long_loops
def test_one_very_long_row(dtype):
    check_exact(lambda x: x.cumsum(0), whole(1_100_003, dtype=dtype))


@each_dtype(FLOATS)
def test_ordinary_floats(dtype):
    check(lambda x: x.cumsum(1), sample(3, 5000, dtype=dtype), in_float64=True, terms=5000)


def test_float16_accumulates_in_float32():
    check(lambda x: x.cumsum(0), torch.ones(9000, dtype=torch.float16), in_float64=True, ulps=1)


@each_dtype(INTEGERS)
def test_integers_over_the_whole_range(dtype):
    check_exact(lambda x: x.cumsum(0), wide_integers(700, dtype))


def test_nan_and_infinity_spread_only_forwards():
    x = whole(3, 600)
    x[0, 300], x[1, 17], x[2, 5], x[2, 400] = NAN, INF, -INF, INF
    check_exact(lambda x: x.cumsum(1), x)


def test_empty_and_0_d():
    check_exact(lambda e, s: (e.cumsum(0), e.cumsum(1), s.cumsum(0)), whole(0, 3), whole())


def test_position_ids_from_a_mask():
    def fn(ids):
        mask = ids.ne(1).int()
        return (mask.cumsum(1).type_as(mask) * mask).long() + 1

    check_exact(fn, torch.randint(3, (4, 19)))
