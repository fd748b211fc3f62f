"""The work that a report checks and times. Between them, the cases reach every schedule."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...packed import PackedLinear

Shapes = Sequence[tuple[int, ...]]


def whole(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """Small whole numbers, whose sums are exact in any order. A large tensor repeats its start."""
    count = math.prod(shape)
    start = torch.randint(-3, 4, (min(count, 1_000_003),), dtype=dtype)
    return start.repeat(-(-count // len(start)))[:count].view(shape)


def normal(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return torch.randn(shape).to(dtype) if math.prod(shape) < 1 << 20 else whole(shape, dtype) / 2


def special(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    values = normal(shape, dtype)
    values.view(-1)[:6] = torch.tensor([math.nan, math.inf, -math.inf, 0.0, -0.0, -1.0])
    return values


def packed_or_whole(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor | PackedLinear:
    """A shape of three numbers is a 4-bit layer's outputs, blocks, and weights in a block."""
    if len(shape) < 3:
        return whole(shape, dtype)
    # Packing is slow, so a large layer repeats its first rows.
    outputs, blocks, _ = shape
    rows = min(outputs, 101)
    scales = torch.ones(rows, blocks, 1, dtype=torch.float16).view(torch.uint8)
    nibbles = torch.randint(256, (rows, blocks, 16), dtype=torch.uint8)
    first = PackedLinear.from_gguf(torch.cat([scales, nibbles], -1).flatten(1), "Q4_0")
    words = first.words[torch.arange(outputs) % rows]
    return PackedLinear(words, first.format, first.in_features, dtype=dtype)


@dataclass(frozen=True)
class Case:
    function: Callable[..., Any]
    #: Odd sizes that are checked.
    small: Shapes
    #: The sizes that are timed, from the side of a matrix that suits the GPU's speed. Their
    #: candidates are checked at the small sizes too.
    large: Callable[[int], Shapes] | None = None
    dtype: torch.dtype = torch.float32
    values: Callable[[tuple[int, ...], torch.dtype], Any] = whole
    #: How many rounded terms a result sums. With none it must be exact.
    terms: int = 0
    #: The results are then the gradients of the arguments.
    backward: bool = False
    #: The part of its arithmetic that no mask skips. A plan counts all of it.
    density: float = 1

    def arguments(self, shapes: Shapes) -> list[Any]:
        torch.manual_seed(0)
        return [self.values(shape, self.dtype) for shape in shapes]


def _functions(x: Tensor) -> tuple[Tensor, ...]:
    return x.tanh(), x.sin(), x.erf(), x.sqrt(), x.log(), x.sigmoid(), x.relu(), (x - x).isnan()


def _integers(x: Tensor, y: Tensor) -> tuple[Tensor, ...]:
    wide, divisor = x * 0x1_2345_6789 + y, y * 2 + 1
    return wide // divisor, wide % divisor, wide >> 7, x.int() % divisor.int()


def _linear(x: Tensor, weight: Tensor) -> Tensor:
    return F.linear(x, weight)


def _packed(x: Tensor, layer: PackedLinear) -> Any:
    return layer(x)


def _causal(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(query, key, value, is_causal=True)


def _attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(query, key, value)


def _square(n: int) -> Shapes:
    return [(n, n)]


def _product(dtype: torch.dtype) -> Case:
    return Case(_linear, [(132, 200), (136, 200)], lambda n: [(n // 2, n // 2)] * 2, dtype)


def _flash(dtype: torch.dtype, backward: bool = False) -> Case:
    def large(n: int) -> Shapes:
        return [(1, max(n // 256, 1), n // 4, 64)] * 3

    shapes = [(1, 2, 150, 64)] * 3
    return Case(_causal, shapes, large, dtype, normal, terms=214, backward=backward, density=0.5)


_ROWS = [(37, 333)]
CASES = {
    "add": Case(lambda x, y: x + y, [(3001,)] * 2, lambda n: [(n * n,)] * 2),
    "functions, NaN and infinity": Case(_functions, [(3001,)], values=special, terms=1),
    "int64 arithmetic": Case(_integers, [(3001,)] * 2, dtype=torch.int64),
    "transpose": Case(lambda x: x.t().contiguous(), [(132, 65)], _square),
    "sum of rows": Case(lambda x: x.sum(1), _ROWS, _square),
    "sum of columns": Case(lambda x: x.sum(0), [(333, 140)], _square),
    "softmax": Case(lambda x: x.softmax(1), _ROWS, _square, values=normal, terms=333),
    "cumsum": Case(lambda x: x.cumsum(1), _ROWS, _square),
    "sort": Case(lambda x: x.sort(stable=True), [(2, 9001)], dtype=torch.int8),
    "index_add": Case(lambda x, at: x.index_add(0, at.long().abs(), x), [*_ROWS, (37,)]),
    "FFT": Case(lambda x: torch.view_as_real(torch.fft.rfft(x)), [(5, 360)], terms=360),
    "Cholesky": Case(
        lambda x: torch.linalg.cholesky_ex(x @ x.t() + 999 * torch.eye(70))[0], [(70, 70)], terms=70
    ),
    "GEMV, float16": Case(
        _linear, [(1, 896), (77, 896)], lambda n: [(1, n), (2 * n, n)], torch.float16
    ),
    "GEMV, 4 bits": Case(
        _packed,
        [(1, 608), (37, 19, 32)],
        lambda n: [(1, n), (4 * n, n // 32, 32)],
        torch.float16,
        packed_or_whole,
    ),
    "GEMM, 4 bits": Case(_packed, [(40, 608), (70, 19, 32)], None, torch.float16, packed_or_whole),
    "GEMM, float32": _product(torch.float32),
    "GEMM, float16": _product(torch.float16),
    "GEMM, bfloat16": _product(torch.bfloat16),
    "convolution": Case(
        lambda x, weight: F.conv2d(x, weight, padding=1),
        [(2, 12, 9, 11), (20, 12, 3, 3)],
        lambda n: [(max(n // 256, 1), 128, 28, 28), (128, 128, 3, 3)],
    ),
    "depthwise convolution": Case(
        lambda x, weight: F.conv2d(x, weight, padding=1, groups=5), [(2, 5, 13, 11), (5, 1, 3, 3)]
    ),
    "attention, float32": _flash(torch.float32),
    "attention, float16": _flash(torch.float16),
    "attention's gradients, float16": _flash(torch.float16, backward=True),
    "attention, decoding": Case(
        _attention,
        [(1, 2, 1, 64), *[(1, 2, 300, 64)] * 2],
        lambda n: [(n // 256, 16, 1, 64), *[(n // 256, 16, n // 4, 64)] * 2],
        torch.float16,
        normal,
        terms=364,
    ),
}
