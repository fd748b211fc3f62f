"""That 16-bit products do run on tensor cores, where the tests here are meant to try them."""

import os

import pytest
import torch
import torch.nn.functional as F

from support.helpers import compile_whole, sample
from support.schedules import run_with


@pytest.mark.skipif(not os.environ.get("_TORCH_WEBGPU_TENSOR_CORES"), reason="needs tensor cores")
def test_gemm_convolution_and_attention_use_them():
    def step(x):
        results = x @ x.mT, F.conv2d(x, x[..., :3, :3]), F.scaled_dot_product_attention(x, x, x)
        return [result.float() for result in results]

    x = sample(8, 2, 32, 16, dtype=torch.float16).requires_grad_()
    compiled = compile_whole(step, dynamic=False)
    _, ran = run_with(lambda: sum(each.sum() for each in compiled(x)).backward())
    tiled = [name for name in ran if name.startswith(("GEMM", "flash attention"))]
    assert len(tiled) >= 5 and all("tensor cores" in name for name in tiled), ran
