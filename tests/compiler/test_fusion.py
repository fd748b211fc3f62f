"""How many kernels a graph becomes. `ops/test_fused_kernels.py` checks what they compute."""

import json

import pytest
import torch.nn.functional as F

from support.fusion import DYNAMIC, ONE_KERNEL, arguments
from support.helpers import sample
from support.without_gpu import compile_without_gpu
from torch_webgpu import _native
from torch_webgpu._compiler.api import Limits

pytestmark = pytest.mark.no_gpu


def counts_of(fn, *args, **options):
    return compile_without_gpu(fn, *(args or arguments()), **options).counts


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_one_kernel(name):
    assert counts_of(ONE_KERNEL[name])["kernels"] == 1


@pytest.mark.parametrize("name", DYNAMIC)
def test_dynamic_shapes_fuse_as_well(name):
    assert counts_of(ONE_KERNEL[name], dynamic=True)["kernels"] == 1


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
def test_the_counts_of_last_log(fn, pointwise_groups, gemm_epilogue, kernels):
    counts = counts_of(fn)
    assert counts["pointwise_groups"] == pointwise_groups
    assert counts["gemm_epilogue"] == gemm_epilogue
    assert counts["kernels"] == kernels


def test_causal_attention_is_one_kernel():
    qkv = [sample(1, 2, 8, 32) for _ in range(3)]
    counts = counts_of(lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True), *qkv)
    assert counts["kernels"] == 1


def test_the_limits_decide_where_a_kernel_is_split():
    terms = [sample(5) for _ in range(12)]
    for bindings, kernels in (8, 2), (16, 1):
        limits = Limits(bindings, binding_bytes=2**27)
        assert counts_of(lambda *terms: sum(terms), *terms, limits=limits)["kernels"] == kernels


def test_an_epilogue_may_take_every_binding_and_its_gemm_still_splits():
    def residual(x, w, *rest):
        return (F.batch_norm(F.conv2d(x, w), *rest[:4]) + rest[4]).relu()

    norm = [sample(8) for _ in range(4)]
    tensors = sample(1, 4096, 3, 3), sample(8, 4096, 1, 1), *norm, sample(1, 8, 3, 3)
    compiled = compile_without_gpu(residual, *tensors)
    assert [len(each["operands"]) for each in json.loads(compiled.low_ir)["kernels"]] == [8]
    dispatches, _ = _native.Program(compiled.low_ir).plan(compiled.symbols, "{}")
    assert len(dispatches) == 2
