"""The radix sort: in one workgroup under forced layouts, and in passes over a long row."""

import pytest
import torch

from support.helpers import DTYPES, INF, NAN, compile_whole, each_dtype, whole
from support.schedules import check_each, run_with, some


def scrambled(*shape, dtype):
    """Any bits at all, of which half repeat, with both zeros and NaNs of both signs."""
    if dtype == torch.bool:
        return whole(*shape, dtype=dtype)
    count = torch.Size(shape).numel()
    x = torch.randint(256, (count * dtype.itemsize,), dtype=torch.uint8).view(dtype)
    x[torch.randperm(count)[: count // 2]] = x[torch.randint(min(count, 40), (count // 2,))]
    if dtype.is_floating_point:
        special = x.new_tensor([NAN, -NAN, INF, -INF, -0.0, 0.0, -0.0])[:count]
    else:
        special = x.new_tensor([torch.iinfo(dtype).max, torch.iinfo(dtype).min] * 2)[:count]
    x[torch.randperm(count)[: len(special)]] = special
    return x.view(shape)


def assert_sorted(found, x, descending):
    """The indices are those of a stable sort, and each value has the sign that it came with."""
    values, indices = x.sort(stable=True, descending=descending)
    torch.testing.assert_close(tuple(found), (values, indices), rtol=0, atol=0, equal_nan=True)
    assert torch.equal(found[0][values == 0].signbit(), values[values == 0].signbit())


def compiled_sort(descending, dynamic=False):
    return compile_whole(lambda x: x.sort(stable=True, descending=descending), dynamic=dynamic)


@pytest.mark.sweep(1)
@each_dtype(DTYPES)
@pytest.mark.parametrize(("length", "descending"), [(2, False), (13, True), (100, False)])
def test_rows_in_one_workgroup(length, descending, dtype, request):
    layouts = [(1, 13), (2, 1), (8, 15), (64, 3), (256, 1)]
    schedules = [{"radix_sort": {"lanes": n, "steps": m}} for n, m in layouts if n * m >= length]
    x = scrambled(37, length, dtype=dtype)
    sort, chosen = compiled_sort(descending), some(schedules, request)
    check_each(chosen, sort, [x], lambda found: assert_sorted(found, x, descending))


@pytest.mark.sweep(0)
@pytest.mark.parametrize(
    ("dtype", "shape", "descending"),
    [
        *((dtype, (11_520,), False) for dtype in DTYPES),
        *((dtype, (2, 9001), True) for dtype in DTYPES if dtype != torch.int16),
        pytest.param(torch.int16, (2, 9001), True, marks=pytest.mark.slice),
    ],
    ids=str,
)
def test_long_rows_take_a_pass_for_each_byte(shape, descending, dtype):
    x = scrambled(*shape, dtype=dtype)
    found, ran = run_with(compiled_sort(descending), x)
    assert_sorted(found, x, descending)
    assert [name.split(":")[0] for name in ran] == [
        "histogram",
        "reduce",
        "radix sort",
    ] * dtype.itemsize


@pytest.mark.sweep(0)
def test_many_tiles_find_their_places_by_a_scan():
    x = scrambled(3, 230_001, dtype=torch.int8)
    found, ran = run_with(compiled_sort(False), x)
    assert_sorted(found, x, False)
    assert any(name.startswith("scan") for name in ran)


@pytest.mark.slow
def test_every_length_of_a_dynamic_row():
    sort = compiled_sort(False, dynamic=True)
    for length in 2, 239, 240, 241, 3839, 3840, 3841, 4352, 7681, 8449, 300_001:
        x = scrambled(3, length, dtype=torch.float32)
        assert_sorted(sort(x), x, False)


@pytest.mark.slow
@pytest.mark.parametrize("length", [50, 9001])
def test_the_padding_of_a_row_divides_by_no_zero(length):
    def fn(x):
        return 1_000_000 // (x.argsort(stable=True) - torch.arange(length))

    x = torch.arange(length, dtype=torch.int16).roll(5)
    assert torch.equal(compile_whole(fn, dynamic=False)(x), fn(x))
