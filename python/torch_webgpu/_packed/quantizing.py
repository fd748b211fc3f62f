"""Rounds a model's float weights to 8 or 4 bits, in blocks that each have one scale."""

from __future__ import annotations

import re
from typing import Any, cast

import torch
from torch import Tensor, nn

from .._torch.whole_models import replica
from .formats import FORMATS, Format
from .models import is_packable, is_transposed, pack_parameters
from .words import PIECE, packed

#: The format of most matrices, and that of a language model's output layer, whose errors reach the
#: logits with nothing to average them.
KINDS = {"int8": ("Q8_0", "Q8_0"), "int4": ("Q4_0", "Q5_0")}
#: A matrix with fewer rows, such as the router of experts, saves little and may decide much.
LEAST_ROWS = 32
_POSITIONS = re.compile(r"(^|_)(pos|positions?|positional|wpe)(_|$)")


def quantized(model: Any, kind: str | None) -> Any:
    """A copy with packed linear layers, experts and vocabulary. It shares all other tensors."""
    if kind is None:
        return model
    if not isinstance(kind, str) or kind not in KINDS:
        raise ValueError(f"quantize is {kind!r}. Fix: pass one of {list(KINDS)}, or None.")
    copy = replica(model, lambda value: value)
    usual, finer = (FORMATS[name] for name in KINDS[kind])
    vocabulary = max(_tokens_of(*each) for each in copy.named_modules())
    matrices = _matrices(copy, vocabulary, usual.block)
    outputs = {
        _place(each.weight)
        for each in copy.modules()
        if isinstance(each, nn.Linear) and each.out_features == vocabulary
    }
    words: dict[object, nn.Parameter] = {}
    chosen = {}
    for name, weight in matrices.items():
        format = finer if (place := _place(weight)) in outputs else usual
        if weight.is_meta or not weight.isfinite().all():
            raise ValueError(f"{name} is not all finite numbers. Fix: load valid weights first.")
        if place not in words:
            words[place] = nn.Parameter(words_of(weight, format), requires_grad=False)
        chosen[name] = (format.name, words[place])
    if not chosen:
        raise ValueError(
            f"The model has no linear layer or embedding with at least {LEAST_ROWS} rows of "
            f"a multiple of {usual.block} floats. Fix: export it without quantizing."
        )
    pack_parameters(copy, chosen)
    return copy


def _place(weight: Tensor) -> object:
    """Equal for tied weights, which stay tied."""
    is_plain = type(weight) in (Tensor, nn.Parameter)
    return (weight.data_ptr(), weight.shape, weight.stride()) if is_plain else id(weight)


def _matrices(model: nn.Module, vocabulary: int, block: int) -> dict[str, Tensor]:
    """Each with a row for each output, by name. Of the embeddings only the largest."""
    found = {}
    for path, module in _slots(model).items():
        if isinstance(module, nn.Embedding) and _tokens_of(path, module) < max(vocabulary, 1):
            continue
        for name, parameter in module.named_parameters(path, recurse=False):
            if not (type(parameter) is nn.Parameter and _is_matrix(model, name)):
                continue
            weight = parameter.detach().t() if is_transposed(module) else parameter.detach()
            *_, rows, columns = weight.shape
            if weight.is_floating_point() and rows >= LEAST_ROWS and columns % block == 0:
                found[name] = weight
    return found


def _slots(model: nn.Module) -> dict[str, nn.Module]:
    """Each place that holds a module, by one of its paths."""
    found = {}
    for path, module in model.named_modules(remove_duplicate=False):
        parent, _, name = path.rpartition(".")
        if path:
            found[id(model.get_submodule(parent)), name] = path, module
    return dict(found.values())


def _tokens_of(path: str, module: nn.Module) -> int:
    """A table of positions has none. It is small, and every input would bear its errors."""
    is_vocabulary = isinstance(module, nn.Embedding) and not _POSITIONS.search(path.split(".")[-1])
    return cast(int, module.num_embeddings) if is_vocabulary else 0


def _is_matrix(model: nn.Module, name: str) -> bool:
    owner, _, attribute = name.rpartition(".")
    module = model.get_submodule(owner)
    if isinstance(module, nn.Linear) or is_transposed(module):
        return attribute == "weight" and model.get_parameter(name).dim() == 2
    if isinstance(module, nn.MultiheadAttention):
        return attribute.endswith("proj_weight")
    return is_packable(model, name)


def words_of(weight: Tensor, format: Format) -> Tensor:
    rows = weight.reshape(-1, weight.shape[-1])
    pieces = []
    for piece in rows.split(-(-PIECE // rows.shape[1])):
        blocks = piece.to("cpu", torch.float32).reshape(len(piece), -1, format.block)
        codes, scales = _rounded(blocks, format.bits)
        pieces.append(packed(format, codes.flatten(1).to(torch.int8), {"scales": scales}))
    return torch.cat(pieces).reshape(*weight.shape[:-1], -1).to(weight.device)


def _rounded(blocks: Tensor, bits: int) -> tuple[Tensor, Tensor]:
    """The codes, and each block's float16 scale, which is fitted to them by least squares."""
    most = 2 ** (bits - 1)

    def codes_for(scales: Tensor) -> Tensor:
        return (blocks / scales).nan_to_num_(0, 0, 0).round_().clamp_(-most, most - 1)

    # There is one more negative code than positive ones, and the largest weight gets it.
    codes = codes_for(blocks.gather(-1, blocks.abs().argmax(-1, keepdim=True)) / -most)
    scales = ((codes * blocks).sum(-1, True) / codes.square().sum(-1, True).clamp(min=1)).half()
    if not scales.isfinite().all():
        raise ValueError("A weight is too large for a float16 scale. Fix: do not quantize.")
    return codes_for(scales.float()), scales
