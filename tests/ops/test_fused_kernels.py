"""Fused kernels give eager's results, and each takes one dispatch."""

import pytest
import torch
import torch.nn.functional as F

import torch_webgpu.compiler
from support.fusion import DYNAMIC, ONE_KERNEL, arguments
from support.helpers import check, check_exact, sample


def dispatches(fn, **options):
    return check(fn, *arguments(), terms=64, **options)["dispatches"]


@pytest.mark.sweep(6)
@pytest.mark.parametrize("name", ONE_KERNEL)
def test_one_dispatch(name):
    assert dispatches(ONE_KERNEL[name]) == 1


@pytest.mark.parametrize("name", DYNAMIC)
def test_one_dispatch_with_dynamic_shapes(name):
    assert dispatches(ONE_KERNEL[name], dynamic=True) == 1


def test_last_log_counts_the_last_compile_alone():
    dispatches(lambda x, w, b: ((x @ w).relu() @ w + b) * 2)
    log = torch_webgpu.compiler.last_log
    assert log == {"kernels": 2, "pointwise_groups": 0, "gemm_epilogue": 2}
    dispatches(lambda x, w, b: (x.sin() + 1, w.cos() * 2))
    assert log == {"kernels": 1, "pointwise_groups": 2, "gemm_epilogue": 0}


def test_a_group_is_cut_where_it_would_make_a_cycle():
    def fn(x, w, b):
        y = x.sin() + 1
        return (y @ w) * y + 2

    assert dispatches(fn) <= 2


def test_a_convolution_takes_its_batch_norm_and_activation():
    def fn(x, weight, mean, variance):
        return F.batch_norm(F.conv2d(x, weight, padding=1), mean, variance).relu()

    check(fn, sample(1, 4, 8, 8), sample(6, 4, 3, 3), sample(6), torch.rand(6) + 1, terms=36)
    assert torch_webgpu.compiler.last_log["gemm_epilogue"] == 1


def test_attention_takes_at_most_three_dispatches():
    q, k, v = (sample(1, 2, 8, 32) for _ in range(3))
    rise = check(
        lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True), q, k, v, terms=32
    )
    assert rise["dispatches"] <= 3


def test_results_of_several_shapes_that_share_work_are_one_kernel():
    def fn(x, y, row):
        shared = row.abs() + 1
        return x + shared, y * shared, shared

    assert check(fn, sample(5, 7), sample(3, 7), sample(7))["dispatches"] == 1


def test_masked_work_reports_no_fault():
    """Vectors of bools and of int64 that lie outside a tensor are clamped to different places."""

    def fn(x, y, is_zero, table):
        return (
            torch.cat([x, x // torch.where(is_zero, 1, y)]),
            F.pad(x % torch.where(is_zero, 1, y), (4, 4)),
            torch.cat([table, table[torch.where(is_zero, 0, 99 - 32 * y)]]),
        )

    y = torch.arange(8) % 2 * 3
    check_exact(fn, torch.arange(8), y, y == 0, torch.arange(4.0))


@pytest.mark.parametrize(("rows", "width", "columns"), [(1, 7, 5), (3, 20, 16), (1, 768, 2304)])
@pytest.mark.parametrize("norm", [F.layer_norm, F.rms_norm])
def test_a_norm_and_its_gemvs_are_one_dispatch(norm, rows, width, columns):
    def fn(x, gain, gate, up):
        hidden = norm(x, (width,), gain)
        return F.silu(F.linear(hidden, gate)) * (hidden @ up)

    args = sample(rows, width), sample(width), sample(columns, width), sample(width, columns)
    assert check(fn, *args, in_float64=True, terms=4 * width)["dispatches"] == 1
