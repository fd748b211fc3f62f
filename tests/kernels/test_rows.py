"""Every schedule of maps, reductions and scans, forced on small and odd sizes."""

import functools

import pytest
import torch

from support.helpers import compile_whole, each_dtype, whole
from support.schedules import candidates, check_each, some

FLOATS = [torch.float32, torch.float16, torch.bfloat16]

#: Layouts that only other sizes than those of `candidates` would get.
EXTREMES = [
    {"lanes": lanes, "rows": rows, "across": across, "steps": 2, "resident": True}
    for lanes, rows, across in [(1, 64, True), (8, 32, True), (32, 8, False), (256, 1, False)]
]


def exactly(fn, args):
    return functools.partial(torch.testing.assert_close, expected=fn(*args), rtol=0, atol=0)


def reductions(x):
    return x - x.amax(1, keepdim=True), x.argmin(1), x.long().sum(1)


@pytest.mark.sweep(3)
@each_dtype(FLOATS)
@pytest.mark.parametrize(("length", "split_k"), [(200, 1), (333, 1), (333, 3), (200, 70)])
def test_reductions(length, split_k, dtype, request):
    large = torch.empty(1024, 1024, dtype=dtype)
    schedules = candidates(lambda x: x.sum(1), [large], [large.t()])
    schedules = [each for each in schedules if "reduce" in each]
    schedules += [{"reduce": layout} for layout in EXTREMES]
    args, compiled = (
        [whole(37, length, bound=99, dtype=dtype)],
        compile_whole(reductions, dynamic=False),
    )
    check_each(some(schedules, request, 2), compiled, args, exactly(reductions, args), split_k)


@pytest.mark.sweep(1)
@each_dtype(FLOATS)
@pytest.mark.parametrize(("shape", "split_k"), [((3, 4), 1), ((333, 36), 1), ((333, 140), 5)])
def test_reductions_of_columns(shape, split_k, dtype, request):
    def fn(x, scale):
        return x - x.amax(0), x.argmin(0), (x.float() * scale).sum(0), x.long().sum(0)

    large = torch.empty(4096, 1024, dtype=dtype)
    schedules = [each for each in candidates(lambda x: x.sum(0), [large]) if "columns" in each]
    schedules += [{"columns": {"lanes": n, "steps": m}} for n, m in [(1, 3), (128, 1)]]
    args = [whole(*shape, bound=99, dtype=dtype), whole(shape[1])]
    compiled = compile_whole(fn, dynamic=False)
    check_each(some(schedules, request), compiled, args, exactly(fn, args), split_k)


@pytest.mark.sweep(2)
@each_dtype(FLOATS)
@pytest.mark.parametrize(("length", "split_k"), [(200, 1), (333, 1), (333, 3)])
def test_scans(length, split_k, dtype, request):
    def fn(x):
        return x.float().cumsum(1), x.long().cumsum(1)

    schedules = [{"scan": {**each, "steps": steps}} for each in EXTREMES for steps in (1, 3)]
    args = [whole(37, length, bound=99, dtype=dtype)]
    check_each(
        some(schedules, request, 2),
        compile_whole(fn, dynamic=False),
        args,
        exactly(fn, args),
        split_k,
    )


@pytest.mark.sweep(2)
@each_dtype(FLOATS)
@pytest.mark.parametrize("length", [3000, 3001])
def test_maps(length, dtype):
    def fn(x, y):
        return x + y, y > 0

    schedules = candidates(torch.neg, [torch.empty(1 << 20)])
    schedules.append({"elementwise": {"threads": 64, "steps": 4}})
    args = [whole(length), whole(length, dtype=dtype)]
    check_each(schedules, compile_whole(fn, dynamic=False), args, exactly(fn, args))
