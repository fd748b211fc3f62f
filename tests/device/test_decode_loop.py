"""`torch_webgpu.generate` against transformers' own loop on the CPU."""

import concurrent.futures
import contextlib
import copy
import functools

import pytest
import tokenizers
import torch
import transformers as hf
from torch.multiprocessing.reductions import StorageWeakRef
from torchao.quantization import Int8WeightOnlyConfig, quantize_

import torch_webgpu
from support.decoders import RECURRENT, tiny_decoder, tiny_multimodal
from support.helpers import counted, matmul_precision
from support.on_device import DEVICE
from support.packed import random_blocks
from torch_webgpu import _native
from torch_webgpu._generation import api, decoder, forward, programs
from torch_webgpu.packed import PackedLinear

PROMPT = torch.tensor([[3, 9, 27, 17, 51, 25]])
BATCH = torch.tensor([[3, 9, 27, 17, 51], [0, 0, 0, 8, 40], [0, 7, 7, 30, 12]])
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def reasons(monkeypatch):
    """Why calls went to the ordinary loop. A test that expects one takes it off the list."""
    found = []
    monkeypatch.setattr(api, "_report", found.append)
    yield found
    assert not found


@functools.cache
def pair(kind="llama", layers=1):
    torch.manual_seed(0)
    model = tiny_decoder(kind, layers)
    return model, copy.deepcopy(model).to(DEVICE)


def check(models, prompt=PROMPT, count=10, **options):
    options |= {"max_new_tokens": count}
    expected = models[0].generate(prompt, **options)
    moved = {name: x.to(DEVICE) if torch.is_tensor(x) else x for name, x in options.items()}
    with counted() as rise:
        actual = torch_webgpu.generate(models[1], prompt.to(DEVICE), **moved)
    assert actual.device.type == DEVICE
    assert actual.tolist() == expected.tolist()
    assert rise["dispatches"] and not rise["cpu_fallbacks"]
    return expected[:, prompt.shape[1] :].tolist()


class Recorder:
    def __init__(self):
        self.pieces, self.counters = [], []

    def put(self, tokens):
        self.pieces.append(tokens.tolist())
        self.counters.append({**torch_webgpu.stats(), "buffers": _native.buffers_created()})

    def end(self):
        self.pieces.append("end")


def test_greedy_tokens_are_those_of_the_cpu():
    (tokens,) = check(pair(), min_new_tokens=10)
    assert len(set(tokens)) > 4


@slow
@pytest.mark.parametrize(
    "kind",
    [
        *["llama", "qwen2", "qwen3", "gemma2", "gemma3_text", "phi", "phi3", "mistral"],
        *["mixtral", "qwen3_moe", "gpt2", "gpt_neox", "opt", *RECURRENT],
    ],
)
def test_architectures(kind):
    (tokens,) = check(pair(kind, 2), min_new_tokens=10)
    assert len(set(tokens)) > 2
    check(pair(kind, 2), BATCH, attention_mask=BATCH.ne(0).long())


@slow
@pytest.mark.parametrize("kind", ["gemma3", "qwen3_5"])
def test_a_model_that_also_sees_images_takes_a_text(kind):
    torch.manual_seed(1)
    model = tiny_multimodal(kind)
    (tokens,) = check((model, copy.deepcopy(model).to(DEVICE)), min_new_tokens=10)
    assert len(set(tokens)) > 2
    check((model, copy.deepcopy(model).to(DEVICE)), BATCH, attention_mask=BATCH.ne(0).long())


@slow
@pytest.mark.parametrize("kind", ["llama", "falcon_h1"])
def test_first_calls_on_several_threads(kind):
    def tokens(prompt):
        return torch_webgpu.generate(ours, prompt.to(DEVICE), max_new_tokens=5).tolist()

    model, call = tiny_decoder(kind, 1, vocab_size=70), torch.nn.Module.__call__
    ours, prompts = copy.deepcopy(model).to(DEVICE), [PROMPT, PROMPT.repeat(2, 1), PROMPT[:, 1:]]
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        found = list(pool.map(tokens, prompts))
    assert found == [model.generate(each, max_new_tokens=5).tolist() for each in prompts]
    assert torch.nn.Module.__call__ is call


@slow
def test_layers_that_read_the_keys_of_others():
    check(pair("gemma4_text", 4), min_new_tokens=10)
    check(pair("gemma4_text", 4), BATCH, attention_mask=BATCH.ne(0).long())


@pytest.mark.parametrize("kind", ["lfm2", *(pytest.param(k, marks=slow) for k in RECURRENT[1:])])
def test_states_outlast_a_cache_that_grows(kind, monkeypatch):
    monkeypatch.setattr(decoder, "PAGE", 8)
    (tokens,) = check(pair(kind, 2), PROMPT[:, :1], 20, min_new_tokens=20)
    assert len(set(tokens)) > 4


@slow
def test_states_outside_the_cache_go_to_the_ordinary_loop(reasons):
    check(pair("recurrent_gemma", 2), count=4)
    assert "outside its cache" in reasons.pop()


@slow
@pytest.mark.parametrize("kind", ["qwen2", "gemma3_text", "mixtral", "gpt2"])
def test_copying_repeated_calls_changes_no_kernel(kind, monkeypatch):
    def kernels():
        snapshot = api.Snapshot(pair(kind, 2)[1])
        compiled = (
            forward.Forward(snapshot).program(snapshot, (1, n, 1024), False) for n in (1, 64)
        )
        return [each.compiled.program.text() for each in compiled]

    copied = kernels()
    monkeypatch.setattr(programs, "CopyingRepeatedCalls", contextlib.nullcontext)
    assert copied == kernels()


def test_decoding_compiles_nothing_and_allocates_nothing():
    recorder, options = Recorder(), {"min_new_tokens": 72, "max_new_tokens": 72}
    torch_webgpu.generate(pair()[1], PROMPT.to(DEVICE), streamer=recorder, **options)
    # By its second token, the host has started as many readbacks as it ever has at once.
    before, after = recorder.counters[2], recorder.counters[66]
    for name in ("pipelines_compiled", "plans_made", "buffers", "bytes_uploaded"):
        assert after[name] == before[name], name
    assert after["bytes_downloaded"] - before["bytes_downloaded"] == 64 * 8


def test_the_gpu_is_given_work_beyond_the_token_that_the_host_sees():
    recorder = Recorder()
    options = {"min_new_tokens": 6, "max_new_tokens": 6, "streamer": recorder}
    torch_webgpu.generate(pair()[1], PROMPT.to(DEVICE), **options)
    dispatches = [each["dispatches"] for each in recorder.counters]
    assert dispatches[-4] < dispatches[-3] == dispatches[-1]


def test_a_new_prompt_length_compiles_nothing():
    check(pair(), count=3)
    with counted() as rise:
        for length in (2, 11, 40, 64):
            check(pair(), torch.randint(3, 64, (1, length)), count=3)
    assert rise["pipelines_compiled"] == 0


@slow
@pytest.mark.parametrize(("length", "count"), [(1, 4), (65, 4), (512, 4), (600, 4), (1024, 3)])
def test_prompts_of_one_token_and_of_several_chunks(length, count):
    check(pair(), torch.randint(3, 64, (1, length)), count)


@slow
@pytest.mark.parametrize("kind", ["llama", "falcon_h1"])
def test_a_full_cache_grows(kind, monkeypatch):
    monkeypatch.setattr(decoder, "PAGE", 8)
    monkeypatch.setattr(decoder, "CHUNKS", (4, 8))
    check(pair(kind), BATCH, 30, attention_mask=BATCH.ne(0).long(), min_new_tokens=30)


@slow
def test_sequences_end_at_their_own_tokens():
    options = {"attention_mask": BATCH.ne(0).long()}
    free = check(pair(), BATCH, eos_token_id=None, **options)
    ends = [free[0][1], free[1][3], free[2][5]]
    ended = check(pair(), BATCH, eos_token_id=ends, **options)
    assert len(ended[0]) <= 6 and ended[0][-1] == 0
    assert check(pair(), BATCH, eos_token_id=ends, min_new_tokens=4, **options) != ended


def test_a_streamer_gets_what_it_would_from_transformers():
    end = check(pair())[0][3]
    ours, theirs, options = Recorder(), Recorder(), {"max_new_tokens": 10, "eos_token_id": end}
    pair()[0].generate(PROMPT, streamer=theirs, **options)
    torch_webgpu.generate(pair()[1], PROMPT.to(DEVICE), streamer=ours, **options)
    assert ours.pieces == theirs.pieces


@slow
def test_stop_strings_and_criteria_of_the_user():
    letters = [chr(ord("0") + number) for number in range(64)]
    core = tokenizers.Tokenizer(tokenizers.models.BPE({c: n for n, c in enumerate(letters)}, []))
    core.decoder = tokenizers.decoders.Fuse()
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=core)
    (free,) = check(pair())
    stop = tokenizer.decode(free[3:5])
    assert check(pair(), stop_strings=[stop], tokenizer=tokenizer) == [free[:5]]

    class AtToken(hf.StoppingCriteria):
        def __call__(self, tokens, scores):
            return tokens[:, -1] == free[2]

    assert check(pair(), stopping_criteria=[AtToken()]) == [free[: free.index(free[2]) + 1]]


@slow
def test_penalties_and_forbidden_tokens():
    (free,) = check(pair(), count=16)
    for options in [
        {"repetition_penalty": 3.0},
        {"suppress_tokens": free[1:3]},
        {"begin_suppress_tokens": free[:1]},
    ]:
        assert check(pair(), count=16, **options) != [free]
    check(pair(), BATCH, attention_mask=BATCH.ne(0).long(), repetition_penalty=1.5)


def test_it_serves_as_custom_generate():
    options = {"max_new_tokens": 6}
    actual = pair()[1].generate(PROMPT.to(DEVICE), custom_generate=torch_webgpu.generate, **options)
    assert actual.tolist() == pair()[0].generate(PROMPT, **options).tolist()


@slow
@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"num_beams": 2}, "beam_search"),
        ({"no_repeat_ngram_size": 1}, "NoRepeatNGram"),
        ({"prompt_lookup_num_tokens": 2}, "assisted"),
        ({"use_cache": False}, "use_cache"),
    ],
)
def test_other_settings_go_to_the_ordinary_loop(options, reason, reasons):
    (expected,) = check(pair(), count=5, **options)
    assert reason in reasons.pop()
    options = options | {"max_new_tokens": 5, "custom_generate": torch_webgpu.generate}
    assert pair()[1].generate(PROMPT.to(DEVICE), **options)[0, -5:].tolist() == expected
    assert reason in reasons.pop()


@slow
def test_a_changed_model_is_noticed(reasons):
    models = [copy.deepcopy(each) for each in pair()]
    results = [check(models)]
    for change in [
        lambda model: model.model.layers[0].mlp.down_proj.weight.data.neg_(),
        lambda model: setattr(model.lm_head, "weight", torch.nn.Parameter(-model.lm_head.weight)),
        lambda model: setattr(model.model.layers[0].self_attn, "scaling", -1.0),
        lambda model: model.lm_head.register_forward_hook(lambda *given: -given[-1]),
    ]:
        for model in models:
            change(model)
        results.append(check(models))
        assert results[-1] != results[-2]
    assert "hooks" in reasons.pop()


@slow
def test_a_model_that_branches_on_data_goes_to_the_ordinary_loop(reasons):
    model = tiny_decoder("llama", 1, rope_parameters={"rope_type": "dynamic", "factor": 2.0})
    check((model, copy.deepcopy(model).to(DEVICE)), count=3)
    assert "cannot be traced" in reasons.pop()


def test_a_model_that_deep_copies_a_tensor_duplicates_no_weak_reference(monkeypatch):
    """A duplicate would release its storage twice, and the process would crash some time later."""

    class Copying(torch.nn.Module):
        def forward(self, x):
            return copy.deepcopy([x])[0].mul_(2) - x

    def spy(reference, memo):
        duplicated.append(reference)
        return reference

    duplicated, model = [], tiny_decoder("llama", 1)
    monkeypatch.setattr(StorageWeakRef, "__deepcopy__", spy, raising=False)
    model.model.norm = torch.nn.Sequential(model.model.norm, Copying())
    check((model, copy.deepcopy(model).to(DEVICE)), count=3)
    assert not duplicated


@slow
def test_the_newer_switch_for_tf32_is_accepted():
    with matmul_precision("highest"):
        torch.backends.cuda.matmul.fp32_precision = "tf32"
        check(pair(), count=3)


@slow
def test_local_attention_goes_to_the_ordinary_loop(reasons):
    model = tiny_decoder("gpt_neo", 1, attention_types=[[["local"], 1]], window_size=8)
    check((model, copy.deepcopy(model).to(DEVICE)), count=4)
    assert "local attention" in reasons.pop()


@slow
def test_bert_goes_to_the_ordinary_loop_unless_it_is_a_decoder(reasons):
    for is_decoder in True, False:
        model = tiny_decoder("bert", 1, is_decoder=is_decoder)
        check((model, copy.deepcopy(model).to(DEVICE)), count=4)
    assert "not causal" in reasons.pop()


@slow
def test_longrope_goes_to_the_ordinary_loop(reasons):
    rope = {"rope_type": "longrope", "factor": 2.0, "original_max_position_embeddings": 8}
    rope |= {"short_factor": [1.0] * 4, "long_factor": [3.0] * 4}
    model = tiny_decoder("llama", 1, rope_parameters=rope)
    check((model, copy.deepcopy(model).to(DEVICE)), count=6)
    assert "LongRoPE" in reasons.pop()


@slow
@pytest.mark.filterwarnings("ignore:Position ids are not supported")
def test_only_an_adapter_that_adds_tokens_goes_to_the_ordinary_loop(reasons):
    peft = pytest.importorskip("peft")
    lora = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False)
    for config in lora, peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3):
        assert not reasons
        model = peft.get_peft_model(tiny_decoder("llama", 1), config).eval()
        expected = model.generate(input_ids=PROMPT, max_new_tokens=4)
        actual = torch_webgpu.generate(
            model.to(DEVICE), input_ids=PROMPT.to(DEVICE), max_new_tokens=4
        )
        assert actual.tolist() == expected.tolist()
    assert "from outside" in reasons.pop()


@slow
def test_packed_weights_and_16_bits():
    """Rounding may change a token, so each must be near the best of the CPU's logits."""
    model = tiny_decoder("llama", 1, hidden_size=64, intermediate_size=64).half()
    model.lm_head = PackedLinear.from_gguf(random_blocks("Q8_0", 64, 64), "Q8_0").half()
    ours, options = copy.deepcopy(model).to(DEVICE), {"max_new_tokens": 6, "eos_token_id": None}
    tokens = torch_webgpu.generate(ours, PROMPT.to(DEVICE), **options).cpu()
    logits = model(tokens[:, :-1]).logits[0, -6:].float()
    gaps = logits.amax(1) - logits.gather(1, tokens[0, -6:, None])[:, 0]
    assert gaps.max() <= 8 * torch.finfo(torch.float16).eps * logits.abs().max()


@slow
def test_a_tensor_subclass_as_a_weight():
    model = tiny_decoder("llama", 1)
    quantize_(model, Int8WeightOnlyConfig())
    check((model, copy.deepcopy(model).to(DEVICE)), count=5)


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"temperature": 0.7, "top_k": 8, "top_p": 0.9}),
        pytest.param({"temperature": 2.0, "top_k": 0}, marks=slow),
        pytest.param({"top_k": 0, "top_p": 0.6}, marks=slow),
        pytest.param({"top_k": 0, "min_p": 0.02, "repetition_penalty": 2.0}, marks=slow),
        pytest.param({"top_k": 3}, marks=slow),
    ],
    ids=str,
)
def test_sampled_tokens_follow_the_distribution(options):
    """Each token's count is binomial, and lies within five standard deviations of its mean."""
    draws, logits = 2000, (torch.randn(64) * 4).round() / 2
    if "top_p" in options:
        logits = torch.randn(64) * 2  # Which of some tied tokens fall under the cut is not defined.
    seen = {}

    def prepared(model, tokens, logits_processor, **others):
        seen.update(processors=logits_processor)

    pair()[0].generate(
        PROMPT, do_sample=True, max_new_tokens=1, custom_generate=prepared, **options
    )
    odds = seen["processors"](PROMPT, logits[None].clone())[0].softmax(0)
    sampler, on_gpu = api.Sampler(seen["processors"], True), logits.repeat(draws, 1).to(DEVICE)
    if "repetition_penalty" in options:
        seen["processors"][0].prompt_ignore_length = None
    state = [torch.zeros(shape, dtype=torch.int64).to(DEVICE) for shape in [(draws, 1)] * 2 + [()]]
    sampler.begin(PROMPT.repeat(draws, 1), on_gpu)
    tokens = sampler.choose(on_gpu, decoder.Step(*state, None, None)).cpu()
    counts = torch.bincount(tokens.flatten(), minlength=64)
    assert (counts[odds == 0] == 0).all() and (odds > 0).sum() > 1
    assert ((counts - draws * odds).abs() <= 5 * (draws * odds * (1 - odds)).sqrt() + 1).all()


@slow
def test_sampling_follows_the_seed_and_new_numbers_compile_nothing():
    def sample(seed, temperature=1.5, top_p=0.95):
        torch.manual_seed(seed)
        options = {"temperature": temperature, "top_p": top_p, "max_new_tokens": 8}
        return torch_webgpu.generate(
            pair()[1], PROMPT.to(DEVICE), do_sample=True, **options
        ).tolist()

    assert sample(0) == sample(0) != sample(1)
    with counted() as rise:
        coldest = sample(0, 1e-4, 0.5)
    assert rise["pipelines_compiled"] == 0
    assert coldest == pair()[0].generate(PROMPT, max_new_tokens=8).tolist()


@slow
def test_bad_input_raises_before_a_token_is_streamed():
    with pytest.raises(ValueError, match=r"not on the GPU.*Fix:"):
        torch_webgpu.generate(pair()[0], PROMPT)
    with pytest.raises(TypeError, match="Fix:"):
        torch_webgpu.generate(torch.nn.Linear(2, 2), PROMPT)
    recorder, bad = Recorder(), torch.tensor([[3, 64]])
    with pytest.raises(IndexError):
        torch_webgpu.generate(pair()[1], bad.to(DEVICE), max_new_tokens=9, streamer=recorder)
    assert recorder.pieces == [bad.tolist()]
    check(pair())
    options = {"do_sample": True, "max_new_tokens": 2, "suppress_tokens": list(range(64))}
    with pytest.raises(RuntimeError, match=r"no token to sample.*Fix:"):
        torch_webgpu.generate(pair()[1], PROMPT.to(DEVICE), **options)
