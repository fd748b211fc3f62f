"""Traces a function on tensors of unknown sizes, and says for which sizes the trace holds."""

from __future__ import annotations

import contextlib
import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch._C import DispatchKey, DispatchKeySet
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.convert_frame import compile_lock
from torch._dynamo.source import ConstantSource
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch._guards import compile_context, tracing
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensorMode,
    UnsupportedOperatorException,
)
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, GuardOnDataDependentSymNode, ShapeEnv
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._sympy.printers import PythonPrinter

#: What PyTorch raises for an op whose result it cannot describe without the data.
UNTRACEABLE = (
    DataDependentOutputException,
    DynamicOutputShapeException,
    GuardOnDataDependentSymNode,
    UnsupportedOperatorException,
)

#: A trace patches modules and sets flags for all threads. So each holds this, as Dynamo's do.
tracing_lock = compile_lock

_INCLUDED = DispatchKeySet(DispatchKey.BackendSelect) | DispatchKeySet(DispatchKey.ADInplaceOrView)


@contextlib.contextmanager
def clean_thread() -> Iterator[None]:
    """Sets aside all that the caller has switched on or off: modes, autocast, another trace."""
    excluded = DispatchKeySet(DispatchKey.AutocastCPU) | DispatchKeySet(
        DispatchKey.AutocastPrivateUse1
    )
    # PyTorch logs an op's own error before it raises it.
    log = logging.getLogger("torch._subclasses.fake_tensor")
    was_disabled, log.disabled = log.disabled, True
    try:
        with (
            _disable_current_modes(),
            temporarily_clear_interpreter_stack(),
            torch._C.DisableTorchFunction(),
            torch.inference_mode(False),
            torch.no_grad(),
            torch._C._ForceDispatchKeyGuard(_INCLUDED, excluded),
            tracing(None),
            compile_context(None),
        ):
            yield
    finally:
        log.disabled = was_disabled


class Tracer:
    """Makes symbols for a call's numbers, which it knows by their order."""

    def __init__(self, *, takes_constants: bool = False) -> None:
        """If it `takes_constants`, a real tensor that the traced code uses becomes one."""
        self._shapes = ShapeEnv(duck_shape=False, specialize_zero_one=True)
        self._mode = FakeTensorMode(
            shape_env=self._shapes,
            allow_fallback_kernels=False,
            allow_non_fake_inputs=takes_constants,
        )
        self._numbers: list[Any] = []
        self._places: dict[sympy.Symbol, int] = {}
        self._conditions: list[Any] = []

    def symbol(self, value: float) -> Any:
        """A new symbol. An integer keeps its sign, and is no 0 or ±1: those are special."""
        source = ConstantSource(f"number{len(self._shapes.var_to_range)}")
        if isinstance(value, float):
            symbol = self._shapes.create_unspecified_symbol(value, source, DimDynamic.DYNAMIC)
            return self._shapes.create_symfloatnode(symbol, hint=value, source=source)
        if value < 0:
            symbol = self._shapes.create_unspecified_symbol(value, source, DimDynamic.DYNAMIC)
            self._conditions.append(sympy.Le(symbol, -2, evaluate=False))
        else:
            symbol = self._shapes.create_symbol(value, source, DimDynamic.DYNAMIC)
            self._conditions.append(sympy.Ge(symbol, 2, evaluate=False))
        return self._shapes.create_symintnode(symbol, hint=value, source=source)

    def next_number(self, value: Any) -> Any:
        """Takes the call's next number to be `value`: a constant, a symbol or a product."""
        number = value.node._expr if isinstance(value, torch.SymInt | torch.SymFloat) else value
        if isinstance(number, sympy.Symbol):
            self._places.setdefault(number, len(self._numbers))
        self._numbers.append(number)
        return value

    def tensor(self, shape: Sequence[Any], strides: Sequence[Any], like: torch.Tensor) -> Any:
        with self._mode, enable_python_dispatcher():
            return torch.empty_strided(shape, strides, dtype=like.dtype, device=like.device)

    def run(self, function: Callable[..., Any], examples: Sequence[Any]) -> Any:
        with self._mode, enable_python_dispatcher(), self._shapes.ignore_fresh_unbacked_symbols():
            return function(*examples)

    def trace(
        self, function: Callable[..., Any], examples: Sequence[Any], table: Mapping[Any, Any]
    ) -> torch.fx.GraphModule:
        with self._mode, enable_python_dispatcher(), torch.fx.traceback.preserve_node_meta():
            return make_fx(function, table)(*examples)

    def fixed_a_float(self) -> bool:
        """Whether the trace holds for one value of some float only."""
        floats = (symbol for symbol in self._places if not symbol.is_integer)
        return any(self._shapes.replace(symbol) != symbol for symbol in floats)

    def depends_on_floats(self) -> bool:
        used = (symbol for guard in self._shapes.guards for symbol in guard.expr.free_symbols)
        return any(not symbol.is_integer for symbol in used)

    def guard(self) -> Callable[[Sequence[float]], bool]:
        """Whether everything that was assumed so far holds for another call's numbers."""

        def show(value: Any) -> str:
            # The printer would round a float.
            return PythonPrinter().doprint(value) if isinstance(value, sympy.Basic) else repr(value)

        lines = [f"{symbol} = numbers[{place}]" for symbol, place in self._places.items()]
        tests = [
            f"numbers[{place}] == {show(number)}"
            for place, number in enumerate(self._numbers)
            if self._places.get(number) != place
        ]
        tests += map(show, [*self._conditions, *(guard.expr for guard in self._shapes.guards)])
        lines.append("return " + " and ".join(["True", *(f"({test})" for test in tests)]))
        scope: dict[str, Any] = {"math": math, "torch": torch}
        exec("def holds(numbers):\n    " + "\n    ".join(lines), scope)
        holds: Callable[[Sequence[float]], bool] = scope["holds"]
        return holds
