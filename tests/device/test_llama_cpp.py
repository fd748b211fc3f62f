"""SmolLM2, as `llama-quantize` packs it, has llama.cpp's perplexity. It needs those programs."""

import json
import re
import shutil
import subprocess

import gguf
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import chat
from support.helpers import counted
from support.manual import ROOT

CONTEXT, CHUNKS = 128, 4

pytestmark = [
    pytest.mark.slow,
    pytest.mark.pretrained,
    pytest.mark.skipif(not shutil.which("llama-quantize"), reason="llama.cpp is not installed"),
]


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, check=True)
    return (done.stdout + done.stderr).decode(errors="replace")


def write_floats(path):
    model = AutoModelForCausalLM.from_pretrained(chat.MODEL, dtype=torch.float16)
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_name("SmolLM2")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)

    pairs = json.loads(AutoTokenizer.from_pretrained(chat.MODEL).backend_tokenizer.to_str())[
        "model"
    ]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(pairs["vocab"], key=pairs["vocab"].get))
    writer.add_token_merges([" ".join(pair) for pair in pairs["merges"]])
    writer.add_eos_token_id(config.eos_token_id)
    writer.add_add_bos_token(False)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.requires_grad_(False).named_parameters():
        if re.search("[qk]_proj", name):
            # llama.cpp rotates neighbours, where transformers rotates a head's two halves.
            weight = (
                weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
            )
        values = weight.float() if weight.dim() == 1 else weight
        writer.add_tensor(names.get_name(name, [".weight"]), values.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@torch.no_grad()
def test_the_perplexity_is_within_a_hundredth_and_it_chats(tmp_path, capsys):
    floats, packed, text = tmp_path / "f16.gguf", tmp_path / "q4_k_m.gguf", ROOT / "README.md"
    write_floats(floats)
    run("llama-quantize", floats, packed, "Q4_K_M", 2)
    options = ["-c", CONTEXT, "--chunks", CHUNKS, "-t", 2, "--device", "none", "--no-escape"]
    report = run("llama-perplexity", "-m", packed, "-f", text, *options)
    theirs = float(re.search(r"PPL = ([\d.]+)", report)[1])

    before = torch.webgpu.memory_allocated()
    model = chat.load_model(str(tmp_path), packed.name, compiled=True)
    held = torch.webgpu.memory_allocated() - before
    assert held <= 1.05 * packed.stat().st_size
    ids = AutoTokenizer.from_pretrained(chat.MODEL)(text.read_text("utf-8"))["input_ids"]
    chunks, half = torch.tensor(ids[: CHUNKS * CONTEXT]).view(CHUNKS, -1), CONTEXT // 2
    # It scores the second half of each chunk.
    with counted() as rise:
        logits = model(chunks.to(model.device), logits_to_keep=half).logits[:, :-1].cpu()
    ours = torch.nn.functional.cross_entropy(logits.float().mT, chunks[:, half + 1 :]).exp().item()
    assert rise["dispatches"] > 0 and rise["cpu_fallbacks"] == 0
    assert ours == pytest.approx(theirs, rel=0.01)

    chat.chat(model, chat.MODEL, ["What is the capital of France?"], 8)
    assert "Paris" in capsys.readouterr().out
