"""top-k, the median and argmax of long rows, which select and do not sort."""

import json

import pytest
import torch

from support.helpers import INF, NAN, check_exact, compile_whole, whole
from support.without_gpu import compile_without_gpu

each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.half, torch.int32], ids=str)


def tied(rows, length, dtype, bound=300):
    """Many equal values. The first row also has the ends of the range, and the last is constant."""
    x = whole(rows, length, dtype=dtype, bound=bound)
    ends = [INF, -INF, NAN, -0.0, NAN] if dtype.is_floating_point else [2**31 - 1, -(2**31)] * 2
    x[0, torch.randperm(length)[: len(ends)]] = torch.tensor(ends, dtype=dtype)[:length]
    x[-1] = ends[0]
    return x


def assert_is_head_of_stable_sort(found, x, k, dim, largest):
    """Eager's own top-k does not say which of equal values comes first."""
    expected = (each.narrow(dim, 0, k) for each in x.sort(stable=True, dim=dim, descending=largest))
    torch.testing.assert_close(tuple(found), tuple(expected), rtol=0, atol=0, equal_nan=True)


@pytest.mark.sweep(2)
@each_dtype
@pytest.mark.parametrize(
    ("length", "k", "largest"), [(7, 3, True), (65, 1, False), (4099, 3, True), (9001, 130, False)]
)
def test_top_k(dtype, length, k, largest):
    x = tied(3, length, dtype).t()
    found = compile_whole(lambda x: x.topk(k, 0, largest), dynamic=False)(x)
    assert_is_head_of_stable_sort(found, x, k, 0, largest)


def test_top_k_that_was_traced_on_a_long_row_serves_short_ones():
    compiled = compile_whole(lambda x: x.topk(3))
    for length in 3500, 4, 50:
        x = tied(3, length, torch.float32)
        torch._dynamo.mark_dynamic(x, 1)
        with torch.compiler.set_stance("default" if length == 3500 else "fail_on_recompile"):
            assert_is_head_of_stable_sort(compiled(x), x, 3, 1, True)


@pytest.mark.sweep(1)
@each_dtype
@pytest.mark.parametrize("name", ["median", "nanmedian", "kthvalue"])
def test_one_place_of_a_long_row(name, dtype):
    x = tied(4, 515, dtype, bound=20)
    if name != "kthvalue":
        check_exact(lambda x: getattr(x, name)(1), x)
        return
    found, expected = compile_whole(lambda x: x.kthvalue(515))(x), x.sort(stable=True)
    last = tuple(each[:, -1] for each in expected)
    torch.testing.assert_close(tuple(found), last, rtol=0, atol=0, equal_nan=True)


@pytest.mark.sweep(0)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8, torch.uint8], ids=str)
def test_the_median_of_rows_that_take_several_bits_a_pass(dtype):
    x = (torch.randn(3, 8201) * 40 + torch.tensor([[-50], [0], [50]])).clamp(-128, 127)
    x = x.to(dtype) if dtype.is_floating_point else x.int().to(dtype)
    check_exact(lambda x: x.median(1), x)


@pytest.mark.sweep(1)
@each_dtype
def test_the_first_extreme_of_long_rows(dtype):
    check_exact(lambda x: (x.max(1), x.argmin(1), x[1:].argmax()), tied(3, 16_387, dtype))


@pytest.mark.parametrize("fn", [lambda x: x.topk(50), lambda x: x.median(1).values])
def test_no_whole_row_is_sorted(fn):
    kernels = json.loads(compile_without_gpu(fn, torch.empty(8, 128_256)).low_ir)["kernels"]
    sorts = [body for each in kernels for body in each["bodies"] if body["family"] == "sort"]
    assert all(body["axes"][-1] <= 4096 for body in sorts)
