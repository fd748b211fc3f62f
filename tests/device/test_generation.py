"""Language models generate on the device. `pytest -m slow tests/device` runs pretrained ones."""

import itertools

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import chat
import fine_tune
import generate_text
import torch_webgpu
from support.decoders import tiny_decoder
from support.on_device import DEVICE


def greedy(model, prompt, count, **options):
    lengths = {"min_new_tokens": count, "max_new_tokens": count}
    return model.generate(prompt, do_sample=False, pad_token_id=0, **lengths, **options).tolist()


def compiled_steps(model, prompt, expected):
    """Checks the tokens of a compiled forward, and returns the dispatches of its last step."""
    steps, forward = [], torch.compile(model.forward, backend="webgpu", fullgraph=True)

    def counting(*args, **kwargs):
        steps.append(torch_webgpu.stats())
        result = forward(*args, **kwargs)
        steps[-1]["in_forward"] = torch_webgpu.stats()["dispatches"] - steps[-1]["dispatches"]
        return result

    model.forward = counting
    counting.__wrapped__ = forward
    count = len(expected[0]) - prompt.shape[1]
    options = {"cache_implementation": "static", "disable_compile": True}
    assert greedy(model, prompt, count, **options) == expected
    for before, after in itertools.pairwise(steps[2:]):
        assert sum(after[key] - before[key] for key in after if key.endswith("loaded")) < 4096
    return steps[-1]["in_forward"]


def check_generation(model, prompt, count):
    expected = greedy(model, prompt, count)
    model, prompt = model.to(DEVICE), prompt.to(DEVICE)
    assert greedy(model, prompt, count) == expected

    def sample(seed):
        torch.manual_seed(seed)
        options = {"do_sample": True, "top_p": 0.95, "max_new_tokens": 4, "pad_token_id": 0}
        return model.generate(prompt, **options).tolist()

    assert sample(0) == sample(0) != sample(1)
    compiled_steps(model, prompt, expected)


def test_generate_gives_the_tokens_of_the_cpu():
    check_generation(tiny_decoder("llama", 2), torch.tensor([[3, 9, 27, 17]]), 8)


@pytest.mark.parametrize("kind", ["llama", "qwen2"])
def test_a_decoder_layer_takes_at_most_six_kernels_a_token(kind):
    def dispatches(layers):
        torch.compiler.reset()
        model, prompt = tiny_decoder(kind, layers), torch.tensor([[3, 9, 27]])
        expected = greedy(model, prompt, 4)
        return compiled_steps(model.to(DEVICE), prompt.to(DEVICE), expected)

    assert dispatches(3) - dispatches(2) <= 6


@pytest.mark.slow
@pytest.mark.pretrained
@pytest.mark.parametrize("name", [generate_text.MODEL, chat.MODEL])
def test_pretrained_models_give_the_tokens_of_the_cpu(name):
    prompt = AutoTokenizer.from_pretrained(name)(generate_text.PROMPT, return_tensors="pt")
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    check_generation(model, prompt["input_ids"], 32)


@pytest.mark.slow
@pytest.mark.pretrained
def test_fine_tuning_follows_the_cpu():
    ours, theirs = (fine_tune.fine_tune(device, 4) for device in (DEVICE, "cpu"))
    assert ours == pytest.approx(theirs, rel=1e-4)
