"""Tiny language models with random weights."""

import transformers

_OWN_SETTINGS = {
    "gemma3_text": {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]},
    "gemma2": {"sliding_window": 4, "initializer_range": 0.05},
    "mistral": {"sliding_window": 5},
    "mixtral": {"num_local_experts": 4},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
}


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
