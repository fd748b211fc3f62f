"""Scatters that combine, with atomics and, for 64 bits, without."""

import pytest
import torch

from support.dtypes import skip_unless_computed
from support.helpers import NAN, check, check_exact, each_dtype, whole, wide_integers


@pytest.mark.parametrize("include_self", [True, False])
@each_dtype([torch.float32, torch.float64, torch.int32, torch.int64])
def test_every_reduction(dtype, include_self):
    def fn(x, index, source):
        return {
            kind: x.scatter_reduce(0, index, source, kind, include_self=include_self)
            for kind in ("sum", "prod", "mean", "amax", "amin")
        }

    skip_unless_computed(dtype)
    source = whole(20, 3, dtype=dtype, bound=2)
    if dtype.is_floating_point:
        source[3, 1] = NAN
    check(fn, whole(6, 3, dtype=dtype), torch.randint(4, (20, 3)), source)


def test_long_runs_of_wide_integers():
    def fn(x, index, source):
        return x.scatter_reduce(0, index, source, "amin"), x.scatter_reduce(
            0, index, source | 1, "prod"
        )

    source = wide_integers(2000)
    check_exact(fn, torch.ones(4).long(), torch.randint(3, source.shape), source, dynamic=True)


def test_writes_through_views():
    def fn(x, index):
        y, z = x.t().clone(), x.clone()
        y.as_strided((2, 3), (7, 2), 1).mul_(2)
        z.diagonal(-1).add_(9)
        return y, z, x.put(index, x.take(-index), accumulate=True)

    check_exact(fn, whole(4, 5), torch.tensor([[3, 19], [3, -4]]))
