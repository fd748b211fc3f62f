"""Pretrained models match eager when a fresh process loads them, and start fast."""

import json
import sys

import pytest
import torch
from torch.export import Dim

import classify_image
import generate_text
import sentence_similarity
import torch_webgpu
from helpers import run_python
from report import relative_error

pytestmark = pytest.mark.slow


class Logits(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = generate_text.load_model()

    def forward(self, input_ids):
        return self.model(input_ids, use_cache=False, logits_to_keep=1).logits


def minilm():
    inputs = sentence_similarity.tokenize(list(sentence_similarity.SENTENCES))
    sizes = {0: Dim("batch", max=16), 1: Dim("tokens", max=256)}
    return sentence_similarity.SentenceEncoder().eval(), inputs, (sizes, sizes)


def resnet18():
    model = classify_image.load_model()
    return model, (classify_image.preprocess(model, classify_image.draw_clock()),), None


def gpt2():
    inputs = (generate_text.tokenize(generate_text.PROMPT),)
    return Logits().eval(), inputs, ({1: Dim("tokens", max=1024)},)


# Neither clock counts imports, nor building the model for torch.compile.
_LOAD = """
    import sys, time, torch, torch_webgpu
    inputs = torch.load(sys.argv[1] + "/inputs")
    start = time.perf_counter()
    output = torch_webgpu.load(sys.argv[1] + "/model")(*inputs)
    print(time.perf_counter() - start)
    assert not {"transformers", "timm", "torch._dynamo"} & sys.modules.keys()
    torch.save(output, sys.argv[1] + "/output")
"""
_COMPILE = """
    import json, sys, time, torch, torch_webgpu
    sys.path += json.loads(sys.argv[2])
    model, inputs, _ = getattr(__import__("test_pretrained_files"), sys.argv[1])()
    compiled = torch.compile(model, backend=torch_webgpu.webgpu_backend, fullgraph=True)
    with torch.no_grad():
        start = time.perf_counter()
        compiled(*inputs)
    print(time.perf_counter() - start)
"""


def seconds(*arguments):
    """Those of a second process, whose caches are warm."""
    for _ in range(2):
        result = run_python("-c", *map(str, arguments))
        assert result.returncode == 0, result.stderr
    return float(result.stdout)


@pytest.mark.parametrize("build", [minilm, resnet18, gpt2])
def test_matches_eager_and_starts_three_times_as_fast_as_compiling(build, tmp_path):
    model, inputs, sizes = build()
    torch_webgpu.export(model, inputs, tmp_path / "model", sizes)
    torch.save(inputs, tmp_path / "inputs")

    loading = seconds(_LOAD, tmp_path)
    with torch.no_grad():
        error = relative_error(torch.load(tmp_path / "output"), model(*inputs))
    compiling = seconds(_COMPILE, build.__name__, json.dumps(sys.path))

    print(f"{build.__name__}: error {error:.1e}, load {loading:.2f} s, compile {compiling:.2f} s")
    assert error < 1e-4
    assert compiling >= 3 * loading


def test_a_browser_runs_gpt2_whose_embedding_is_larger_than_a_binding(chromium, site):
    model, inputs, sizes = gpt2()
    torch_webgpu.export(model, inputs, site / "gpt2", sizes)
    chromium.load("gpt2")
    ids = torch.tensor([[50256, 11, 48000, 262]])
    with torch.no_grad():
        assert relative_error(chromium.run({"input_ids": ids})["output"], model(ids)) < 1e-4
