"""The examples' pretrained models agree with eager PyTorch, and really run on the adapter."""

import pytest
import torch

import classify_image
import generate_text
import sentence_similarity
import torch_webgpu
from report import relative_error

pytestmark = pytest.mark.pretrained


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


def counted(function, *args):
    """Returns the call's result, and how much it added to each of the statistics."""
    before = torch_webgpu.stats()
    result = function(*args)
    return result, {key: value - before[key] for key, value in torch_webgpu.stats().items()}


def minilm():
    inputs = sentence_similarity.tokenize(list(sentence_similarity.SENTENCES))
    return sentence_similarity.SentenceEncoder().eval(), inputs


def resnet18():
    model = classify_image.load_model()
    return model, (classify_image.preprocess(model, classify_image.draw_clock()),)


@pytest.mark.parametrize("load", [pytest.param(minilm, marks=pytest.mark.slice), resnet18])
def test_matches_eager_and_uploads_weights_once(load):
    model, inputs = load()
    expected = model(*inputs)
    compiled = torch.compile(model, backend="webgpu", fullgraph=True)

    first, cold = counted(compiled, *inputs)
    second, warm = counted(compiled, *inputs)

    for actual, counts in (first, cold), (second, warm):
        assert actual.shape == expected.shape
        assert relative_error(actual, expected) < 1e-4
        assert counts["dispatches"] > 0
        assert counts["cpu_fallbacks"] == 0
    assert cold["bytes_uploaded"] > sum(weight.nbytes for weight in model.parameters()) / 2
    assert warm["bytes_uploaded"] <= sum(tensor.nbytes for tensor in inputs)


@pytest.mark.parametrize(
    ("layers", "count"),
    [
        pytest.param(1, 4, marks=pytest.mark.slice, id="one layer"),
        pytest.param(None, 32, id="whole"),
    ],
)
def test_gpt2_gives_the_greedy_tokens_of_eager(monkeypatch, layers, count):
    monkeypatch.setattr(generate_text, "NEW_TOKENS", count)
    model = generate_text.load_model()
    model.transformer.h = model.transformer.h[:layers]
    model.config.n_layer = len(model.transformer.h)
    prompt = generate_text.tokenize(generate_text.PROMPT)
    expected = model.generate(prompt, do_sample=False, max_new_tokens=count)[0, prompt.shape[1] :]
    forward = generate_text.compile_forward(model)
    steps = []

    def counted_forward(*args, **kwargs):
        output, counts = counted(lambda: forward(*args, **kwargs))
        steps.append(counts)
        return output

    tokens = generate_text.generate(counted_forward, prompt)

    assert len(tokens) == count
    assert tokens.tolist() == expected.tolist()
    assert all(step["dispatches"] > 0 and step["cpu_fallbacks"] == 0 for step in steps)
    # Once both graphs are compiled, a step sends up its token and the KV cache, and no weight.
    config = model.config
    for length, step in enumerate(steps[2:], start=prompt.shape[1] + 2):
        cache_bytes = 2 * config.n_layer * length * config.n_embd * torch.float32.itemsize
        assert step["bytes_uploaded"] <= cache_bytes
