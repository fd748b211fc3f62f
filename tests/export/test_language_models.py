"""A causal LM exports with its cache and its sampling, and gives the CPU's tokens."""

import copy

import pytest
import torch
import transformers as hf

import torch_webgpu
from support.decoders import RECURRENT, tiny_decoder
from torch_webgpu._export.tasks.language import LanguageModel
from torch_webgpu._packed.quantizing import quantized

PROMPT = [5, 9, 33, 7, 21, 3, 60]
KINDS = ["llama", "qwen2", "qwen3", "gemma2", "gemma3_text", "phi", "phi3", "mixtral", "gpt2"]


def prefill(file, tokens, start=0):
    file["prefill"](torch.tensor(tokens, dtype=torch.int32), torch.tensor(start, dtype=torch.int32))


def greedy_tokens(file, count, penalty=1.0):
    tokens = []
    for _ in range(count):
        tokens += file["greedy"](torch.tensor(penalty))["token"].tolist()
        file["decode"]()
    return tokens


def cpu_tokens(model, prompt, count, **settings):
    ids = torch.tensor([prompt])
    settings |= {"max_new_tokens": count, "do_sample": False, "eos_token_id": -1}
    mask = torch.ones_like(ids)
    return model.generate(ids, attention_mask=mask, **settings)[0, len(prompt) :].tolist()


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    torch.manual_seed(0)
    model, path = tiny_decoder("llama", 1, vocab_size=200), tmp_path_factory.mktemp("lm") / "model"
    torch_webgpu.export(model, path, context=24)
    return model, torch_webgpu.load(path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "quantize"),
    [*((kind, None) for kind in KINDS), ("llama", "int4"), ("mixtral", "int4"), ("gpt2", "int8")],
)
def test_an_architecture_gives_the_cpus_greedy_tokens(kind, quantize, path):
    model = tiny_decoder(kind, 2, intermediate_size=64)
    before = copy.deepcopy(model)
    torch_webgpu.export(model, path, context=32, quantize=quantize)
    assert str(model) == str(before) and vars(model.config) == vars(before.config)

    file = torch_webgpu.load(path)
    for start, end in (0, 4), (4, 5), (5, 7):
        prefill(file, PROMPT[start:end], start)
    expected = cpu_tokens(quantized(model, quantize), PROMPT, 12)
    assert greedy_tokens(file, 12) == expected and len(set(expected)) > 2


@pytest.mark.slow
def test_layers_that_read_the_keys_of_others(path):
    model = tiny_decoder("gemma4_text", 4)
    torch_webgpu.export(model, path, context=32)
    prefill(file := torch_webgpu.load(path), PROMPT)
    assert greedy_tokens(file, 12) == cpu_tokens(model, PROMPT, 12)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "quantize"), [*((kind, None) for kind in RECURRENT), ("qwen3_5_text", "int4")]
)
def test_a_recurrent_model_goes_back_only_to_its_checkpoint_or_its_start(kind, quantize, path):
    def read(tokens, start):
        chunk = 3 if kind == "lfm2" else 1
        for at in range(start, len(tokens), chunk):
            prefill(file, tokens[at : at + chunk], at)

    model = tiny_decoder(kind, 2)
    torch_webgpu.export(model, path, context=32, quantize=quantize)
    model, file, other = quantized(model, quantize), torch_webgpu.load(path), [*PROMPT[:4], 8, 11]
    read(PROMPT[:4], 0)
    file["checkpoint"]()
    read(PROMPT, 4)
    with pytest.raises(IndexError):
        read(other, 4)
    assert greedy_tokens(file, 12) == cpu_tokens(model, PROMPT, 12)
    file["rewind"]()
    read(other, 4)
    assert greedy_tokens(file, 12, 2.0) == cpu_tokens(model, other, 12, repetition_penalty=2.0)
    read(PROMPT[2:], 0)
    assert greedy_tokens(file, 12) == cpu_tokens(model, PROMPT[2:], 12)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "chunk"),
    [
        (lambda states, cache: None, 15),
        (lambda states, cache: states.shape[1] > 5 and states.relu_(), 1),
        (lambda states, cache: states.shape[1] > 1 and cache.layers[0].conv_states[0].zero_(), 1),
    ],
    ids=["plain", "branches on the length", "forgets its state"],
)
def test_a_convolution_gets_several_tokens_only_if_that_gives_the_same(change, chunk):
    def forward(hidden_states, cache, **options):
        change(hidden_states, cache)
        return inner(hidden_states, cache=cache, **options)

    model = tiny_decoder("lfm2", 2)
    layer = model.model.layers[0].conv
    inner, layer.forward = layer.forward, forward
    assert LanguageModel(model, 16).chunk == chunk


def test_a_state_that_does_not_start_as_zeros_is_refused(path):
    def forward(hidden_states, cache, **options):
        is_first = not cache.has_previous_state(0)
        return inner(hidden_states + is_first, cache=cache, **options)

    model = tiny_decoder("lfm2", 2)
    layer = model.model.layers[0].conv
    inner, layer.forward = layer.forward, forward
    with pytest.raises(NotImplementedError, match=r"start from zeros.*Fix:"):
        torch_webgpu.export(model, path)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["dynamic", "longrope"])
def test_rope_that_depends_on_the_length(kind, path):
    rope = {"rope_type": kind, "rope_theta": 100.0, "factor": 2.0}
    if kind == "longrope":
        rope |= {"original_max_position_embeddings": 32}
        rope |= {"short_factor": [1.5] * 4, "long_factor": [4.0] * 4}
    model = tiny_decoder("llama", 1, rope_parameters=rope, max_position_embeddings=64)
    torch_webgpu.export(model, path, context=32)
    prefill(file := torch_webgpu.load(path), PROMPT)
    assert greedy_tokens(file, 8) == cpu_tokens(model, PROMPT, 8)


def test_a_new_prompt_overwrites_the_old_and_only_its_own_tokens_are_penalized(llama):
    model, file = llama
    prefill(file, PROMPT)
    plain = greedy_tokens(file, 14)
    assert plain == cpu_tokens(model, PROMPT, 14)

    prefill(file, PROMPT[3:], 3)
    penalized = greedy_tokens(file, 14, penalty=0.4)
    assert penalized == cpu_tokens(model, PROMPT, 14, repetition_penalty=0.4) != plain

    with pytest.raises(IndexError):
        prefill(file, PROMPT, 18)
    prefill(file, PROMPT[-1:], 6)
    assert greedy_tokens(file, 3) == plain[:3]


def sample(file, temperature=1.0, top_k=0, top_p=1.0, min_p=0.0):
    numbers = [temperature, top_k, top_p, min_p, 1.0]
    kinds = [torch.int32 if type(each) is int else torch.float32 for each in numbers]
    settings = (torch.tensor(each, dtype=kind) for each, kind in zip(numbers, kinds, strict=True))
    return file["sample"](*settings)["token"].item()


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"top_k": 5, "temperature": 2.0},
        {"top_p": 0.4},
        {"min_p": 0.3},
        {"top_k": 1},
        # So hot that the least likely tokens have their share.
        {"temperature": 99.0},
        {"top_k": 170, "temperature": 99.0},
        {"top_p": 0.9, "temperature": 99.0},
        {"top_k": 9999, "temperature": 99.0},
    ],
)
def test_sampling_follows_transformers_distribution(llama, settings):
    model, file = llama
    with torch.no_grad():
        logits = model(torch.tensor([PROMPT])).logits[:, -1]
    warpers = [
        hf.TemperatureLogitsWarper(settings.get("temperature", 1.0)),
        hf.TopKLogitsWarper(settings.get("top_k", 200)),
        hf.TopPLogitsWarper(settings.get("top_p", 1.0)),
        hf.MinPLogitsWarper(settings.get("min_p", 0.0)),
    ]
    odds = hf.LogitsProcessorList(warpers)(None, logits).softmax(-1)[0]

    prefill(file, PROMPT)
    draws = 400
    counts = torch.tensor([sample(file, **settings) for _ in range(draws)]).bincount(minlength=200)
    assert not counts[odds == 0].any()
    # The five likeliest alone, and then in groups that are large enough to judge.
    order, groups = odds.argsort(descending=True), [1] * 5 + [35, 44, 44, 42, 30]
    counts, shares = (
        torch.stack([group.sum() for group in each[order].split(groups)]) for each in (counts, odds)
    )
    deviation = (draws * shares * (1 - shares)).sqrt()
    assert ((counts - draws * shares).abs() <= 5 * deviation).all()
    assert sample(file, temperature=0.0) == -1


def test_refusals_name_a_fix(path):
    model, ids = tiny_decoder("llama", 1, max_position_embeddings=16), torch.tensor([PROMPT])
    cache = hf.StaticCache(model.config, max_cache_len=8)
    sizes = {"vocab_size": 8, "num_layers": 1}
    t5 = hf.T5ForConditionalGeneration(hf.T5Config(d_model=8, d_ff=8, d_kv=2, **sizes)).eval()
    griffin = tiny_decoder("recurrent_gemma", 2)
    rope = {"rope_type": "longrope", "rope_theta": 100.0, "original_max_position_embeddings": 8}
    rope |= {"factor": 2.0, "short_factor": [1.5] * 4, "long_factor": [4.0] * 4}
    stretched = tiny_decoder("llama", 1, rope_parameters=rope, max_position_embeddings=16)
    local = tiny_decoder("gpt_neo", 1, attention_types=[[["local"], 1]])
    for arguments, options, kind, cause in [
        ((model, (ids,)), {}, TypeError, "DynamicCache.*Fix:.*no example"),
        ((model, {"input_ids": ids, "cache": cache}), {}, TypeError, "StaticCache.*no example"),
        ((model,), {"context": 17}, ValueError, "17. Fix:.*4 to 16"),
        ((model,), {"quantize": "int3"}, ValueError, "int3.*Fix:.*int4"),
        ((copy.deepcopy(model).train(),), {}, ValueError, "training mode. Fix:"),
        ((stretched,), {"context": 9}, ValueError, "LongRoPE.*Fix:.*at most 8"),
        ((tiny_decoder("llama", 1, is_causal=False),), {}, NotImplementedError, "not causal.*Fix:"),
        ((tiny_decoder("bert", 1),), {}, NotImplementedError, "not causal.*Fix:"),
        ((t5,), {}, NotImplementedError, "has an encoder.*Fix:"),
        ((griffin,), {}, ValueError, r"outside its cache\s+Fix:"),
        ((local,), {}, NotImplementedError, "local attention.*Fix:"),
    ]:
        with pytest.raises(kind, match=cause):
            torch_webgpu.export(*arguments, path, **options)
    assert not path.exists()
