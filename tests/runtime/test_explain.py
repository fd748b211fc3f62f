"""torch_webgpu.explain."""

import json

import pytest
import torch

import torch_webgpu
from support.helpers import compile_whole, counted, sample


def layer(x, weight):
    return (x @ weight).relu().softmax(-1)


@pytest.mark.parametrize("wrap", [lambda fn: fn, compile_whole], ids=["plain", "compiled"])
def test_its_kernels_agree_with_the_counters(wrap):
    x, weight = sample(32, 16), sample(16, 64)
    with counted() as rise:
        product, softmax = torch_webgpu.explain(wrap(layer), x, weight=weight).kernels
    assert rise["dispatches"] == 2
    assert (product.ops, softmax.ops) == ("mm, relu", "_softmax")
    assert "@compute" in product.wgsl
    assert product.teraflops_per_second * product.seconds * 1e12 == pytest.approx(2 * 32 * 16 * 64)
    assert softmax.gigabytes_per_second * softmax.seconds * 1e9 == pytest.approx(2 * 32 * 64 * 4)


def test_the_table_and_the_trace(tmp_path):
    explanation = torch_webgpu.explain(layer, sample(32, 16), sample(16, 64))
    head, first, second, total = str(explanation).splitlines()
    assert "TFLOP/s" in head and "mm, relu" in first and "reduce" in second
    assert total.startswith("2 kernels")
    explanation.save_trace(tmp_path / "trace.json")
    first, second = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert (first["name"], first["ph"]) == ("mm, relu", "X")
    assert second["ts"] == first["dur"] > 0


def test_it_takes_only_a_callable():
    with pytest.raises(TypeError, match="Fix:"):
        torch_webgpu.explain(torch.ones(1))
