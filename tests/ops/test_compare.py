"""Comparisons, and the ops that choose between values."""

import pytest
import torch

from support.helpers import (
    DTYPES,
    FLOATS,
    INF,
    INTEGERS,
    NAN,
    check_exact,
    each_dtype,
    layouts,
    sample,
    whole,
    wide_integers,
)


def comparisons(a, b):
    return {"eq": a == b, "ne": a != b, "lt": a < b, "le": a <= b, "gt": a > b, "ge": a >= b}


def comparisons_and_extremes(a, b):
    return comparisons(a, b) | {"max": torch.max(a, b), "min": torch.min(a, b)}


@each_dtype(DTYPES)
def test_between_tensors(dtype):
    check_exact(comparisons_and_extremes, whole(13, 1, 7, dtype=dtype), whole(5, 7, dtype=dtype))


@each_dtype(DTYPES)
def test_with_python_scalars(dtype):
    check_exact(lambda x: (comparisons(x, 1), comparisons(x, -0.5)), whole(5, 7, dtype=dtype))


def test_between_dtypes():
    def fn(inputs):
        return [a < b for i, a in enumerate(inputs) for b in inputs[i + 1 :]]

    check_exact(fn, [(2 * sample(5, 7)).to(dtype) for dtype in DTYPES])


@each_dtype(FLOATS)
def test_nan_and_infinity(dtype):
    def fn(a, b):
        constants = {"itself": comparisons(a, a), "inf": comparisons(a, INF), "nan": a != NAN}
        return comparisons_and_extremes(a, b) | constants | {"not less": ~(a < b)}

    values = torch.tensor([NAN, INF, -INF, 0.0, -0.0, 1.0, -1.0], dtype=dtype)
    check_exact(fn, values[:, None].clone(), values)


@each_dtype(INTEGERS)
def test_integers_over_the_whole_range(dtype):
    values = wide_integers(60, dtype)
    check_exact(comparisons_and_extremes, values[:, None].clone(), values)


def test_int64_against_a_wide_scalar():
    check_exact(lambda x: comparisons(x, 2**53 + 1), wide_integers(60))


@each_dtype(DTYPES)
def test_where(dtype):
    def fn(mask, a, b):
        return {
            "tensors": torch.where(mask, a, b),
            "one scalar": torch.where(mask, a, 1),
            "two scalars": torch.where(mask, 2.5, 0),
            "promoted": torch.where(mask, a, b.float()),
            "0-d": torch.where(mask[0, 0], a[0, 0, 0], b[1]),
            "no elements": torch.where(mask[:0], a, b),
            "masked_fill": a.masked_fill(mask[0], 1),
        }

    check_exact(fn, whole(5, 7, dtype=torch.bool), sample(3, 1, 7, dtype=dtype), whole(7).to(dtype))


def test_where_ignores_the_branch_not_taken():
    def fn(x):
        return torch.where(x > 0, x, -INF), torch.where(x != 0, x / x, 0.0), x.where(x == x, 7.0)

    check_exact(fn, torch.tensor([NAN, 0.0, 2.0, -1.0, 4.0]))


def test_where_keeps_every_bit_of_int64():
    check_exact(lambda x: torch.where(x > 0, x, -(2**63)), wide_integers(60))


def test_combining_strided_masks():
    def fn(masks, other):
        return {name: (mask & other) | ~(mask ^ other[0]) for name, mask in masks.items()}

    check_exact(fn, layouts(7, 9, torch.bool), whole(7, 9, dtype=torch.bool))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int32])
def test_a_bound_beyond_the_dtype_bounds_nothing(dtype, dynamic):
    def fn(x, far):
        return x.clamp(-far, far), x.clamp_max(far), x.clamp_min(-far)

    x = torch.tensor([1, 2, 3], dtype=dtype)
    results = torch.compile(fn, backend="webgpu", fullgraph=True, dynamic=dynamic)(x, 2**40 + 2)
    assert [result.tolist() for result in results] == [[1, 2, 3]] * 3
