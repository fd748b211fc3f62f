"""A slice of `sweep_architectures.py`."""

import pytest
from comparing import on_gpu
from sweep_architectures import judge

from support.sweeping import PASSED


@pytest.mark.slice
def test_one():
    with on_gpu():
        assert judge("llama", "eager", samples=1, seed=0) == PASSED


@pytest.mark.parametrize("name", ["opt", "gpt2"])
def test_export(name):
    assert judge(name, "export", samples=1, seed=0) == PASSED


@pytest.mark.parametrize("mode", ["eager", "compiled", "generate"])
@pytest.mark.parametrize("name", ["llama4_text", "qwen3_5_text", "mamba2", "deepseek_v3"])
def test_architecture(name, mode):
    with on_gpu():
        assert judge(name, mode, samples=1, seed=0) == PASSED
