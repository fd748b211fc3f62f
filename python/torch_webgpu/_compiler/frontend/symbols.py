"""Turns PyTorch's symbolic integers into sizes, and finds their values in a call."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import sympy
import torch

from ..._artifact import CallValues
from ..._torch import private
from ..ir import sizes
from ..ir.sizes import Shape, Size
from ..ops.unsupported import Unsupported

Getter = Callable[[CallValues], int]


class Symbols:
    def __init__(self, examples: Sequence[Any], stand_ins: Collection[int] = ()) -> None:
        """`examples` are the graph's arguments, as traced. `stand_ins` have no real strides."""
        self._known: dict[sympy.Expr, Size] = {}
        #: In order: a later one may use the earlier ones.
        self._getters: dict[str, Getter] = {}
        for position, example in enumerate(examples):
            for value, getter in _integers_in(example, position, position in stand_ins):
                if isinstance(value, torch.SymInt) and private.expression_of(value).is_Symbol:
                    self.define(value, getter)

    def define(self, value: torch.SymInt, getter: Getter) -> None:
        """Makes a symbol of `value`, which `getter` finds in each call."""
        symbol = private.expression_of(value)
        if symbol not in self._known:
            low, example = private.symbol_lower_bound(value, symbol), private.example_value(value)
            self._add(
                symbol, str(symbol), low, max(low or 0, 64) if example is None else example, getter
            )

    def declare(self, symbol: sympy.Symbol, name: str, low: int, example: int) -> Size:
        """Makes a symbol whose value no Python code has to find."""
        self._known[symbol] = sizes.of(sizes.Symbol(name, low, example))
        return self._known[symbol]

    def knows(self, value: torch.SymInt) -> bool:
        return all(symbol in self._known for symbol in private.expression_of(value).free_symbols)

    def size(self, value: int | torch.SymInt) -> Size:
        if isinstance(value, int):
            return value
        if not self.knows(value):
            raise Unsupported("a size depends on the data")
        return self.convert(private.expression_of(value))

    def sizes(self, values: Iterable[int | torch.SymInt]) -> Shape:
        return tuple(map(self.size, values))

    def strides(self, tensor: torch.Tensor) -> Shape:
        """PyTorch writes a size in a stride as `max(1, size)`, which hides that it is dense.

        The two differ only in an empty tensor, whose strides address nothing.
        """
        return tuple(map(sizes.without_floors, self.sizes(tensor.stride())))

    def shape(self, tensor: torch.Tensor) -> Shape:
        """Broadcasting and emptiness are settled now, so a size of 0 or 1 is fixed by a guard."""
        shape: list[Size] = []
        for size in tensor.shape:
            example = private.example_value(size) if isinstance(size, torch.SymInt) else None
            shape.append(example if example in (0, 1) and size == example else self.size(size))
        return tuple(shape)

    def resident_strides(self, tensor: torch.Tensor) -> Shape:
        """How a tensor lies while it stays on the GPU: with no gaps, and expanded as it was."""
        order = list(map(private.estimate, tensor.stride()))
        shape = [size if step else 1 for size, step in zip(self.shape(tensor), order, strict=True)]
        compact = sizes.compact_strides(shape, order)
        return tuple(stride if step else 0 for stride, step in zip(compact, order, strict=True))

    def binder(self) -> Callable[[Sequence[Any]], dict[str, int]]:
        """A function from a call's arguments to the value of every symbol."""
        getters = list(self._getters.items())

        def bind(arguments: Sequence[Any]) -> dict[str, int]:
            values: dict[str, int] = {}
            call = CallValues(arguments, values)
            for name, getter in getters:
                values[name] = int(getter(call))
            return values

        return bind

    def _add(
        self, expression: sympy.Expr, name: str, low: int | None, example: int, getter: Getter
    ) -> Size:
        self._getters[name] = getter
        self._known[expression] = sizes.of(sizes.Symbol(name, low, example))
        return self._known[expression]

    def convert(self, expression: sympy.Expr) -> Size:
        if expression.is_Integer:
            return int(expression)
        if expression not in self._known:
            join = _JOINS.get(type(expression).__name__)
            if join and all(part.is_integer for part in expression.args):
                self._known[expression] = join(*map(self.convert, expression.args))
            elif expression.is_Pow and expression.exp.is_Integer and expression.exp > 0:
                self._known[expression] = sizes.product(
                    [self.convert(expression.base)] * int(expression.exp)
                )
            else:
                self._derive(expression)
        return self._known[expression]

    def _derive(self, expression: sympy.Expr) -> None:
        """What sizes cannot express, such as a rounded float, becomes a symbol of its own."""
        evaluate = private.evaluator(expression)
        examples = {str(s): sizes.example(self._known[s]) for s in expression.free_symbols}
        name, low = f"derived{len(self._getters)}", 0 if expression.is_nonnegative else None
        self._add(
            expression, name, low, int(evaluate(examples)), lambda call: evaluate(call.symbols)
        )


_JOINS: dict[str, Callable[..., Size]] = {
    "Add": lambda *parts: sum(parts),
    "Mul": lambda *parts: sizes.product(parts),
    "Min": lambda *parts: functools.reduce(sizes.minimum, parts),
    "Max": lambda *parts: functools.reduce(sizes.maximum, parts),
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
}


def _integers_in(example: Any, position: int, is_stand_in: bool) -> Iterable[tuple[Any, Getter]]:
    """The integers that an argument carries, each with the way to read it from a call."""
    if not isinstance(example, torch.Tensor):
        yield example, lambda call: call.arguments[position]
    elif example.layout == torch.strided:
        for method in ("size",) if is_stand_in else ("size", "stride"):
            for dim, value in enumerate(getattr(example, method)()):
                yield value, functools.partial(_read_dimension, position, method, dim)
        if not is_stand_in:
            yield example.storage_offset(), lambda call: call.arguments[position].storage_offset()


def _read_dimension(position: int, method: str, dim: int, call: CallValues) -> int:
    return int(getattr(call.arguments[position], method)(dim))
