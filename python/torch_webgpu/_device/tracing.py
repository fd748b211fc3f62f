"""Compiles one eager op for a whole class of calls: all sizes, and all values of its scalars."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .._artifact import Artifact, Boxed
from .._compiler.api import AtenGraph, decompositions, precision
from .._runtime.loading import load
from .._torch.dispatch import Argument, arguments_of, names_of, result_count, returns_list
from .._torch.layout import DEVICE_TYPE
from .._torch.private import OpOverload
from .._torch.symbolic import UNTRACEABLE, Tracer, clean_thread
from ..compiler.lowering import lower_for_gpu
from .argument_checks import check_as_cpu, check_dtypes
from .calls import Call, flattened
from .fallback import unsupported
from .result_layouts import laid_out
from .schemas import functional_call, functional_variant

aten = torch.ops.aten

#: The types of argument whose numbers a program takes in each call.
_SCALARS = ("Tensor", "Tensor?", "number", "number?")
_SIZES = ("SymInt", "SymInt?", "SymInt[]", "SymInt[]?")
#: Sizes under these names describe a window or a grid, and a kernel is far faster for knowing them.
_STRUCTURE = {"stride", "padding", "dilation", "output_padding", "groups", "kernel_size"}
#: Ops that pick from a row, each with the length from which that is long.
_SELECTING = {
    **dict.fromkeys(("kthvalue", "median", "nanmedian"), 512),
    **dict.fromkeys(("argmax", "argmin", "topk"), 1 << 14),
}
_STRUCTURE |= {"last_dim_size"}


@dataclass(frozen=True, eq=False)
class Variant:
    """A program, and the calls that it serves."""

    holds: Callable[[Sequence[float]], bool]
    #: Whether `holds` looks at the value of a float.
    depends_on_floats: bool
    #: Which of a call's leaves are the program's arguments.
    taken: Sequence[int]
    program: Boxed
    #: From the program's results and arguments to the op's result.
    assemble: Callable[[list[Any], list[Any]], Any]
    artifact: Artifact


def describe(call: Call) -> tuple[Hashable, list[float]]:
    """What all calls of one variant share, and the numbers that its guard tests."""
    kinds: list[Any] = [(len(v) if isinstance(v, list | tuple) else -1) for v in call.args]
    kinds += ((k, len(v) if isinstance(v, list | tuple) else -1) for k, v in call.kwargs.items())
    numbers: list[float] = []
    for argument, leaf in call.leaves():
        if isinstance(leaf, torch.Tensor):
            kinds.append((leaf.dtype, leaf.dim(), leaf.is_cpu))
            numbers += (*leaf.shape, *leaf.stride())
        elif _may_vary(argument, leaf):
            kinds.append(type(leaf))
            numbers.append(leaf)
        else:
            kinds.append(repr(leaf))
    return (
        torch.get_default_dtype(),
        torch.are_deterministic_algorithms_enabled(),
        precision.is_product(call.op) and precision.is_lowered(),
        *kinds,
    ), numbers


def open_floats(call: Call) -> list[int]:
    """The leaves that are the floats among the numbers of `describe`."""
    leaves = enumerate(call.leaves())
    return [n for n, (at, leaf) in leaves if type(leaf) is float and _may_vary(at, leaf)]


def takes_floats(op: OpOverload) -> set[int | str]:
    """The positions and names of the arguments whose ordinary floats may vary."""
    schema = enumerate(arguments_of(op))
    return {at for n, each in schema if _may_vary(each, 1.0) for at in (n, each.name)}


def _may_vary(argument: Argument, leaf: Any) -> bool:
    # A known exponent becomes a product or a root.
    if argument.name in ("exponent", "ord", "p"):
        return False
    if type(leaf) is float:
        return argument.type in _SCALARS and 0 < abs(leaf) < math.inf
    is_size = argument.type in _SIZES and argument.name not in _STRUCTURE
    return type(leaf) is int and (is_size or argument.type in _SCALARS)


def compile_variant(call: Call) -> Variant:
    """Some of PyTorch's rules cannot take symbols, and then fewer numbers stay open."""
    numbers = describe(call)[1]
    with clean_thread(), precision.exact_unless(precision.is_product(call.op)):
        check_dtypes(call)
        attempts: list[tuple[type, ...]] = [(torch.Tensor, int, float), (torch.Tensor, int)]
        for symbolic in attempts if float in map(type, numbers) else attempts[1:]:
            try:
                variant = _compile(call, symbolic)
            except Exception:
                continue
            if variant.holds(numbers):
                return variant
        try:
            return _compile(call, ())
        except Exception as error:
            # Some of PyTorch's checks list the devices that have an op.
            if isinstance(error, UNTRACEABLE) or f"supported on {DEVICE_TYPE}" in str(error):
                raise unsupported(call.op) from error
            if isinstance(error, NotImplementedError):
                raise unsupported(call.op, _reasons(call.op, str(error))) from None
            check_as_cpu(call, error)
            raise


def _reasons(op: OpOverload, message: str) -> str:
    """What the compiler said of the op, or of those that it is made of."""
    found = re.findall(r"^Unsupported FX op: (\S+)(?: \((.*)\))?$", message, re.MULTILINE)
    own = (str(op), str(functional_variant(op))) if found else ()
    reasons = (why or f"it needs {name}" for name, why in found if why or name not in own)
    return "; ".join(dict.fromkeys(reasons))


def _compile(call: Call, symbolic: tuple[type, ...]) -> Variant:
    functional_op = functional_variant(call.op)
    examples: list[Any] = []
    tracer, taken, written = Tracer(), [], []
    has_fixed_floats = False
    for number, (argument, leaf) in enumerate(call.leaves()):
        if isinstance(leaf, torch.Tensor):
            written += [len(examples)] * argument.is_written
            example = _traced_tensor(tracer, leaf, torch.Tensor in symbolic)
        elif not _may_vary(argument, leaf):
            continue
        elif type(leaf) in symbolic and (isinstance(leaf, float) or 2 <= abs(leaf) < 2**31):
            example = tracer.next_number(tracer.symbol(leaf))
        else:
            has_fixed_floats |= isinstance(tracer.next_number(leaf), float)
            continue
        examples.append(example)
        taken.append(number)

    _fix_structure(call, examples)

    def given(values: Sequence[Any]) -> Call:
        traced = dict(zip(taken, values, strict=True))
        leaves = [traced.get(n, leaf) for n, (_, leaf) in enumerate(call.leaves())]
        return functional_call(call.with_leaves(leaves))

    def functional(*values: Any, rule: Callable[..., Any] | None = None) -> list[Any]:
        traced = given(values)
        result = rule(*traced.args, **traced.kwargs) if rule else traced.run()
        return list(result) if isinstance(result, list | tuple) else [result]

    def whole(*values: Any) -> list[Any]:
        results = flattened(functional(*values))
        for position in reversed(written):
            aten.copy_.default(values[position], results.pop())
        return results

    try:
        expected = tracer.run(functional, examples)
    except UNTRACEABLE:
        # PyTorch cannot say what the op returns, but a rule of ours may.
        if functional_op not in decompositions():
            raise
        expected = tracer.run(
            functools.partial(functional, rule=decompositions()[functional_op]), examples
        )
    expected = tracer.run(lambda *values: laid_out(given(values), expected), examples)
    flat = flattened(expected)
    own = flat[: len(flat) - len(written)]
    for position, value in zip(written, flat[len(own) :], strict=True):
        _check_fits(examples[position], value)
    module = tracer.trace(whole, examples, decompositions())
    if tracer.fixed_a_float():
        raise NotImplementedError
    artifact = lower_for_gpu(AtenGraph(module, eager_results=own, eager_positions=range(len(own))))
    assemble = _assembler(call.op, expected, written)
    depends_on_floats = has_fixed_floats or tracer.depends_on_floats()
    return Variant(tracer.guard(), depends_on_floats, taken, load(artifact), assemble, artifact)


def _fix_structure(call: Call, examples: Sequence[Any]) -> None:
    """Guards on the sizes that belong to a model rather than to its input, where speed needs it."""
    name = names_of(call.op)[1]
    tensors = [each for each in examples if isinstance(each, torch.Tensor)]
    if name.startswith("_scaled_dot_product"):
        for tensor in tensors:
            int(tensor.shape[1])
            bool(tensor.shape[0] == tensors[0].shape[0])
        # The query, the key and the value, after the gradient if there is one.
        *vectors, key, value = tensors[: 3 + name.endswith("backward")]
        bool(key.shape[2] == value.shape[2])
        for tensor in (*vectors, key, value):
            int(tensor.shape[3])
    elif name == "gemm_4bit":
        # Only codes of a known length are loaded 16 bytes at a time.
        int(tensors[1].numel())
    elif name.startswith("_fft_"):
        for dim in call.args[1]:
            int(tensors[0].shape[dim])
    elif name in _SELECTING and tensors[0].dim():
        # A long row gets another algorithm, which a short one must not decide for it.
        bool(tensors[0].shape[-1] >= _SELECTING[name])
    elif name.startswith("convolution"):
        *images, weight = tensors[: 2 + name.endswith("backward")]
        list(map(int, weight.shape[2:]))
        if weight.shape[1] == 1:
            # A depthwise kernel must know that each group has one channel.
            list(map(int, (weight.shape[0], *(image.shape[1] for image in images))))


def _traced_tensor(tracer: Tracer, tensor: torch.Tensor, symbolic: bool) -> torch.Tensor:
    """Strides are products of the sizes wherever they are so now, so that dense stays dense."""

    def number(value: int) -> Any:
        return tracer.symbol(value) if symbolic and value > 1 else value

    shape = [tracer.next_number(number(size)) for size in tensor.shape]
    actual, traced = tensor.stride(), {1: 1}
    for dim in sorted(range(len(shape)), key=actual.__getitem__):
        if actual[dim] not in traced:
            traced[actual[dim]] = number(actual[dim])
        if tensor.shape[dim]:
            traced.setdefault(actual[dim] * tensor.shape[dim], traced[actual[dim]] * shape[dim])
    strides = [tracer.next_number(traced[stride]) for stride in actual]
    example: torch.Tensor = tracer.tensor(shape, strides, tensor)
    return example


def _check_fits(target: torch.Tensor, value: torch.Tensor) -> None:
    if not torch.can_cast(value.dtype, target.dtype):
        raise RuntimeError(
            f"result type {value.dtype} can't be cast to the desired output type {target.dtype}. "
            "Fix: convert the tensor first, or use the op that is not in place."
        )
    if value.shape != target.shape:
        raise RuntimeError(
            f"output with shape {list(target.shape)} doesn't match the broadcast shape "
            f"{list(value.shape)}. Fix: use the op that is not in place."
        )


def _assembler(
    op: OpOverload, expected: Sequence[Any], written: Sequence[int]
) -> Callable[[list[Any], list[Any]], Any]:
    count = result_count(op)
    if count == 0:
        return lambda results, arguments: None
    if count == 1 and len(expected) == len(written):
        return lambda results, arguments: arguments[written[0]]
    if returns_list(op):
        return lambda results, arguments: results
    if count == 1:
        return lambda results, arguments: results[0]
    lengths = [len(each) if isinstance(each, list | tuple) else None for each in expected[:count]]

    def assemble(results: list[Any], arguments: list[Any]) -> tuple[Any, ...]:
        rest = iter(results)
        return tuple(next(rest) if n is None else [next(rest) for _ in range(n)] for n in lengths)

    return assemble
