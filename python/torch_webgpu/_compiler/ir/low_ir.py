"""The Low IR, as far as Python writes it. `docs/low-ir.md` gives the format.

Rust owns the format: it validates a program, and prints its text form.
"""

from __future__ import annotations

import json
import struct
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Literal, TypeAlias

import torch

from ..._torch.dtypes import DTYPE_NAMES
from . import index as indexing
from . import sizes
from .index import Index
from .sizes import Size

VERSION = 1
MOST_SCALARS = 1024

# The scalar ops. `rust/src/ir/op.rs` holds the matching table, and says what each does.
Op = Literal[
    "add", "sub", "mul", "div", "rem", "neg", "abs", "min", "max", "pow",
    "eq", "lt", "le", "is_nan", "and", "or", "xor", "not", "shl", "shr",
    "floor", "ceil", "trunc", "round", "sqrt", "rsqrt", "exp", "expm1", "log", "log1p",
    "sin", "cos", "atan2", "tanh", "erf", "erfc", "random",
]  # fmt: skip
PREDICATES = frozenset({"eq", "lt", "le", "is_nan"})

Combine = Literal["add", "mul", "min", "max"]
AttentionPart = Literal["dot", "weighted", "peak", "total", "softened"]
Json: TypeAlias = Any


class Role(str, Enum):
    INPUT = "input"
    WEIGHT = "weight"
    STATE = "state"
    OUTPUT = "output"
    TEMPORARY = "temporary"


class Family(str, Enum):
    MAP = "map"
    REDUCE = "reduce"
    MATMUL = "matmul"
    ATTENTION = "attention"
    SCAN = "scan"
    SORT = "sort"


@dataclass(frozen=True, eq=False)
class Buffer:
    name: str
    dtype: torch.dtype
    length: Size
    role: Role


def bits_of(number: float, dtype: torch.dtype) -> int:
    """A number as an element of `dtype`, which is one of the types that kernels compute in."""
    if dtype == torch.bool:
        return int(bool(number))
    if not dtype.is_floating_point:
        return int(number) % (1 << 8 * dtype.itemsize)
    try:
        packed = struct.pack("<f" if dtype == torch.float32 else "<d", number)
    except OverflowError:
        packed = struct.pack("<f", number * float("inf"))
    return int.from_bytes(packed, "little")


@dataclass
class Program:
    """A program being written. Buffers other than temporaries are its arguments, in order."""

    buffers: list[Buffer] = field(default_factory=list)
    scalars: int = 0
    symbols: list[str] = field(default_factory=list)
    kernels: list[Kernel] = field(default_factory=list)
    #: How many of the first kernels need to run only when a buffer that they read has changed.
    setup: int = 0

    def serialize(self) -> bytes:
        numbers = {buffer: number for number, buffer in enumerate(self.buffers)}
        buffers = [
            {
                "name": b.name,
                "dtype": DTYPE_NAMES[b.dtype],
                "len": self.size(b.length),
                "role": b.role,
            }
            for b in self.buffers
        ]
        kernels = [
            {"name": k.name, "operands": [numbers[b] for b in k.operands], "body": k.body()}
            | ({"beside": [other.body() for other in k.beside]} if k.beside else {})
            for k in self.kernels
        ]
        document = {"version": VERSION, "symbols": self.symbols, "scalars": self.scalars}
        document |= {"setup": self.setup} if self.setup else {}
        return json.dumps({**document, "buffers": buffers, "kernels": kernels}).encode()

    def size(self, size: Size) -> Json:
        if isinstance(size, int):
            return size
        products = []
        for factors, scale in size.terms:
            parts = [scale] * (scale != 1 or not factors) + [self._factor(f) for f in factors]
            products.append(parts[0] if len(parts) == 1 else {"mul": parts})
        return products[0] if len(products) == 1 else {"add": products}

    def _factor(self, factor: sizes.Symbol | sizes.Function) -> Json:
        if isinstance(factor, sizes.Function):
            return {factor.name: [self.size(factor.left), self.size(factor.right)]}
        if factor.name not in self.symbols:
            self.symbols.append(factor.name)
        return {"symbol": self.symbols.index(factor.name)}


@dataclass
class Kernel:
    """A kernel being written. Adding a value returns its number."""

    program: Program
    name: str
    family: Family
    axes: sizes.Shape
    operands: list[Buffer] = field(default_factory=list)
    values: list[Json] = field(default_factory=list)
    stores: list[Json] = field(default_factory=list)
    #: The number of each value that a data-dependent index may name.
    numbers: dict[object, int] = field(default_factory=dict)
    #: Independent kernels that run with this one. They share its list of operands.
    beside: list[Kernel] = field(default_factory=list)

    def body(self) -> Json:
        axes = [self.program.size(size) for size in self.axes]
        return {"family": self.family, "axes": axes, "values": self.values, "stores": self.stores}

    def add(self, kind: str, *fields: Json) -> int:
        self.values.append({kind: fields[0] if len(fields) == 1 else fields})
        return len(self.values) - 1

    def load(self, buffer: Buffer, index: Index) -> int:
        return self.add("load", self._operand(buffer), self.index(index))

    def store(
        self,
        buffer: Buffer,
        index: Index,
        value: int,
        mask: int | None = None,
        combine: Combine | None = None,
    ) -> None:
        target = {"operand": self._operand(buffer), "index": self.index(index)}
        self.stores.append({**target, "value": value, "mask": mask, "combine": combine})

    def index(self, index: Index) -> Json:
        terms = [[self.program.size(stride), self._term(term)] for term, stride in index.terms]
        return {"offset": self.program.size(index.offset), "terms": terms}

    def _term(self, term: indexing.Term) -> Json:
        if isinstance(term, indexing.Axis):
            return {"axis": term.number}
        if isinstance(term, indexing.Indirect):
            return {"value": [self.numbers[term.value], self.program.size(term.extent)]}
        return {type(term).__name__.lower(): [self.index(term.index), self.program.size(term.size)]}

    def _operand(self, buffer: Buffer) -> int:
        if buffer not in self.operands:
            self.operands.append(buffer)
        return self.operands.index(buffer)
