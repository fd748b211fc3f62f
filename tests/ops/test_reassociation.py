"""Regrouping a product overflows only where eager does."""

import pytest
import torch

from support.helpers import INF, NAN, check, each_dtype

LENGTH = 1200
#: Powers of two multiply exactly, but a GPU may flush a float32 subnormal.
EXACT = {"ulps": 0, "absolute": torch.finfo(torch.float32).tiny}


def rows(*starts):
    """Each start is followed by its last factor, over and over."""
    return torch.tensor([start + start[-1:] * (LENGTH - len(start)) for start in starts])


def cumprod(x):
    return x.cumprod(1)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_running_product_stays_where_eagers_does(dynamic):
    x = rows(
        [0.0, 8.0],
        [-3.0, 0.0, -8.0],
        [INF, 0.125],
        [2.0, NAN, 0.0],
        [0.0, 8.0, INF, 1.0],
        [2.0**-100, 2.0**70, 2.0**70, 2.0**70, 1.0],
        [2.0**100, 2.0**100, 2.0**-100, 2.0**-100, 3.0, 1.0],
        [2.0**100] + [2.0**-100, 2.0**-100, 2.0**100, 2.0**100] * 200 + [1.0],
        [8.0] * 400 + [0.0],
        [8.0] * 400 + [0.125],
        [0.125] * 400 + [8.0],
    )
    check(cumprod, x, dynamic=dynamic, **EXACT)


def test_along_columns():
    check(lambda x: x.cumprod(0), rows([0.0, 8.0], [INF, 0.125]).t().contiguous(), **EXACT)


@each_dtype([torch.float16, torch.bfloat16])
def test_halves_accumulate_in_float32(dtype):
    check(cumprod, rows([0.0, 8.0], [8.0] * 60 + [0.125], [8.0] * 9 + [0.5]).to(dtype), **EXACT)


def test_a_whole_product_stays_zero_or_infinite():
    x = rows([0.0, 1e10], [INF, 1e-10], [-INF, -1e-10], [0.0, 1e10, INF], [0.0, 2.0, NAN])
    actual = torch.compile(lambda x: x.prod(1), backend="webgpu", fullgraph=True)(x)
    expected = x.cumprod(1)[:, -1]
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
