"""Loading, pipelines and generation."""

import numpy as np
import pytest
import tiny
import torch
import transformers
from comparing import DEVICE, assert_near, devices_of, gradients_of, on_gpu
from transformers import AutoModelForCausalLM, BitsAndBytesConfig, pipeline

from support.helpers import counted


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.saved(tiny.decoder(), tmp_path_factory.mktemp("llama"))


def logits(model, device=DEVICE):
    with torch.no_grad():
        return model(tiny.PROMPT.to(device)).logits


@pytest.mark.parametrize(
    "device_map", [pytest.param(DEVICE, marks=pytest.mark.slice), "auto", "sequential", 0]
)
def test_a_device_map_loads_onto_the_gpu(folder, device_map):
    model = AutoModelForCausalLM.from_pretrained(folder, device_map=device_map)
    assert devices_of(model) == {DEVICE}
    with on_gpu():
        assert tiny.greedy(model) == tiny.greedy(tiny.decoder())


def test_loading_takes_no_more_memory_than_the_weights(folder):
    torch.webgpu.empty_cache()
    before = torch.webgpu.memory_reserved()
    model = AutoModelForCausalLM.from_pretrained(folder, device_map=DEVICE)
    assert torch.webgpu.memory_reserved() - before < 1.5 * model.get_memory_footprint()


def test_bfloat16(folder):
    ours, theirs = (
        AutoModelForCausalLM.from_pretrained(folder, device_map=place, dtype=torch.bfloat16)
        for place in (DEVICE, "cpu")
    )
    with on_gpu():
        actual = logits(ours)
    assert actual.dtype == torch.bfloat16
    assert_near(actual, logits(theirs, "cpu"), torch.bfloat16)


@pytest.mark.parametrize("rest", ["cpu", "disk"])
def test_layers_that_are_offloaded_run_on_the_gpu(folder, tmp_path, rest):
    names = ["model.embed_tokens", "model.rotary_emb", "model.layers.0", "model.norm", "lm_head"]
    device_map = dict.fromkeys(names, DEVICE) | {"model.layers.1": rest}
    model = AutoModelForCausalLM.from_pretrained(
        folder, device_map=device_map, offload_folder=tmp_path
    )
    seen = []
    model.model.layers[1].mlp.register_forward_hook(lambda *call: seen.append(call[-1].device.type))
    with on_gpu():
        assert tiny.greedy(model) == tiny.greedy(tiny.decoder())
    assert set(seen) == {DEVICE}


def test_a_memory_budget_splits_the_model(folder):
    budget = {0: int(0.95 * tiny.decoder().get_memory_footprint()), "cpu": "1GiB"}
    options = {"device_map": "auto", "max_memory": budget}
    generator = pipeline("text-generation", folder, model_kwargs=options)
    assert set(generator.model.hf_device_map.values()) == {0, "cpu"}
    settings = {"do_sample": False, "max_new_tokens": 3}
    with on_gpu():
        text = generator("a b c", **settings)
    assert text == pipeline("text-generation", folder, device="cpu")("a b c", **settings)


@pytest.mark.parametrize("checkpointing", [False, True])
def test_a_loaded_model_is_moved_and_trained(folder, checkpointing):
    def gradients(device):
        model = AutoModelForCausalLM.from_pretrained(folder).to(device).train()
        if checkpointing:
            model.gradient_checkpointing_enable()
        model(tiny.PROMPT.to(device), labels=tiny.PROMPT.to(device)).loss.backward()
        return gradients_of(model)

    with on_gpu():
        assert_near(gradients(DEVICE), gradients("cpu"))


def test_a_model_on_the_gpu_is_saved(tmp_path):
    tiny.decoder(tie_word_embeddings=True).to(DEVICE).save_pretrained(tmp_path)
    expected = logits(tiny.decoder(tie_word_embeddings=True), "cpu")
    assert torch.equal(logits(AutoModelForCausalLM.from_pretrained(tmp_path), "cpu"), expected)


@pytest.mark.parametrize("nested", [False, True])
def test_a_bitsandbytes_nf4_checkpoint(folder, tmp_path, nested):
    pytest.importorskip("bitsandbytes")
    nf4 = BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=nested
    )
    theirs = AutoModelForCausalLM.from_pretrained(folder, quantization_config=nf4, device_map="cpu")
    theirs.save_pretrained(tmp_path)
    # In evaluation, some CPUs repack the weights and compute in bfloat16.
    expected = logits(theirs.train(), "cpu")
    stored = AutoModelForCausalLM.from_pretrained(tmp_path, device_map=DEVICE)
    assert stored.model.layers[0].mlp.up_proj.weight.dtype == torch.uint8
    with on_gpu():
        assert_near(logits(stored), expected)


def test_bitsandbytes_quantizes_on_the_gpu(folder):
    pytest.importorskip("bitsandbytes")
    options = {
        "quantization_config": BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
    }
    theirs = AutoModelForCausalLM.from_pretrained(folder, device_map="cpu", **options)
    with on_gpu():
        ours = AutoModelForCausalLM.from_pretrained(folder, **options)
    assert_near(logits(ours), logits(theirs.train(), "cpu"))


@pytest.mark.parametrize("options", [{}, {"device": 0}, {"device": DEVICE}, {"device_map": "auto"}])
def test_a_pipeline_takes_the_gpu(tmp_path, options):
    folder = tiny.saved(tiny.encoder(transformers.AutoModelForSequenceClassification), tmp_path)

    def scores(**options):
        answers = pipeline("text-classification", folder, **options)(["a b c", "d e"], batch_size=2)
        return [answer["score"] for answer in answers]

    with on_gpu():
        assert_near(scores(**options), scores(device="cpu"))


@pytest.mark.parametrize("options", [{"device": "cpu"}, {"device": -1}, {"device_map": "cpu"}])
def test_a_pipeline_that_is_given_the_cpu_stays_there(folder, options):
    with counted() as rise:
        pipeline("text-generation", folder, **options)("a b", max_new_tokens=2)
    assert rise["dispatches"] == 0


def test_speech_recognition():
    extractor = transformers.WhisperFeatureExtractor(feature_size=8, chunk_length=1)
    sound = np.random.default_rng(0).normal(size=16000).astype(np.float32)

    def tokens(device):
        inputs = extractor(sound, sampling_rate=16000, return_tensors="pt").to(device)
        return tiny.whisper().to(device).generate(**inputs, max_new_tokens=5).tolist()

    with on_gpu():
        assert tokens(DEVICE) == tokens("cpu")


def test_an_image_processor_works_on_the_gpu():
    processor = transformers.ViTImageProcessor(size={"height": 8, "width": 8})
    image = torch.rand(3, 12, 10)
    with on_gpu(least=2):
        actual = processor(image, device=DEVICE, return_tensors="pt").pixel_values
    assert_near(actual, processor(image, return_tensors="pt").pixel_values)


def test_a_static_cache_compiles_the_step():
    model, steps = tiny.decoder().to(DEVICE), []

    def dispatches(**options):
        with on_gpu() as rise:
            steps.append(tiny.greedy(model, cache_implementation="static", **options))
        return rise["dispatches"]

    assert dispatches() < dispatches(disable_compile=True) / 2
    assert steps == 2 * [tiny.greedy(tiny.decoder())]


@pytest.mark.parametrize("in_place", [False, True])
def test_a_forward_that_the_user_compiled_is_not_compiled_again(in_place):
    model, graphs = tiny.decoder().to(DEVICE), []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    if in_place:
        model.compile(backend=backend)
    else:
        model.forward = torch.compile(model.forward, backend=backend)
    with on_gpu():
        assert tiny.greedy(model, cache_implementation="static") == tiny.greedy(tiny.decoder())
    assert graphs
    assert not hasattr(model, "_compiled_call")


def test_a_static_cache_compiles_nothing_on_the_cpu():
    model = tiny.decoder()
    tiny.greedy(model, cache_implementation="static")
    assert not hasattr(model, "_compiled_call")


@pytest.mark.parametrize(
    "options",
    [
        {"num_beams": 3},
        {"repetition_penalty": 1.3, "no_repeat_ngram_size": 2},
        {"prompt_lookup_num_tokens": 2},
        {"cache_implementation": "offloaded"},
        {"cache_implementation": "offloaded_static", "disable_compile": True},
    ],
    ids=lambda options: "-".join(map(str, next(iter(options.items())))),
)
def test_ways_to_generate(options):
    with on_gpu():
        actual = tiny.greedy(tiny.decoder().to(DEVICE), **options)
    options = {name: value for name, value in options.items() if name != "cache_implementation"}
    assert actual == tiny.greedy(tiny.decoder(), **options)


def test_a_mixture_of_experts():
    model = tiny.decoder("mixtral", num_local_experts=4, num_hidden_layers=1)
    expected = logits(model, "cpu")
    with on_gpu():
        assert_near(logits(model.to(DEVICE)), expected)
        assert_near(logits(torch.compile(model)), expected)


def test_a_mixture_of_experts_decodes_in_one_graph():
    model = tiny.decoder("mixtral", num_local_experts=4)
    expected, whole = tiny.greedy(model), transformers.CompileConfig(fullgraph=True)
    with on_gpu():
        actual = tiny.greedy(model.to(DEVICE), cache_implementation="static", compile_config=whole)
    assert actual == expected


def test_linear_attention():
    heads = {f"linear_num_{kind}_heads": 2 for kind in ("key", "value")}
    widths = {f"linear_{kind}_head_dim": 8 for kind in ("key", "value")}
    kinds = ["linear_attention", "full_attention"]
    model = tiny.decoder("qwen3_5_text", head_dim=32, layer_types=kinds, **heads, **widths)
    expected = tiny.greedy(model)
    with on_gpu():
        assert tiny.greedy(model.to(DEVICE)) == expected


def test_new_tokens_get_the_mean_embedding():
    model = tiny.decoder(vocab_size=256).to(DEVICE)
    with on_gpu():
        table = model.resize_token_embeddings(258).weight
    # They are drawn round the mean, with a billionth of the old tokens' variance.
    spread = (1e-9**0.5) * table[:256].std().item()
    assert 0 < (table[256:] - table[:256].mean(0)).abs().max().item() < 6 * spread
