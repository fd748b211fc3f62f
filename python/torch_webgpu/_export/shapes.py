"""A model's dynamic sizes: their names and ranges, and formulas of them as JSON."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch.export import Dim

from .._compiler.api import Symbols
from .._compiler.ir import low_ir, sizes
from .._compiler.ir.low_ir import Json
from .._torch import exported, private
from . import size_one
from .tracing import Trace

_PAIRS = {
    "Add": "add", "Mul": "mul", "Min": "min", "Max": "max",
    "FloatTrueDiv": "div", "IntTrueDiv": "div", "Pow": "pow", "FloatPow": "pow",
    "PowByNatural": "pow",
}  # fmt: skip
_ROUNDINGS = {
    "FloorToInt": "floor", "floor": "floor", "CeilToInt": "ceil", "ceiling": "ceil",
    "TruncToInt": "trunc", "TruncToFloat": "trunc",
}  # fmt: skip


def unsupported(what: object) -> NotImplementedError:
    return NotImplementedError(
        f"The model computes {what} from a dynamic size, which a file cannot express. "
        "Fix: use + - * // % min and max on sizes, or make that dimension static."
    )


class _Found(NamedTuple):
    name: str
    example: int
    #: The `min` that the user gave it.
    least: int | None


class Shapes:
    def __init__(
        self, traced: Trace, inputs: Mapping[str, torch.Tensor], declared: Mapping[str, Any]
    ) -> None:
        """`inputs` are as traced, and `declared` holds what `dynamic_shapes` says of each."""
        self.symbols = Symbols([])
        self.values: dict[str, sizes.Size] = {}
        self._inputs = inputs
        self._ranges: dict[str, Json] = {}
        self._names: dict[sympy.Symbol, str] = {}
        self._conditions: list[sympy.Basic] = []
        self._program = low_ir.Program()
        found: dict[sympy.Symbol, _Found] = {}
        for name, tensor in inputs.items():
            for dim, size in enumerate(tensor.shape):
                if isinstance(size, torch.SymInt):
                    wish = _wish(declared.get(name), dim, tensor.dim())
                    wish = getattr(wish, "root", wish)
                    label = wish.__name__ if isinstance(wish, Dim) else f"{name}.shape[{dim}]"
                    for symbol in private.expression_of(size).free_symbols - found.keys():
                        example = exported.example_of(size, symbol)
                        found[symbol] = _Found(label, example, getattr(wish, "min", None))
                    self._conditions = list(exported.assumptions(size))

        ranges = traced.program.range_constraints
        lows = {s: max(int(ranges[s].lower), 1) for s in found}
        # A range that starts at 2 may be PyTorch's default.
        open_to_one = [s for s in found if lows[s] <= 2 and found[s].least != 2]
        examples = {symbol: each.example for symbol, each in found.items()}
        trusted = [symbol for symbol in found if found[symbol].least == 1]
        fit = size_one.fit(traced, examples, open_to_one, trusted)
        for symbol, (name, example, _) in found.items():
            low, upper = 1 if symbol in fit else max(lows[symbol], 2), ranges[symbol].upper
            high = int(upper) if isinstance(upper, sympy.Integer) else None
            self._names[symbol] = name
            self._ranges[name] = {"name": name, "min": low, "max": high}
            self.values[name] = self.symbols.declare(symbol, name, low, example)

    def number_as(self, names: Sequence[str]) -> list[Json]:
        """Numbers the symbols, with these first. Returns the range of each."""
        self._program.symbols = list(dict.fromkeys([*names, *self._ranges]))
        if self._program.symbols[len(self._ranges) :]:
            raise unsupported("the size of a tensor by rounding a float")
        return [self._ranges[name] for name in self._program.symbols]

    def size(self, size: sizes.Size) -> Json:
        formula = self._program.size(size)
        self.number_as(self._program.symbols)
        return formula

    def extent(self, size: int | torch.SymInt) -> Json:
        """An input's size, in a form that a loader can solve for its symbol."""
        expression = size if isinstance(size, int) else private.expression_of(size)
        if isinstance(expression, int | sympy.Integer):
            return int(expression)
        symbol = min(expression.free_symbols, key=str)
        scale, offset = expression.coeff(symbol), expression.subs(symbol, 0)
        if not (scale.is_Integer and offset.is_Integer and expression == scale * symbol + offset):
            raise unsupported(f"an input's size as {self._text(expression)}")
        number = self._program.symbols.index(self._names[symbol])
        return {"symbol": number, "scale": int(scale), "offset": int(offset)}

    def conditions(self) -> list[Json]:
        """What the trace assumed beyond the ranges, such as that a size is even."""
        found = {}
        for condition in self._conditions:
            if condition.free_symbols and condition.free_symbols <= self._names.keys():
                margin = self._margin(condition)
                if not sizes.at_most(0, margin):
                    found[self._text(condition)] = self.size(margin)
        return [{"text": text, "margin": margin} for text, margin in found.items()]

    def _margin(self, condition: sympy.Basic) -> sizes.Size:
        """A size that is not negative just where the condition holds."""
        if isinstance(condition, sympy.And | sympy.Or):
            join = sizes.minimum if isinstance(condition, sympy.And) else sizes.maximum
            return functools.reduce(join, map(self._margin, condition.args))
        if isinstance(condition, sympy.Not):
            return -1 - self._margin(condition.args[0])
        if not (condition.is_Relational and all(side.is_integer for side in condition.args)):
            raise unsupported(f"the condition {self._text(condition)}")
        excess = self.symbols.convert(condition.lhs) - self.symbols.convert(condition.rhs)
        distance = sizes.maximum(excess, -excess)
        margins = {"==": -distance, "!=": distance - 1, ">=": excess, "<=": -excess}
        return (margins | {">": excess - 1, "<": -excess - 1})[condition.rel_op]

    def number(self, expression: sympy.Expr) -> Json:
        """A Python number that depends on the sizes."""
        kind = type(expression).__name__
        if expression.is_Integer:
            return exact(int(expression))
        if expression.is_Number and expression.is_finite:
            return {"real": float(expression)}
        if expression.is_Symbol or kind in ("FloorDiv", "CleanDiv", "Mod", "PythonMod"):
            return exact(self.size(self.symbols.convert(expression)))
        if not (kind in _PAIRS | _ROUNDINGS or kind in ("ToFloat", "OpaqueUnaryFn_sqrt")):
            raise unsupported(self._text(expression))
        parts = list(map(self.number, expression.args))
        if kind in _PAIRS:
            return functools.reduce(lambda left, right: {_PAIRS[kind]: [left, right]}, parts)
        if kind in _ROUNDINGS:
            return {_ROUNDINGS[kind]: parts[0]}
        return parts[0] if kind == "ToFloat" else {"pow": [parts[0], {"real": 0.5}]}

    def _text(self, expression: sympy.Basic) -> str:
        if expression.is_Relational:
            return f"{self._text(expression.lhs)} {expression.rel_op} {self._text(expression.rhs)}"
        names = {s: sympy.Symbol(name, **s.assumptions0) for s, name in self._names.items()}
        return str(expression.xreplace(names))


def exact(size: Json) -> Json:
    """A size as a number, whose integers may be of any magnitude where a size's may not."""
    if isinstance(size, int):
        # JSON is read as float64 in a browser.
        if abs(size) < 2**53:
            return {"size": size}
        high, low = divmod(size, 2**32)
        return {"add": [{"mul": [exact(high), exact(2**32)]}, exact(low)]}
    ((kind, parts),) = size.items()
    if kind == "symbol":
        return {"size": size}
    name = "floor_div" if kind == "div" else kind
    return functools.reduce(lambda left, right: {name: [left, right]}, map(exact, parts))


def declarations(tree: Json, wishes: Any) -> Iterator[tuple[str, Any]]:
    """The entry of `dynamic_shapes` for each tensor. It nests as the arguments do."""
    ((kind, contents),) = tree.items()
    if kind == "tensor":
        yield contents, wishes
    elif kind in ("tuple", "list", "dict") and isinstance(wishes, Mapping | tuple | list):
        by_key = isinstance(wishes, Mapping)
        entries = dict(wishes if isinstance(wishes, Mapping) else enumerate(wishes))
        for position, (key, branch) in enumerate(contents):
            yield from declarations(branch, entries.get(key if by_key else position))


def _wish(wishes: Any, dim: int, rank: int) -> Any:
    if isinstance(wishes, Mapping):
        return wishes.get(dim, wishes.get(dim - rank))
    return wishes[dim] if isinstance(wishes, tuple | list) else None
