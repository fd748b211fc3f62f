"""Writes a row's model as a GGUF file of random weights."""

import functools
import math
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from .rows import Row

#: A file repeats a prime number of random blocks, so that the rows of a weight differ.
DISTINCT_VALUES, DISTINCT_BLOCKS = 1_000_003, 10_007
#: For the types that `gguf` cannot quantize to: each float16 scale of a block, by its byte.
_SCALES = {Type.Q4_K: {0: 1e-4, 2: 7.5e-4}, Type.Q6_K: {208: 1.5e-5}}


def write(row: Row, path: Path) -> None:
    shape = row.shape
    writer = gguf.GGUFWriter(path, shape.architecture)
    writer.add_block_count(shape.layers)
    writer.add_context_length(16_384)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.inner)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.key_heads)
    writer.add_rope_dimension_count(shape.width // shape.heads)
    writer.add_rope_freq_base(10_000.0)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(shape.vocabulary)
    writer.add_tokenizer_model("no_vocab")
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{row.weights}"])
    if shape.experts:
        writer.add_expert_count(shape.experts)
        writer.add_expert_used_count(shape.chosen_experts)

    tensors = list(tensors_of(row))
    for name, size, kind in tensors:
        in_bytes = gguf.quant_shape_to_byte_shape(size, kind)
        writer.add_tensor_info(name, in_bytes, np.dtype(np.uint8), math.prod(in_bytes), kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for name, size, kind in tensors:
        if name.endswith("norm.weight"):
            writer.write_tensor_data(np.ones(size, np.float32))
        else:
            writer.write_tensor_data(random_bytes(size, kind))
    writer.close()


def random_bytes(size: tuple[int, ...], kind: Type) -> np.ndarray:
    return np.resize(_random_blocks(kind), gguf.quant_shape_to_byte_shape(size, kind))


def tensors_of(row: Row) -> Iterator[tuple[str, tuple[int, ...], Type]]:
    """With the types that `llama-quantize` would choose."""
    shape, usual = row.shape, Type[row.weights.removesuffix("_M")]
    width, keys = shape.width, shape.width // shape.heads * shape.key_heads
    experts, suffix = ((shape.experts,), "_exps") if shape.experts else ((), "")
    yield "token_embd.weight", (shape.vocabulary, width), usual
    yield "output_norm.weight", (width,), Type.F32
    if not shape.is_tied:
        yield "output.weight", (shape.vocabulary, width), Type.Q6_K if "Q" in row.weights else usual
    for layer in range(shape.layers):
        first, last = shape.layers // 8, 7 * shape.layers // 8
        is_sensitive = not first <= layer < last or (layer - first) % 3 == 2
        finer = Type.Q6_K if row.weights.endswith("_M") and is_sensitive else usual
        own = {
            "attn_norm.weight": ((width,), Type.F32),
            "attn_q.weight": ((width, width), usual),
            "attn_k.weight": ((keys, width), usual),
            "attn_v.weight": ((keys, width), finer),
            "attn_output.weight": ((width, width), usual),
            "ffn_norm.weight": ((width,), Type.F32),
            f"ffn_gate{suffix}.weight": ((*experts, shape.inner, width), usual),
            f"ffn_up{suffix}.weight": ((*experts, shape.inner, width), usual),
            f"ffn_down{suffix}.weight": ((*experts, width, shape.inner), finer),
        }
        vectors = {
            "qwen2": {"attn_q.bias": width, "attn_k.bias": keys, "attn_v.bias": keys},
            "olmoe": {"attn_q_norm.weight": width, "attn_k_norm.weight": keys},
        }.get(shape.architecture, {})
        own |= {name: ((length,), Type.F32) for name, length in vectors.items()}
        if shape.experts:
            own["ffn_gate_inp.weight"] = ((shape.experts, width), Type.F32)
        yield from ((f"blk.{layer}.{name}", *rest) for name, rest in own.items())


@functools.cache
def _random_blocks(kind: Type) -> np.ndarray:
    """The bytes of weights with a standard deviation of about 0.02."""
    (values, nbytes), random = gguf.GGML_QUANT_SIZES[kind], np.random.default_rng(0)
    count = DISTINCT_VALUES if values == 1 else DISTINCT_BLOCKS
    if kind not in _SCALES:
        weights = random.normal(0, 0.02, (count, values)).astype(np.float32)
        return gguf.quantize(weights, kind).view(np.uint8).ravel()
    blocks = random.integers(256, size=(count, nbytes), dtype=np.uint8)
    for at, scale in _SCALES[kind].items():
        blocks[:, at : at + 2] = np.array([scale], np.float16).view(np.uint8)
    return blocks.ravel()
