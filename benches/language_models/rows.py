"""The models' shapes, and the ratio that each is meant to reach."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Shape:
    #: As transformers and llama.cpp both name it.
    architecture: str
    layers: int
    width: int
    inner: int
    heads: int
    key_heads: int
    vocabulary: int
    is_tied: bool = False
    experts: int = 0
    chosen_experts: int = 0

    def sizes(self) -> dict[str, int]:
        """As a config of transformers names them."""
        experts = {"num_experts": self.experts, "num_experts_per_tok": self.chosen_experts}
        return {
            "num_hidden_layers": self.layers,
            "hidden_size": self.width,
            "intermediate_size": self.inner,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.key_heads,
            "vocab_size": self.vocabulary,
        } | (experts if self.experts else {})


@dataclass(frozen=True)
class Row:
    name: str
    shape: Shape
    #: A type of llama.cpp's files.
    weights: str
    #: The target ratio for each kind of work. A prefill that has none is not timed.
    targets: dict[str, float]
    #: The tokens in the cache before decoding.
    context: int = 0
    prompt: int = 512
    new_tokens: int = 128
    #: The format of our weights, if it is one that llama.cpp lacks.
    format: str | None = None


QWEN = Shape("qwen2", 24, 896, 4864, 14, 2, 151_936, is_tied=True)
LLAMA = Shape("llama", 32, 4096, 14_336, 32, 8, 128_256)
OLMOE = Shape("olmoe", 16, 2048, 1024, 16, 16, 50_304, experts=64, chosen_experts=8)

ROWS = [
    Row("qwen-0.5b-f16", QWEN, "F16", {"decode": 1.4, "prefill": 1.3}),
    Row("llama-8b-bf16", LLAMA, "BF16", {"decode": 1.2, "prefill": 1.5}),
    Row("llama-8b-q4_0", LLAMA, "Q4_0", {"decode": 1.3, "prefill": 1.1}),
    Row("llama-8b-q4_k_m", LLAMA, "Q4_K_M", {"decode": 1.3, "prefill": 1.1}),
    Row("llama-8b-int4", LLAMA, "Q4_0", {"decode": 1.3, "prefill": 1.1}, format="int4-128-f16"),
    Row("llama-8b-q4_0-8k", LLAMA, "Q4_0", {"decode": 1.1}, context=8192),
    Row("olmoe-7b-bf16", OLMOE, "BF16", {"decode": 1.1, "prefill": 1.0}),
]


def shrunk(row: Row) -> Row:
    sizes = {"layers": 2, "width": 256, "inner": 256, "heads": 4, "vocabulary": 512}
    key_heads = 4 if row.shape.key_heads == row.shape.heads else 2
    shape = replace(row.shape, key_heads=key_heads, experts=min(row.shape.experts, 16), **sizes)
    return replace(row, shape=shape, context=row.context // 256, prompt=16, new_tokens=4)
