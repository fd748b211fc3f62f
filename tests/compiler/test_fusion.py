"""How many kernels and dispatches a graph becomes."""

import pytest
import torch
import torch.nn.functional as F

import torch_webgpu.compiler
from support.helpers import check, check_exact, sample

# Each takes x (16, 32), w (32, 32) and b (32,).
ONE_KERNEL = {
    "sin + cos": lambda x, w, b: torch.sin(x) + torch.cos(x),
    "a chain with a broadcast": lambda x, w, b: torch.sigmoid(x * b + 1).neg().exp() / 2,
    "a diamond": lambda x, w, b: (y := x.tanh()) * 2 + y.abs(),
    "several outputs": lambda x, w, b: (y := x + b, y.relu(), y * y),
    "casts and masks": lambda x, w, b: torch.where(x > b, x, 0.5) + (x < 0).float(),
    "through views": lambda x, w, b: ((x + 1).t().unsqueeze(0) * 2)[:, 1:].relu(),
    "a producer of a reduction": lambda x, w, b: (x * b).abs().sum(1),
    "a consumer of a reduction": lambda x, w, b: x.amax(1).tanh() + 1,
    "softmax": lambda x, w, b: x.softmax(-1),
    "scaled and masked softmax": lambda x, w, b: (x * 0.5 + b).softmax(-1) * 2,
    "layer_norm": lambda x, w, b: F.layer_norm(x, (32,), b, b),
    "layer_norm of a sum": lambda x, w, b: F.layer_norm(x + w[:16], (32,), b, b),
    "rms_norm": lambda x, w, b: F.rms_norm(x, (32,), b),
    "linear": lambda x, w, b: F.linear(x, w, b),
    "relu(linear)": lambda x, w, b: F.linear(x, w, b).relu(),
    "gelu(linear) + residual": lambda x, w, b: F.gelu(F.linear(x, w, b)) + x,
    "silu(matrix-vector)": lambda x, w, b: F.silu(F.linear(x[:1], w, b)),
    "softmax down columns": lambda x, w, b: (x * 2 + b).softmax(0) * 3,
    "batched linear": lambda x, w, b: F.linear(x.view(2, 8, 32), w, b).relu(),
}


def fused(fn, **options):
    """Checks `fn`, and returns the counts of its compile and of its dispatches."""
    rise = check(fn, sample(16, 32), sample(32, 32), sample(32), terms=64, **options)
    return dict(torch_webgpu.compiler.last_log, dispatches=rise["dispatches"])


@pytest.mark.parametrize("fn", ONE_KERNEL.values(), ids=ONE_KERNEL)
def test_one_kernel_and_one_dispatch(fn):
    counts = fused(fn)
    assert (counts["kernels"], counts["dispatches"]) == (1, 1)


@pytest.mark.parametrize("name", ["sin + cos", "softmax", "layer_norm", "relu(linear)"])
def test_dynamic_shapes_fuse_as_well(name):
    counts = fused(ONE_KERNEL[name], dynamic=True)
    assert (counts["kernels"], counts["dispatches"]) == (1, 1)


@pytest.mark.parametrize(
    ("fn", "pointwise_groups", "gemm_epilogue", "kernels"),
    [
        pytest.param(lambda x, w, b: x.sin(), 0, 0, 1, id="a lone op is no group"),
        pytest.param(lambda x, w, b: x.sin() + x.cos(), 1, 0, 1, id="one group"),
        pytest.param(lambda x, w, b: (x.sin() + 1, w.cos() * 2), 2, 0, 1, id="two groups"),
        pytest.param(lambda x, w, b: (x.sin() + 1).sum(1), 0, 0, 1, id="inside a reduction"),
        pytest.param(lambda x, w, b: x @ w, 0, 0, 1, id="a bare matmul"),
        pytest.param(lambda x, w, b: F.linear(x, w, b).relu(), 0, 1, 1, id="an epilogue"),
        pytest.param(lambda x, w, b: ((x @ w).relu() @ w + b) * 2, 0, 2, 2, id="two epilogues"),
    ],
)
def test_last_log(fn, pointwise_groups, gemm_epilogue, kernels):
    counts = fused(fn)
    assert counts["pointwise_groups"] == pointwise_groups
    assert counts["gemm_epilogue"] == gemm_epilogue
    assert counts["kernels"] == kernels


def test_last_log_forgets_the_compile_before():
    fused(ONE_KERNEL["relu(linear)"])
    assert fused(ONE_KERNEL["sin + cos"])["gemm_epilogue"] == 0


def test_a_group_is_cut_where_it_would_make_a_cycle():
    def fn(x, w, b):
        y = x.sin() + 1
        return (y @ w) * y + 2

    assert fused(fn)["kernels"] <= 2


def test_unused_work_is_dropped():
    def fn(x, w, b):
        (x @ w).softmax(0)
        return x + 1

    assert fused(fn)["kernels"] == 1


def test_a_long_chain_is_one_kernel():
    def fn(x, w, b):
        for _ in range(40):
            x = (x * 0.5 + b).abs() - x * 0.25
        return x

    assert fused(fn)["kernels"] == 1


def test_a_convolution_takes_its_batch_norm_and_activation():
    def fn(x, weight, mean, variance):
        return F.batch_norm(F.conv2d(x, weight, padding=1), mean, variance).relu()

    check(fn, sample(1, 4, 8, 8), sample(6, 4, 3, 3), sample(6), torch.rand(6) + 1, terms=36)
    assert torch_webgpu.compiler.last_log["gemm_epilogue"] == 1


def test_attention_is_two_products_and_one_softmax():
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
def test_a_norm_and_its_thin_products_are_one_dispatch(norm, rows, width, columns):
    def fn(x, gain, gate, up):
        hidden = norm(x, (width,), gain)
        return F.silu(F.linear(hidden, gate)) * (hidden @ up)

    args = sample(rows, width), sample(width), sample(columns, width), sample(width, columns)
    assert check(fn, *args, in_float64=True, terms=4 * width)["dispatches"] == 1
