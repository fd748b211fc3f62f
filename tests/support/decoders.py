"""Tiny language models with random weights."""

import transformers

_MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 8, "mamba_chunk_size": 4}
_OWN_SETTINGS = {
    "falcon_h1": _MAMBA | {"mamba_d_ssm": 64},
    "gemma4_text": {
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "num_kv_shared_layers": 2,
        "sliding_window": 4,
        "global_head_dim": 16,
        "vocab_size_per_layer_input": 64,
        "hidden_size_per_layer_input": 8,
    },
    "lfm2": {"layer_types": ["conv", "full_attention"], "tie_word_embeddings": False},
    "mamba": {"state_size": 4, "tie_word_embeddings": False},
    "qwen3_5_text": {
        "layer_types": ["linear_attention", "full_attention"],
        "head_dim": 16,
        **{f"linear_{part}_head_dim": 8 for part in ("key", "value")},
        **{f"linear_num_{part}_heads": 2 for part in ("key", "value")},
    },
    "recurrent_gemma": {"block_types": ["recurrent", "attention"], "head_dim": 8},
    "gemma3_text": {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]},
    "gemma2": {"sliding_window": 4, "initializer_range": 0.05},
    "mistral": {"sliding_window": 5},
    "mixtral": {"num_local_experts": 4},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
}
#: A short convolution, a state-space model, linear attention, and layers that have attention too.
RECURRENT = ["lfm2", "mamba", "qwen3_5_text", "falcon_h1"]


def tiny_decoder(kind, layers, **settings):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "vocab_size": 64, "initializer_range": 0.3}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    if "gemma" in kind:
        # With tied weights, such a model only repeats its last token.
        heads |= {"head_dim": 16, "tie_word_embeddings": False}
    tokens = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    settings = sizes | heads | tokens | _OWN_SETTINGS.get(kind, {}) | settings
    config = transformers.AutoConfig.for_model(kind, num_hidden_layers=layers, **settings)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def tiny_multimodal(kind, **settings):
    """A language model that also sees images."""
    text = tiny_decoder(f"{kind}_text", 2, **settings).config.to_dict()
    vision = {"hidden_size": 16, "intermediate_size": 16} | {
        "gemma3": {"num_attention_heads": 2, "num_hidden_layers": 1},
        "qwen3_5": {"num_heads": 2, "depth": 1, "out_hidden_size": 32},
    }[kind]
    config = transformers.AutoConfig.for_model(
        kind, text_config=text, vision_config=vision, tie_word_embeddings=False
    )
    return transformers.AutoModelForImageTextToText.from_config(config).eval()
