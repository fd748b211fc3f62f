"""Rounds a model's float weights to 8 or 4 bits, in blocks that each have one scale."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from .._torch.whole_models import replica
from .formats import FORMATS, Format
from .models import is_packable, pack_parameters
from .words import PIECE, packed

KINDS = {"int8": "Q8_0", "int4": "Q4_0"}
#: A matrix with fewer rows, such as the router of experts, saves little and may decide much.
LEAST_ROWS = 32
#: With four bits it may pay to clip a block's largest weight, or to leave the last code unused.
_STRETCHES = (1.0, 0.875, 0.9375, 1.0625, 1.125)
_CONV1D = ("transformers.pytorch_utils", "Conv1D")


def quantized(model: Any, kind: str | None) -> Any:
    """A copy with packed linear layers, experts and vocabulary. It shares all other tensors."""
    if kind is None:
        return model
    if not isinstance(kind, str) or kind not in KINDS:
        raise ValueError(f"quantize is {kind!r}. Fix: pass one of {list(KINDS)}, or None.")
    copy, format = replica(model, lambda value: value), FORMATS[KINDS[kind]]
    _untranspose(copy)
    words: dict[object, nn.Parameter] = {}
    chosen = {}
    for name, weight in _matrices(copy, format).items():
        if weight.is_meta or not weight.isfinite().all():
            raise ValueError(
                f"{name} holds no finite numbers. Fix: load the model's weights first."
            )
        # Tied weights stay tied.
        place = (weight.data_ptr(), weight.shape, weight.stride())
        if place not in words:
            words[place] = nn.Parameter(words_of(weight, format), requires_grad=False)
        chosen[name] = (format.name, words[place])
    if not chosen:
        raise ValueError(
            f"The model has no plain linear layer or embedding with at least {LEAST_ROWS} rows of "
            f"a multiple of {format.block} floats. Fix: export it without quantizing."
        )
    pack_parameters(copy, chosen)
    return copy


def _matrices(model: nn.Module, format: Format) -> dict[str, Tensor]:
    """Of the embeddings only the largest, which leaves out those of positions."""
    found = {}
    tables = [each.num_embeddings for each in model.modules() if isinstance(each, nn.Embedding)]
    for path, module in model.named_modules(remove_duplicate=False):
        if isinstance(module, nn.Embedding) and module.num_embeddings < max(tables):
            continue
        for name, weight in module.named_parameters(path, recurse=False):
            if (
                type(weight) is nn.Parameter
                and weight.is_floating_point()
                and is_packable(model, name)
                and weight.shape[-2] >= LEAST_ROWS
                and weight.shape[-1] % format.block == 0
            ):
                found[name] = weight.detach()
    return found


def _untranspose(model: nn.Module) -> None:
    """transformers' `Conv1D` is a linear layer with its weight the other way round."""
    for name, module in list(model.named_modules()):
        if (type(module).__module__, type(module).__name__) == _CONV1D:
            weight: Any = module.weight
            linear = nn.Linear(*weight.shape, device="meta")
            linear.weight, linear.bias = (
                nn.Parameter(weight.detach().t()),
                module._parameters["bias"],
            )
            model.set_submodule(name, linear)


def words_of(weight: Tensor, format: Format) -> Tensor:
    rows = weight.reshape(-1, weight.shape[-1])
    pieces = []
    for piece in rows.split(-(-PIECE // rows.shape[1])):
        blocks = piece.to("cpu", torch.float32).reshape(len(piece), -1, format.block)
        codes, scales = _rounded(blocks, format.bits)
        pieces.append(packed(format, codes.flatten(1).to(torch.int8), {"scales": scales}))
    return torch.cat(pieces).reshape(*weight.shape[:-1], -1).to(weight.device)


def _rounded(blocks: Tensor, bits: int) -> tuple[Tensor, Tensor]:
    """The codes, and the float16 scale of each block that leaves the least squared error."""
    most = 2 ** (bits - 1)

    def codes_for(scales: Tensor) -> Tensor:
        return (blocks / scales).nan_to_num_(0, 0, 0).round_().clamp_(-most, most - 1)

    # There is one more negative code than positive ones, and the largest weight gets it.
    first = blocks.gather(-1, blocks.abs().argmax(-1, keepdim=True)) / -most
    best, gain = first, torch.zeros_like(first)
    for stretch in _STRETCHES if bits <= 4 else _STRETCHES[:1]:
        codes = codes_for(first / stretch)
        products = (codes * blocks).sum(-1, keepdim=True)
        fitted = products / codes.square_().sum(-1, keepdim=True).clamp_(min=1)
        best = torch.where(fitted * products > gain, fitted, best)
        gain = torch.maximum(gain, fitted * products)
    scales = best.half()
    if not scales.isfinite().all():
        raise ValueError("A weight is too large for a float16 scale. Fix: do not quantize.")
    return codes_for(scales.float()), scales
