"""From the blocks of a GGUF file to rows of words, which take the same room and lose nothing.

ggml keeps each block's scales beside its codes, so that few of its blocks start at a whole word.
"""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from .formats import format_named
from .words import PIECE, packed, paired

#: From the parts of each block, its codes in order and its share of the other planes.
_Reader = Callable[..., tuple[Tensor, dict[str, Tensor]]]


def _fields(data: Tensor, bits: int, run: int) -> Tensor:
    """ggml gives the lowest bits of `run` bytes to as many neighbours, and goes on upwards."""
    # Eight bytes at a time where the runs allow, which is several times faster.
    unit = torch.int64 if run % 8 == 0 else torch.uint8
    runs = data.flatten().clone().view(unit).view(-1, run // unit.itemsize)
    mask = int.from_bytes(bytes([2**bits - 1]) * unit.itemsize, "little")
    fields = torch.stack([runs >> shift & mask for shift in range(0, 8, bits)], 1)
    return fields.view(torch.uint8).view(*data.shape[:-1], -1)


def _five_bits(high: Tensor, low: Tensor) -> Tensor:
    return _fields(low, 4, 16) | _fields(high, 1, 1) << 4


def _k_scales(factors: Tensor, six_bits: Tensor) -> dict[str, Tensor]:
    """The first four scales and offsets have a byte each, and lend its top to the other four."""
    scales, offsets, lows = six_bits.chunk(3, -1)
    scales = torch.cat([scales & 63, lows & 15 | scales >> 6 << 4], -1)
    offsets = torch.cat([offsets & 63, lows >> 4 | offsets >> 6 << 4], -1)
    nibbles = torch.cat([scales, offsets, scales >> 4 | offsets >> 4 << 2], -1)
    # ggml subtracts its offsets, so their factor changes its sign.
    factors = factors ^ factors.new_tensor([0, 0, 0, 0x80])
    return {"scales": torch.cat([factors, paired(nibbles)], -1)}


def _q5_k(
    factors: Tensor, scales: Tensor, high: Tensor, low: Tensor
) -> tuple[Tensor, dict[str, Tensor]]:
    return _fields(low, 4, 32) | _fields(high, 1, 32) << 4, _k_scales(factors, scales)


def _q6_k(
    low: Tensor, high: Tensor, scales: Tensor, factor: Tensor
) -> tuple[Tensor, dict[str, Tensor]]:
    codes = _fields(low, 4, 64) | _fields(high, 2, 32) << 4
    return codes - 32, {"scales": scales, "factors": factor}


#: The bytes in each part of a block, and its reader. Signed codes wrap to two's complement.
BLOCKS: dict[str, tuple[dict[str, int], _Reader]] = {
    "Q4_0": ({"d": 2, "qs": 16}, lambda d, qs: (_fields(qs, 4, 16) - 8, {"scales": d})),
    "Q4_1": ({"d": 4, "qs": 16}, lambda d, qs: (_fields(qs, 4, 16), {"scales": d})),
    "Q5_0": ({"d": 2, "qh": 4, "qs": 16}, lambda d, *q: (_five_bits(*q) - 16, {"scales": d})),
    "Q5_1": ({"d": 4, "qh": 4, "qs": 16}, lambda d, *q: (_five_bits(*q), {"scales": d})),
    "Q8_0": ({"d": 2, "qs": 32}, lambda d, qs: (qs, {"scales": d})),
    "Q4_K": (
        {"d": 4, "scales": 12, "qs": 128},
        lambda d, scales, qs: (_fields(qs, 4, 32), _k_scales(d, scales)),
    ),
    "Q5_K": ({"d": 4, "scales": 12, "qh": 32, "qs": 128}, _q5_k),
    "Q6_K": ({"ql": 128, "qh": 64, "scales": 16, "d": 2}, _q6_k),
}


def columns_of(blocks: Tensor, name: str) -> int:
    """The weights in a row of these bytes."""
    if name not in BLOCKS:
        raise NotImplementedError(
            f"GGUF's {name} is not a packed format here. Fix: use one of {', '.join(BLOCKS)}."
        )
    size = sum(BLOCKS[name][0].values())
    if (
        blocks.dtype != torch.uint8
        or blocks.dim() < 2
        or not blocks.numel()
        or blocks.shape[-1] % size
    ):
        raise ValueError(
            f"A {blocks.dtype} tensor of shape {tuple(blocks.shape)} does not hold rows of {name} "
            f"blocks. Fix: pass a uint8 matrix whose rows are a multiple of {size} bytes long."
        )
    return blocks.shape[-1] // size * format_named(name).block


def words_of(blocks: Tensor, name: str) -> Tensor:
    """For rows of bytes, as the `gguf` package reads and writes them."""
    columns, format = columns_of(blocks, name), format_named(name)
    parts, read = BLOCKS[name]
    pieces = []
    for rows in blocks.flatten(0, -2).split(-(-PIECE // columns)):
        by_block = rows.reshape(len(rows), columns // format.block, -1)
        codes, scales = read(*by_block.split_with_sizes(list(parts.values()), -1))
        pieces.append(packed(format, codes.flatten(1), scales))
    return torch.cat(pieces).reshape(*blocks.shape[:-1], -1)
