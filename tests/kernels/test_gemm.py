"""Every GEMM and GEMV schedule, forced on small and odd sizes. Whole numbers make sums exact."""

import functools

import pytest
import torch
import torch.nn.functional as F

from support.helpers import compile_whole, each_dtype, mismatch, sample, whole
from support.schedules import candidates, check_each, run_with, some

FLOATS = [torch.float32, torch.float16, torch.bfloat16]


def exactly(fn, args):
    wanted = [each.to(args[0].dtype) for each in fn(*(each.double() for each in args))]
    return functools.partial(torch.testing.assert_close, expected=wanted, rtol=0, atol=0)


def both_ways(a, b, transposed_a, transposed_b, bias):
    return torch.addmm(bias, a, b).relu(), transposed_a.t() @ transposed_b.t()


def operands(m, n, k, dtype, make=whole):
    return [make(*shape, dtype=dtype) for shape in [(m, k), (k, n), (k, m), (n, k), (n,)]]


@functools.cache
def schedules_for(m, n, k, dtype):
    return candidates(both_ways, operands(m, n, k, dtype, torch.empty))


@pytest.mark.sweep(6)
@each_dtype(FLOATS)
@pytest.mark.parametrize(
    ("sizes", "split_k"),
    [
        ((128, 128, 192), 1),
        ((132, 136, 72), 3),
        ((131, 67, 145), 1),
        ((33, 9, 77), 2),
        ((5, 5, 2), 1),
    ],
    ids=str,
)
def test_tiles(sizes, split_k, dtype, request):
    args, compiled = operands(*sizes, dtype), compile_whole(both_ways, dynamic=False)
    schedules = some(schedules_for(4096, 4096, 2048, dtype), request)
    ran = check_each(schedules, compiled, args, exactly(both_ways, args), split_k)
    assert any(name.startswith("GEMM") for name in ran)


@pytest.mark.parametrize("rows", [1, 2, 4])
def test_a_tile_of_few_rows_is_right_or_passed_over(rows):
    """No candidate is so small, but a saved decision could be."""
    cores = {"fma": {"threads": [rows, 8], "slices": 1}}
    schedule = {"gemm": {"tile": [rows, 32], "step": 32, "cores": cores}}
    args, compiled = operands(28, 36, 72, torch.float32), compile_whole(both_ways, dynamic=False)
    exactly(both_ways, args)(run_with(compiled, *args, schedule=schedule, split_k=1)[0])


@pytest.mark.sweep(2)
@each_dtype(FLOATS[:2])
@pytest.mark.parametrize("sizes", [(128, 128, 24), (131, 136, 24), (70, 67, 9)], ids=str)
@pytest.mark.parametrize("shared", ["row", "column"])
def test_a_costly_epilogue(shared, sizes, dtype, request):
    """It runs in a loop, along the side that shares the most work."""

    def fn(a, b, scale, other):
        return [(a @ b + other).fmod(7) * scale.fmod(5).fmod(3)]

    m, n, k = sizes
    shapes = [(m, k), (k, n), (m, 1) if shared == "row" else (n,), (m, n)]
    args = [whole(*shape, dtype=dtype) for shape in shapes]
    schedules = some(schedules_for(4096, 4096, 2048, dtype), request)
    check_each(schedules, compile_whole(fn, dynamic=False), args, exactly(fn, args))


@pytest.mark.sweep(3)
@each_dtype(FLOATS)
@pytest.mark.parametrize(
    ("sizes", "split_k"), [((1, 77, 512), 1), ((2, 64, 256), 1), ((7, 301, 499), 4)], ids=str
)
def test_gemv(sizes, split_k, dtype, request):
    args, compiled = operands(*sizes, dtype), compile_whole(both_ways, dynamic=False)
    schedules = [each for each in schedules_for(sizes[0], 4096, 1024, dtype) if "gemv" in each]
    ran = check_each(some(schedules, request), compiled, args, exactly(both_ways, args), split_k)
    assert any(name.startswith("multi-row GEMV" if sizes[0] > 1 else "GEMV") for name in ran)


@pytest.mark.sweep(2)
@each_dtype(FLOATS)
@pytest.mark.parametrize("k", [896, 1001, 2560])
def test_gemv_after_a_norm(k, dtype, request):
    def fn(x, gain, weight):
        return F.linear(F.rms_norm(x, x.shape[-1:], gain, 1e-6), weight)

    def check(got):
        # The norm is rounded to the dtype, twice, before it is summed.
        wanted = fn(*(each.double() for each in args))
        problem = mismatch(got, wanted, terms=k)
        assert not problem, problem

    args = [sample(*shape, dtype=dtype) for shape in [(1, k), (k,), (77, k)]]
    schedules = candidates(fn, [*args[:2], torch.empty(1280, k, dtype=dtype)])
    check_each(some([None, *schedules], request), compile_whole(fn, dynamic=False), args, check)


@each_dtype(FLOATS)
@pytest.mark.parametrize(("images", "weight"), [((2, 5, 9, 11), 7), ((1, 61, 5, 7), 9)], ids=str)
@pytest.mark.sweep(2)
def test_convolution_and_batches(images, weight, dtype, request):
    def fn(images, weight):
        return F.conv2d(images, weight, padding=1), images @ images.mT

    args = [whole(*images, dtype=dtype), whole(weight, images[1], 3, 3, dtype=dtype)]
    schedules = some(schedules_for(4096, 4096, 2048, dtype)[:6], request)
    check_each(schedules, compile_whole(fn, dynamic=False), args, exactly(fn, args))


@pytest.mark.sweep(1)
@pytest.mark.parametrize(
    ("channels", "form"),
    [(8, torch.channels_last), (8, torch.contiguous_format), (3, torch.channels_last)],
    ids=str,
)
def test_padding_is_loaded_under_a_condition(channels, form, request):
    """Channels that lie side by side share the condition, and so do a tall kernel's columns."""

    def fn(images, weight, tall):
        return F.conv2d(images, weight, None, 2, (3, 1), (2, 1)), F.conv2d(
            images, tall, padding=(1, 0)
        )

    shapes = [(2, channels, 7, 8), (9, channels, 3, 3), (9, channels, 3, 1)]
    args = [whole(*shape).contiguous(memory_format=form) for shape in shapes]
    schedules = some(schedules_for(4096, 4096, 2048, torch.float32), request)
    check_each(schedules, compile_whole(fn, dynamic=False), args, exactly(fn, args))


@pytest.mark.parametrize(
    ("shape", "side", "stride"),
    [((2, 5, 13, 11), 3, 1), ((1, 3, 9, 14), 7, 2), ((1, 2, 1, 2), 3, 1)],
)
def test_depthwise_convolution(shape, side, stride):
    def fn(x, weight, bias):
        return [F.conv2d(x, weight, bias, stride, padding=side // 2, groups=len(weight)).relu()]

    args = [whole(*shape), whole(shape[1], 1, side, side), whole(shape[1])]
    result, ran = run_with(compile_whole(fn, dynamic=False), *args)
    exactly(fn, args)(result)
    assert ran == [f"depthwise: {side * side} taps a thread"]


@pytest.mark.parametrize(
    ("dtype", "big", "tiny"), [(torch.float16, 300, 2.0**-24), (torch.bfloat16, 2.0**60, 2.0**-120)]
)
def test_sums_keep_the_range_of_their_dtype(dtype, big, tiny):
    def fn(a, b):
        return a @ a.abs().t(), a.abs() @ b

    a = torch.tensor([big] * 16 + [-big] * 16).to(dtype).expand(8, 32).contiguous()
    args = [a, torch.full((32, 8), tiny).to(dtype)]
    exactly(fn, args)(compile_whole(fn)(*args))


@each_dtype(FLOATS[1:])
def test_an_epilogue_keeps_each_rounding(dtype):
    def fn(a, b, x, y):
        scaled = (a @ b).float() * x
        return (
            ((scaled + y) - y) * x + y,
            (scaled * 2.0**100 * 2.0**100 * 2.0**-100).to(dtype),
            scaled.to(dtype),
        )

    args = [whole(40, 24, dtype=dtype), whole(24, 40, dtype=dtype), *torch.randn(2, 40, 40)]
    args[3] *= 1000
    torch.testing.assert_close(compile_whole(fn)(*args), fn(*args), rtol=0, atol=0)
