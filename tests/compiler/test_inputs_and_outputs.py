"""Dtypes, autocast, and how the tensors that cross a graph's edge lie in memory."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from support.helpers import (
    assert_close,
    check,
    check_call,
    check_exact,
    compile_whole,
    counted,
    each_dtype,
    run_python,
    sample,
    whole,
)


@each_dtype([torch.bfloat16, torch.float16])
def test_autocast_outside_and_inside(dtype):
    model = nn.Sequential(nn.Linear(16, 24), nn.ReLU(), nn.Linear(24, 8), nn.LayerNorm(8))

    def inside(x):
        with torch.autocast("cpu", dtype):
            y = model(x)
        return y, y.float() @ x[:8]

    check(inside, sample(9, 16), terms=24)
    with torch.autocast("cpu", dtype):
        check(lambda x: model(x), sample(9, 16), terms=24)


@each_dtype([torch.int16, torch.int8, torch.uint8])
def test_narrow_integers_wrap_as_in_eager(dtype):
    def fn(x, y):
        x.add_(y)
        return x * y, -x, (x - y) // 3, x.sum(1), x.amax(0), x.cumsum(1), x > y, x.t().float()

    info = torch.iinfo(dtype)
    x, y = (torch.randint(info.min, info.max + 1, (5, 8), dtype=dtype)[:, 1:] for _ in range(2))
    check_exact(fn, x, y)


def test_bfloat16_accumulates_in_float32():
    x = torch.ones(3, 1001, dtype=torch.bfloat16)
    check_exact(lambda x: (x.sum(1), x @ x.t(), x.mean(), (x * 3)[:, 1::2] + 1), x)


def test_float64_is_computed_in_float64_or_refused():
    def fn(x):
        return x + 1, x.sum(1), x @ x.t(), x.exp(), x.softmax(1), x / 3, x.abs().sqrt()

    try:
        check(fn, sample(5, 7, dtype=torch.float64) / 3, terms=1, ulps=8)
    except RuntimeError as error:
        assert "float64, which this adapter lacks" in str(error)


def test_float64_is_refused_with_a_fix_at_baseline_limits():
    result = run_python(
        "-c",
        """
        import torch
        def scaled(x, factor):
            return x * x.sum().item() * factor
        compiled = torch.compile(scaled, backend="webgpu", fullgraph=True, dynamic=True)
        print(compiled(torch.ones(2), 1.5).tolist())
        compiled(torch.ones(2).double(), 1.5)
        """,
        TORCH_WEBGPU_LIMITS="baseline",
    )
    assert result.stdout == "[3.0, 3.0]\n", result.stderr
    assert "float64, which this adapter lacks. Fix:" in result.stderr


def test_inputs_that_shared_a_storage_in_the_trace_need_not_later():
    def fn(a, b):
        return a + b, b[1:], a.t()

    compiled, base = compile_whole(fn), whole(8, 3)
    check_call(compiled, fn, base[:4], base[4:])
    check_call(compiled, fn, whole(4, 3), whole(4, 3))


def test_one_tensor_passed_twice_and_overlapping_windows():
    x = whole(12)
    check_exact(lambda a, b: a.add_(b) * b, x, x)
    check_exact(lambda w: (w * 2, w.sum(0), w.t() @ w), x.unfold(0, 4, 2))


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
def test_the_storage_offset_may_change_between_calls(dynamic):
    def fn(x):
        return x.mul_(2) + 1, x[1:]

    compiled, base = compile_whole(fn, dynamic=dynamic), whole(20, dtype=torch.float16)
    for start in (3, 0, 8):
        check_call(compiled, fn, base[start : start + 5])


def test_results_have_the_strides_of_eager():
    def fn(x, image):
        return {
            "roll": x.roll(1, 0),
            "triu": x.triu(),
            "flip": x.flip(0),
            "softmax": x.softmax(0),
            "like": torch.ones_like(x),
            "masked_fill": x.masked_fill(x > 0, 1),
            "index_add": x.index_add(0, torch.arange(2), x[:2]),
            "stack": torch.stack([x, x]),
            "layer_norm": F.layer_norm(x, x.shape[1:]),
            "group_norm": F.group_norm(image, 2),
            "pad": F.pad(image, (1, 1, 1, 1)),
            "nearest": F.interpolate(image, scale_factor=2),
            "bilinear": F.interpolate(image, scale_factor=2, mode="bilinear"),
            "shuffle": F.pixel_shuffle(image, 2),
            "pool": F.avg_pool2d(image, 2),
        }

    image = sample(2, 4, 6, 6).contiguous(memory_format=torch.channels_last)
    check(fn, sample(5, 7).t(), image, terms=72)


def test_results_share_a_storage_only_where_they_do_in_eager():
    def fn(x):
        y = x + 1
        return x.clone(), x.roll(0), x * 1, y, x + 1, y.clone(), y[1:]

    x = whole(4)
    *separate, view = (each.untyped_storage().data_ptr() for each in compile_whole(fn)(x))
    assert len({x.data_ptr(), *separate}) == 7
    assert view == separate[3]


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("fn", [lambda x: x[:, None] + x, lambda x: (x[:, None] + x).cumsum(0)[-1]])
def test_a_tensor_of_too_many_elements_is_refused_before_any_work(fn, dynamic):
    compiled = compile_whole(fn, dynamic=dynamic)
    with counted() as rise, pytest.raises(Exception, match=r"2,?147,?483,?647.*Fix:"):
        compiled(torch.ones(46_341))
    assert rise["dispatches"] == 0
    assert rise["bytes_allocated"] < 2**20
    assert_close(compiled(torch.ones(3)), fn(torch.ones(3)))
