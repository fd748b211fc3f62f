"""Pretrained models match eager when a fresh process loads them."""

import pytest
import torch

import torch_webgpu
from export_models import MODELS, gpt2
from report import relative_error
from support.processes import run_fresh_python

pytestmark = [pytest.mark.slow, pytest.mark.pretrained]

_LOAD = """
    import sys, torch, torch_webgpu
    output = torch_webgpu.load(sys.argv[1] + "/model")(*torch.load(sys.argv[1] + "/inputs"))
    assert not {"transformers", "timm", "torch._dynamo"} & sys.modules.keys()
    torch.save(output, sys.argv[1] + "/output")
"""


@pytest.mark.parametrize("name", MODELS)
def test_matches_eager_without_its_code_or_dynamo(name, tmp_path):
    model, inputs, sizes = MODELS[name]()
    torch_webgpu.export(model, inputs, tmp_path / "model", sizes)
    torch.save(inputs, tmp_path / "inputs")

    result = run_fresh_python("-c", _LOAD, str(tmp_path))

    assert result.returncode == 0, result.stderr
    with torch.no_grad():
        assert relative_error(torch.load(tmp_path / "output"), model(*inputs)) < 1e-4


def test_a_browser_runs_gpt2_whose_embedding_is_larger_than_a_binding(chromium, site):
    model, inputs, sizes = gpt2()
    torch_webgpu.export(model, inputs, site / "gpt2", sizes)
    chromium.load("gpt2")
    ids = torch.tensor([[50256, 11, 48000, 262]])
    with torch.no_grad():
        assert relative_error(chromium.run({"input_ids": ids})["output"], model(ids)) < 1e-4
