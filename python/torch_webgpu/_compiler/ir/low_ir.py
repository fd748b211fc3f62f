"""The Low IR, as far as Python writes it. `docs/reference/low-ir.md` gives the format.

Rust owns the format: it validates a program, and prints its text form.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import torch

from ..._torch.dtypes import DTYPE_NAMES
from . import index as indexing
from . import sizes
from .enums import Family, ReduceOp, Role
from .index import Index
from .sizes import Size

VERSION = 2
MOST_SCALARS = 1024
MOST_BODIES = 32
#: Every GPU's bindings hold this much. A routine's operand must lie in one.
BASELINE_BINDING_BYTES = 128 << 20

Json: TypeAlias = Any

_DTYPES = {name: dtype for dtype, name in DTYPE_NAMES.items()}


@dataclass(frozen=True, eq=False)
class Buffer:
    name: str
    dtype: torch.dtype
    length: Size
    role: Role


@dataclass
class Program:
    """A program being written. Buffers other than temporaries are its arguments, in order."""

    buffers: list[Buffer] = field(default_factory=list)
    scalars: int = 0
    symbols: list[str] = field(default_factory=list)
    kernels: list[Kernel] = field(default_factory=list)
    #: How many of the first kernels need to run only when a buffer that they read has changed.
    preprocessing: int = 0

    @classmethod
    def parse(cls, encoded: bytes) -> Program:
        """Reads what `serialize` wrote. Its symbols have lost their bounds."""
        document = json.loads(encoded)
        program = cls(scalars=document["scalars"], symbols=document["symbols"])
        program.preprocessing = document.get("preprocessing", 0)
        for each in document["buffers"]:
            dtype, length = _DTYPES[each["dtype"]], program._parse_size(each["len"])
            program.buffers.append(Buffer(each["name"], dtype, length, Role(each["role"])))
        for each in document["kernels"]:
            operands = [program.buffers[number] for number in each["operands"]]
            bodies = [program._parse_body(body, operands) for body in each["bodies"]]
            program.kernels.append(Kernel(each["name"], operands, bodies, each.get("routine")))
        return program

    def _parse_body(self, body: Json, operands: list[Buffer]) -> Body:
        family, axes = Family(body["family"]), tuple(map(self._parse_size, body["axes"]))
        mask = body.get("mask", {})
        return Body(self, operands, family, axes, body["values"], body["stores"], mask=mask)

    def _parse_size(self, size: Json) -> Size:
        if isinstance(size, int):
            return size
        ((kind, content),) = size.items()
        if kind == "symbol":
            return sizes.of(sizes.Symbol(self.symbols[content], low=None, example=0))
        parts = list(map(self._parse_size, content))
        if kind in ("add", "mul"):
            return sum(parts) if kind == "add" else sizes.product(parts)
        return sizes.of(sizes.Function(kind, *parts))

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
        kernels = [kernel.document(numbers) for kernel in self.kernels]
        document = {"version": VERSION, "symbols": self.symbols, "scalars": self.scalars}
        document |= {"preprocessing": self.preprocessing} if self.preprocessing else {}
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
    """Several bodies are fused horizontally: they are independent, and share their operands."""

    name: str
    operands: list[Buffer] = field(default_factory=list)
    bodies: list[Body] = field(default_factory=list)
    #: In place of bodies: the name and the attributes of a routine.
    routine: Json = None

    @property
    def written(self) -> set[Buffer]:
        if self.routine:
            return {self.operands[0]}
        return {self.operands[store["operand"]] for body in self.bodies for store in body.stores}

    def document(self, numbers: Mapping[Buffer, int]) -> Json:
        operands = [numbers[buffer] for buffer in self.operands]
        bodies = [body.document() for body in self.bodies]
        kernel = {"name": self.name, "operands": operands, "bodies": bodies}
        return kernel | ({"routine": self.routine} if self.routine else {})


@dataclass
class Body:
    """A kernel's body being written. Adding a value returns its number."""

    program: Program
    #: Its kernel's list, to which it adds the buffers that it uses.
    operands: list[Buffer]
    family: Family
    axes: sizes.Shape
    values: list[Json] = field(default_factory=list)
    stores: list[Json] = field(default_factory=list)
    #: The number of each value that a data-dependent index may name.
    numbers: dict[object, int] = field(default_factory=dict)
    #: In attention, the values behind `first`, `last` and `keep`.
    mask: dict[str, int] = field(default_factory=dict)

    def document(self) -> Json:
        axes = [self.program.size(size) for size in self.axes]
        body = {"family": self.family, "axes": axes, "values": self.values, "stores": self.stores}
        return body | ({"mask": self.mask} if self.mask else {})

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
        atomic: ReduceOp | None = None,
    ) -> None:
        target = {"operand": self._operand(buffer), "index": self.index(index)}
        self.stores.append({**target, "value": value, "mask": mask, "atomic": atomic})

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
