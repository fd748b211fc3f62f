"""What the host does between two GPU programs: reads, checks, control flow and fallbacks."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from ..._artifact import Boxed, Frame, HostStep
from ..._torch import private
from ..._torch.arguments import map_leaves, map_nodes
from ..._torch.fallbacks import fetched
from ..._torch.layout import is_on_device, lies_as
from ..._torch.linalg_errors import CHECK_INFO
from ..._torch.sparse import ASSEMBLE, SPARSE_ROWS
from .errors import source_line

aten = torch.ops.aten

#: These give nothing, so no work waits for them.
CHECKS = private.VALUE_CHECKS | {
    CHECK_INFO,
    aten._assert_scalar.default,
    aten.sym_constrain_range.default,
    aten.sym_constrain_range_for_size.default,
}
READ = aten._local_scalar_dense.default


def is_sparse_step(node: Node) -> bool:
    """Wrapping indices and values computes nothing, and the device has its own sparse ops."""
    if node.target in (ASSEMBLE, SPARSE_ROWS):
        return True
    examples = (each.meta.get("val") for each in node.all_input_nodes)
    return node.op == "call_function" and any(
        isinstance(x, torch.Tensor) and x.is_sparse and is_on_device(x) for x in examples
    )


def _cond(predicate: Any, yes: Boxed, no: Boxed, operands: Sequence[Any]) -> list[Any]:
    return (yes if predicate else no)(list(operands))


def _while_loop(
    goes_on: Boxed, body: Boxed, start: Sequence[Any], others: Sequence[Any]
) -> list[Any]:
    carried = None
    while goes_on([*(start if carried is None else carried), *others])[0]:
        carried = body([*(start if carried is None else carried), *others])
    # A result is never its own input, even after no round.
    return carried or [each.clone() if isinstance(each, torch.Tensor) else each for each in start]


#: The host only steers these. Their graphs run on the GPU.
CONTROL_FLOW: dict[Any, Callable[..., list[Any]]] = {
    private.cond_op: _cond,
    private.while_loop_op: _while_loop,
}


@dataclass(frozen=True)
class _Slot:
    key: Hashable


def call(node: Node, key_of: Callable[[Node], Hashable], is_fallback: bool) -> HostStep:
    """Calls the node's target, and learns the sizes that its result settles."""
    target: Any = CONTROL_FLOW.get(node.target, node.target)
    arguments = map_nodes((node.args, node.kwargs), lambda n: _Slot(key_of(n)))
    key, settle = key_of(node), _settler(node)
    if is_fallback:
        target = functools.partial(_on_cpu, target, node.meta.get("val"))

    def step(frame: Frame) -> None:
        args, kwargs = map_leaves(
            arguments, lambda leaf: frame.values[leaf.key] if isinstance(leaf, _Slot) else leaf
        )
        frame.values[key] = settle(target(*args, **kwargs), frame.symbols)

    return HostStep(step, is_fallback)


def _on_cpu(op: Callable[..., Any], example: Any, *args: Any, **kwargs: Any) -> Any:
    """Runs `op` there, and sends each result to the device that it was traced on."""

    def sent(result: Any, traced: Any) -> Any:
        if isinstance(traced, list | tuple):
            return list(map(sent, result, traced))
        is_away = isinstance(traced, torch.Tensor) and is_on_device(traced)
        return result.to(traced.device) if is_away else result

    args, kwargs = map_leaves((args, kwargs), fetched)
    return sent(op(*args, **kwargs), example)


def size(value: torch.SymInt, key: Hashable) -> HostStep:
    evaluate = _evaluator(value)
    return HostStep(lambda frame: operator.setitem(frame.values, key, evaluate(frame.symbols)))


def constant(value: Any, key: Hashable) -> HostStep:
    return HostStep(lambda frame: operator.setitem(frame.values, key, value))


def _sizes_in(example: Any) -> Iterator[tuple[Any, Callable[[Any], Any]]]:
    """The integers in a traced result, each with the way to read it from the real one."""
    if isinstance(example, list | tuple):
        for number, item in enumerate(example):
            for value, read in _sizes_in(item):
                yield value, functools.partial(_read_item, number, read)
    elif isinstance(example, torch.Tensor):
        for dim, value in enumerate(example.shape):
            yield value, operator.methodcaller("size", dim)
    elif isinstance(example, torch.SymInt) or type(example) is int:
        yield example, int


def _read_item(number: int, read: Callable[[Any], Any], result: Sequence[Any]) -> Any:
    return read(result[number])


def _evaluator(value: int | torch.SymInt) -> Callable[[Mapping[str, int]], Any]:
    if isinstance(value, torch.SymInt):
        return private.evaluator(private.expression_of(value))
    return lambda symbols: value


def _settler(node: Node) -> Callable[[Any, dict[str, int]], Any]:
    """Later programs trust the trace, so a result must agree with it."""
    example: Any = node.meta.get("val")
    where = source_line(node)
    what = node.meta.get("original_aten", node.target)
    integers = [
        (private.symbol_name(value), _evaluator(value), read) for value, read in _sizes_in(example)
    ]
    needs = [set(map(str, private.symbols_in(value))) for value, _ in _sizes_in(example)]
    is_tensor = isinstance(example, torch.Tensor) and example.layout == torch.strided
    strides = list(map(_evaluator, example.stride())) if is_tensor else None
    dtype = example.dtype if is_tensor else None
    layout = (*example.stride(), example.storage_offset()) if is_tensor else ()
    places = list(map(private.symbol_name, layout))

    def settle(result: Any, symbols: dict[str, int]) -> Any:
        if strides is not None and (result.dtype, result.dim()) != (dtype, len(strides)):
            raise RuntimeError(
                f"{what} gave {result.dim()} dimensions of {result.dtype}, but was traced with "
                f"{len(strides)} of {dtype}.{where}\nFix: correct the op's fake implementation."
            )
        for name, _, read in integers:
            if name is not None:
                symbols.setdefault(name, read(result))
        if strides is not None:
            for name, value in zip(
                places, (*result.stride(), result.storage_offset()), strict=True
            ):
                if name is not None:
                    symbols.setdefault(name, value)
        for (_, evaluate, read), needed in zip(integers, needs, strict=True):
            # A number made from a float or a bool that was read has symbols that nothing binds.
            if needed <= symbols.keys() and read(result) != evaluate(symbols):
                raise RuntimeError(
                    f"{what} found a size of {read(result)} where {evaluate(symbols)} is needed."
                    f"{where}\nFix: make the sizes agree, such as a mask's hits and their values."
                )
        return result if strides is None else _laid_out(result, [s(symbols) for s in strides])

    return settle


def _laid_out(tensor: torch.Tensor, strides: Sequence[int]) -> torch.Tensor:
    if 0 in strides or lies_as(tensor, strides):
        return tensor
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)
