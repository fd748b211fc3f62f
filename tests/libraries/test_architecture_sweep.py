"""A slice of `sweep_architectures.py`."""

import pytest
from comparing import on_gpu
from sweep_architectures import MODES, judge

from support.sweeping import PASSED


@pytest.mark.parametrize("mode", [pytest.param(MODES[0], marks=pytest.mark.slice), MODES[1]])
def test_llama_4_with_its_complex_rotations(mode):
    with on_gpu():
        assert judge("llama4_text", mode, samples=1, seed=0) == PASSED


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ["qwen3_5_text", "mamba2", "deepseek_v3"])
def test_architecture(name, mode):
    with on_gpu():
        assert judge(name, mode, samples=1, seed=0) == PASSED
