"""Each float function at its edges, on values that the same kernel has just computed.

Fast math assumes the most of those: that none is NaN or infinite. `test_fast_math.py` runs this.
"""

import pytest
import torch
import torch.nn.functional as F

from support.helpers import EPS, INF, NAN, check

EDGES = torch.tensor([NAN, INF, -INF, 0, -0.0, 1, -1, 0.5, -2, 3, 2.5, 1e-30, -7e4, 200, 3e38])
UNARY = """abs neg sign floor ceil trunc round sqrt rsqrt reciprocal exp expm1 log log1p sin cos
tanh sigmoid erf erfc relu isnan isinf isfinite nan_to_num bool half bfloat16"""
BINARY = "add sub mul div fmod remainder pow atan2 minimum maximum fmin eq ne lt le"


@pytest.mark.parametrize("names", [UNARY.split()[start::4] for start in range(4)], ids=" ".join)
def test_unary(names):
    def fn(x, one):
        return {name: getattr(x * one, name)() for name in names}

    check(fn, EDGES, torch.ones_like(EDGES), ulps=8)


@pytest.mark.parametrize("names", [BINARY.split()[start::3] for start in range(3)], ids=" ".join)
def test_binary(names):
    def fn(x, y, one):
        return {name: getattr(x * one, name)(y * one) for name in names}

    # Eager's own remainder is NaN where the quotient overflows.
    x, y = torch.cartesian_prod(EDGES[:-1], EDGES[:-1]).T.contiguous()
    x, y = (each[(x != -7e4) | (y != 1e-30)] for each in (x, y))
    check(
        fn,
        x,
        y,
        torch.ones_like(x),
        ulps=8 + 3 * (y * x.abs().log2()).abs().nan_to_num(0, 0) * ("pow" in names),
    )


def test_what_algebra_would_fold():
    def fn(x):
        return x - x, x * 0, x / x, x == x, (x + INF).isnan(), x.masked_fill(x < 0, -INF).exp()

    check(fn, EDGES)


def test_activations():
    def fn(x):
        return F.silu(x), F.softplus(x), F.elu(x), F.hardtanh(x), F.logsigmoid(x)

    check(fn, EDGES, ulps=8, absolute=EPS)
