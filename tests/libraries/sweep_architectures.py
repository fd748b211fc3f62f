"""Runs each causal language model of transformers, tiny, against the CPU."""

import copy
import functools
import sys
import tempfile
import warnings
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

import torch_webgpu
from support import judging, sweeping
from support.judging import DEVICE
from torch_webgpu._export.tasks.decoding import two_steps
from torch_webgpu._export.tasks.language import LanguageModel

MODES = ("eager", "compiled", "generate", "export")
#: Of the largest logit. Two layers chain dozens of sums of dozens of terms.
_TOLERANCE = 256 * torch.finfo(torch.float32).eps
_MOST_WEIGHTS = 30_000_000
_VOCABULARY = 128

#: Each size, under the names that configurations give it.
_NAMES = {
    _VOCABULARY: """
        vocab_size vocab_size_per_layer_input encoder_hash_byte_group_vocab unpadded_vocab_size
        """,
    64: """
        hidden_size d_model n_embd emb_dim embed_dim embedding_size embedding_dim dim n_inner d_ff
        intermediate_size ffn_dim ffn_hidden_size decoder_ffn_dim encoder_ffn_dim d_inner dff
        word_embed_proj_dim lru_width attention_hidden_size intermediate_size_mlp d_embed
        dense_intermediate_size feed_forward_size input_embedding_size output_embedding_size
        """,
    32: """
        moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size
        expert_ffn_hidden_size q_lora_rank kv_lora_rank mamba_d_head mamba_head_dim index_head_dim
        """,
    16: """
        head_dim d_head d_kv kv_channels v_head_dim global_head_dim attention_head_size
        linear_key_head_dim linear_value_head_dim hidden_size_per_layer_input qk_rope_head_dim
        """,
    8: """
        qk_nope_head_dim rotary_dim mamba_d_state ssm_state_size state_size
        mamba_chunk_size chunk_size
        """,
    # Shorter than a prompt.
    5: "sliding_window window_size attention_window_size attention_chunk_size",
    4: """
        num_attention_heads n_head n_heads num_heads decoder_attention_heads attention_heads
        encoder_attention_heads num_decoder_attention_heads num_encoder_attention_heads
        num_key_value_heads num_experts num_local_experts n_routed_experts moe_num_experts
        linear_num_key_heads linear_num_value_heads mamba_n_heads mamba_num_heads index_n_heads
        index_topk zero_expert_num
        """,
    2: """
        num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers depth
        num_decoder_layers num_encoder_layers num_experts_per_tok moe_topk moe_k top_k_experts
        num_experts_per_token
        """,
    1: "n_group topk_group first_k_dense_replace n_groups mamba_n_groups num_dense_layers",
    0: "num_kv_shared_layers",
    # With the usual small weights, a layer would add little to the logits.
    0.1: "initializer_range init_std",
}
_SIZES = {name: size for size, names in _NAMES.items() for name in names.split()}
#: Some configurations leave these as `None`, and their models cannot.
_NEEDED = {"head_dim", "num_key_value_heads", "num_experts_per_tok", "n_routed_experts"}
_ZAMBA = {"attention_hidden_size": 128, "attention_head_dim": 32}
_SHARING = {
    "num_hidden_layers": 4,
    "num_kv_shared_layers": 2,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
}
#: What some architectures need besides.
_SETTINGS = {
    "bamba": {"attn_layer_indices": [1]},
    "dbrx": {
        "attn_config": {"kv_n_heads": 4, "rope_theta": 1e4, "clip_qkv": 8.0},
        "ffn_config": {"hidden_size": 64, "ffn_hidden_size": 64},
    },
    "dory": {"n_input_layers": 1, "n_recurrent_layers": 1, "n_output_layers": 0},
    "dots1": {"n_shared_experts": 1},
    "falcon_h1": {"mamba_d_ssm": 128},
    "gemma3n_text": _SHARING | {"intermediate_size": 64, "activation_sparsity_pattern": [0.0] * 4},
    "gemma4_text": _SHARING,
    "granitemoehybrid": {"layer_types": ["linear_attention", "full_attention"]},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "mamba2": {"num_heads": 8},
    "mimo_v2_flash": {"num_key_value_heads": 2, "head_dim": 24},
    "nemotron_h": {"layers_block_type": ["linear_attention", "moe", "full_attention", "mlp"]},
    "recurrent_gemma": {"block_types": ["recurrent", "attention"]},
    "reformer": {"is_decoder": True, "axial_pos_embds_dim": [32, 32]},
    "xmod": {"default_language": "en_XX"},
    "zamba": _ZAMBA | {"num_hidden_layers": 3, "layers_block_type": ["mamba", "hybrid", "hybrid"]},
    "zamba2": _ZAMBA | {"layers_block_type": ["mamba", "hybrid"]},
    "zaya": {"num_experts_per_tok": 1},
}


def _shrunk(config, keeps_lists):
    """The settings that make it tiny. A list for each layer keeps one layer of each kind."""
    settings, layers = {}, getattr(config, "num_hidden_layers", None)
    for name, value in vars(config).items():
        if isinstance(value, transformers.PreTrainedConfig):
            own = _shrunk(value, keeps_lists)
            settings[name] = own | {"model_type": value.model_type}
        elif name in _SIZES and (type(value) in (int, float) or name in _NEEDED):
            settings[name] = _SIZES[name]
        elif name.endswith("token_id") and value is not None:
            settings[name] = 0
        elif isinstance(value, list) and len(value) == layers and keeps_lists:
            settings[name] = [value[0], next((x for x in value if x != value[0]), value[0])]
    return settings


@functools.lru_cache(1)
def tiny_model(name, seed):
    """The first of a few ways to shrink it that runs on the CPU, and the tokens for it."""
    torch.manual_seed(seed)
    tokens, kind = torch.randint(3, _VOCABULARY, (2, 7)), transformers.CONFIG_MAPPING[name]
    for keeps_lists in (True, False):
        try:
            config = kind(**_shrunk(kind(), keeps_lists) | _SETTINGS.get(name, {}))
            with torch.device("meta"):
                count = transformers.AutoModelForCausalLM.from_config(config).num_parameters()
            assert count <= _MOST_WEIGHTS, f"it has {count} weights"
            model = transformers.AutoModelForCausalLM.from_config(config).float().eval()
            for weight in model.parameters():
                # A router that starts as zeros would leave the choice of experts to ties.
                weight.data += 0.02 * torch.randn_like(weight)
            assert _logits(model, tokens)["logits"].isfinite().all(), "its logits are not finite"
            return model, tokens
        except Exception as error:
            cause = sweeping.summary(error)
    return None, cause


@torch.no_grad()
def _logits(model, tokens):
    return {"logits": model(input_ids=tokens, use_cache=False).logits}


def _generated(model, tokens):
    """From a batch whose first prompt is padded."""
    mask = torch.ones_like(tokens)
    mask[0, :2] = 0
    generate = type(model).generate if tokens.is_cpu else torch_webgpu.generate
    options = {"max_new_tokens": 6, "do_sample": False, "eos_token_id": None, "pad_token_id": 0}
    if tokens.is_cpu and model.config.model_type == "moshi":
        # Its window is only in its cache, so transformers itself has two answers.
        options["use_cache"] = False
    return {"tokens": generate(model, tokens * mask, attention_mask=mask, **options)}


def _judge_forward(model, tokens, is_compiled):
    def job(device):
        placed = copy.deepcopy(model).to(device)
        # It is compiled on the device, so that the GPU also runs what lies between two graphs.
        if backend := backends.get(device):
            torch.compiler.reset()
            placed = torch.compile(placed, backend=backend)
        return _logits(placed, tokens.to(device))

    backends = {DEVICE: "webgpu"} if is_compiled else {}
    finding = judging.against_cpu(job, _TOLERANCE)
    if finding[0] is sweeping.Status.WRONG and backends:
        # A model may take another path while it is traced, whatever the backend.
        backends["cpu"] = "eager"
        finding = judging.against_cpu(job, _TOLERANCE) or finding
    return finding


def _judge_generate(model, tokens):
    def job(device):
        return _generated(copy.deepcopy(model).to(device), tokens.to(device))

    finding = judging.against_cpu(job, _TOLERANCE)
    return finding or (sweeping.Status.UNTESTED, "it cannot generate on the CPU")


def _judge_export(model, tokens):
    def observe():
        with tempfile.TemporaryDirectory() as folder:
            torch_webgpu.export(model, path := Path(folder, "model"), context=24)
            chunk = min(LanguageModel(model, 24).chunk, 4)
            return two_steps(torch_webgpu.load(path), tokens[0].tolist(), chunk)

    def compare(found):
        logits, read = found
        expected = _logits(model, torch.tensor([read]))["logits"][0, -2:]
        judging.assert_alike({"logits": logits}, {"logits": expected}, _TOLERANCE, is_normwise=True)

    return judging.attempt(observe, compare)


def judge(name, mode, samples, seed):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model, tokens = tiny_model(name, seed)
        if model is None:
            return sweeping.Status.UNTESTED, tokens
        torch_webgpu.enable_device()
        if mode == "export":
            return _judge_export(model, tokens)
        if mode == "generate":
            return _judge_generate(model, tokens)
        return _judge_forward(model, tokens, is_compiled=mode == "compiled")


if __name__ == "__main__":
    parser = sweeping.parser_for(__doc__, MODES)
    sweeping.warm_up()
    transformers.LlamaForCausalLM  # noqa: B018  Loads, for all the workers, what most models share.
    cases = [(name, mode) for name in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES for mode in MODES]
    sys.exit(sweeping.run(parser, parser.parse_args(), cases, judge))
