"""GGUF files load with their weights packed, and give the results of transformers' own loader."""

import random

import gguf
import pytest
import tiny
import torch
from comparing import DEVICE, assert_near, on_gpu
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, GgufConfig

import torch_webgpu
from support.packed import random_blocks
from torch_webgpu._packed.layers import PackedLayer

WIDE = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 128, "num_hidden_layers": 1}
EXPERTS = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 768}
#: By the names of GGUF's architectures.
MODELS = {
    "llama": lambda **more: tiny.decoder(**WIDE | more),
    "gemma3": lambda: tiny.decoder("gemma3_text", **WIDE),
    "qwen3moe": lambda: tiny.decoder("qwen3_moe", **WIDE, **EXPERTS),
    "lfm2": lambda: tiny.decoder("lfm2", **WIDE, block_auto_adjust_ff_dim=False),
}


def write(folder, architecture="llama", formats=("Q4_K", "Q6_K", "Q4_0"), **settings):
    """A file of random blocks, whose matrices take the formats in turn."""
    model = MODELS[architecture](**settings)
    config, writer = model.config, gguf.GGUFWriter(folder / "tiny.gguf", architecture)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(32)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv([1] if architecture == "lfm2" else 1)
    writer.add_key_length(config.head_dim)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(10000.0)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_vocab_size(config.vocab_size)
    writer.add_token_list(tiny.WORDS)
    writer.add_shortconv_l_cache(3)
    writer.add_expert_count(3)
    writer.add_expert_used_count(2)
    writer.add_expert_feed_forward_length(768)
    writer.add_name("tiny")
    (kind,) = (key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names, turn = gguf.get_tensor_name_map(kind, config.num_hidden_layers), 0
    for name, weight in model.named_parameters():
        format, turn = formats[turn % len(formats)], turn + (weight.ndim > 1)
        parts = {names.get_name(name, [".weight"]): weight.detach()}
        if weight.ndim == 3:
            halves = ["gate", "up"] if "gate_up" in name else ["down"]
            keys = [f"blk.0.ffn_{half}_exps.weight" for half in halves]
            parts = dict(zip(keys, weight.chunk(len(keys), 1), strict=True))
        for key, part in parts.items():
            if part.ndim == 1 or "gate_inp" in key:
                writer.add_tensor(key, part.numpy())
                continue
            kind, rows = gguf.GGMLQuantizationType[format], part.shape[:-1]
            if format in ("F16", "TQ2_0"):
                data = gguf.quantize(part.numpy(), kind)
            else:
                data = random_blocks(format, rows.numel(), part.shape[-1]).view(*rows, -1).numpy()
            writer.add_tensor(key, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return folder / "tiny.gguf"


def load(path, place=DEVICE, **options):
    return AutoModelForCausalLM.from_pretrained(
        path.parent, gguf_file=path.name, device_map=place, **options
    )


def unpacked(path, place="cpu"):
    return load(path, place, quantization_config=GgufConfig(dequantize=True))


@torch.no_grad()
def logits(model):
    return model(tiny.PROMPT.to(model.device)).logits


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("llama", {}),
        pytest.param("llama", {"tie_word_embeddings": True}, marks=pytest.mark.slice),
        ("gemma3", {}),
        ("qwen3moe", {}),
        ("lfm2", {}),
    ],
    ids=str,
)
def test_a_file_stays_packed(tmp_path, architecture, settings):
    path = write(tmp_path, architecture, **settings)
    torch.webgpu.synchronize()
    torch.webgpu.reset_peak_memory_stats()
    before, ours = torch.webgpu.memory_allocated(), load(path)
    size = path.stat().st_size
    assert torch.webgpu.memory_allocated() - before <= 1.05 * size
    assert torch.webgpu.max_memory_allocated() - before <= 2 * size
    ours.tie_weights()
    with on_gpu():
        assert_near(logits(ours), logits(unpacked(path)))


def test_a_file_of_floats_is_an_ordinary_model(tmp_path):
    model = load(write(tmp_path, formats=["F16"]))
    assert not any(isinstance(each, PackedLayer) for each in model.modules())
    model.save_pretrained(tmp_path / "saved")


def test_a_packed_model_is_not_saved_in_a_form_that_nothing_loads(tmp_path):
    with pytest.raises(ValueError, match="not serializable"):
        load(write(tmp_path)).save_pretrained(tmp_path / "saved")


def test_a_format_that_is_lacking_is_refused_by_name(tmp_path):
    path = write(tmp_path, formats=["Q4_0", "TQ2_0"])
    with pytest.raises(NotImplementedError, match=r"TQ2_0.*Fix:.*dequantize=True"):
        load(path)
    assert unpacked(path, DEVICE).lm_head.weight.device.type == DEVICE


@pytest.mark.parametrize("architecture", ["llama", "lfm2"])
def test_a_damaged_file_gets_a_clear_error(tmp_path, architecture):
    path = write(tmp_path, architecture)
    whole, seeded = path.read_bytes(), random.Random(0)
    table = whole.index(b"token_embd.weight") + len("token_embd.weight")
    cuts = [0, 3, 20, table, len(whole) - 64, *(seeded.randrange(2000) for _ in range(8))]
    # The magic, the version, both counts, a key's length, and a tensor's rank, size and type.
    places = [0, 4, 14, 22, 30, table + 2, table + 10, table + 22]
    overwritten = [whole[:at] + b"\x7f" + whole[at + 1 :] for at in places]
    for damaged in [*(whole[:end] for end in cuts), *overwritten]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"tiny.gguf is damaged.*Fix:"):
            load(path)


@pytest.mark.parametrize("architecture", ["llama", "qwen3moe"])
def test_the_decode_loop_gives_the_tokens_of_the_unpacked_model(tmp_path, architecture):
    path, options = write(tmp_path, architecture), {"max_new_tokens": 4, "do_sample": False}
    model, expected = load(path), unpacked(path).generate(tiny.PROMPT, **options)
    with on_gpu():
        tokens = torch_webgpu.generate(model, tiny.PROMPT.to(DEVICE), **options)
    assert torch.equal(tokens.cpu(), expected)


@pytest.mark.parametrize("architecture", ["llama", "qwen3moe"])
def test_a_loaded_model_compiles_and_exports(tmp_path, architecture):
    class Logits(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = load(path, "auto")

        def forward(self, ids):
            return self.model(ids, use_cache=False).logits

    path, ids = write(tmp_path, architecture), tiny.PROMPT[:, :1].to(DEVICE)
    model, expected = Logits().requires_grad_(False), unpacked(path)(ids.cpu()).logits
    with on_gpu(least=5):
        assert_near(torch.compile(model, fullgraph=True)(ids), expected)
    torch_webgpu.export(model, (ids,), tmp_path / "model.safetensors")
    assert_near(torch_webgpu.load(tmp_path / "model.safetensors")(ids), expected)
    stored = load_file(tmp_path / "model.safetensors").items()
    assert sum(x.nbytes for name, x in stored if "__" not in name) <= 1.05 * path.stat().st_size
