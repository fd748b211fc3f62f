"""The compiler's entrance needs no GPU, and describes a graph's steps as data."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from support.helpers import succeeds
from support.manual import ROOT
from torch_webgpu._artifact import HostStep, Segment
from torch_webgpu._compiler import api

pytestmark = pytest.mark.no_gpu


def test_compiling_and_exporting_open_no_gpu(tmp_path):
    succeeds(
        f"""
        import sys, pytest, torch, torch_webgpu
        sys.path.append({str(ROOT / "tests")!r})
        from support.graphs import program

        assert program("causal_attention_backward")[0]
        torch_webgpu.export(torch.nn.Linear(2, 2), torch.ones(2), {str(tmp_path / "model")!r})
        with pytest.raises(Exception, match="no such adapter"):
            torch.compile(torch.neg, backend="webgpu")(torch.ones(2))
        """,
        TORCH_WEBGPU_ADAPTER="no such adapter",
    )


def test_a_fallback_partitions_a_graph():
    module = make_fx(lambda x: [torch.linalg.matrix_exp(x + 1) * 2], tracing_mode="fake")(
        torch.ones(2, 2)
    )
    with pytest.warns(UserWarning, match="on the CPU"):
        artifact = api.compile(api.AtenGraph(module), api.BASELINE, api.Options(cpu_fallback=True))
    assert [type(step) for step, _ in artifact.body.steps] == [Segment, HostStep, Segment]
    assert [program.counts["kernels"] for program in artifact.programs] == [1, 1]
