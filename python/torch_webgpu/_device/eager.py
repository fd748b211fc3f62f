"""Runs an op on device tensors as a small cached program.

A call is first looked up by its exact layouts, which is all that a warm op does. Failing that, the
guards of the op's variants are tried, and only then is a new one compiled.
"""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._runtime.layout import DEVICE_TYPE, is_on_device
from .._runtime.seeds import chosen_generator
from .._torch_private import OpOverload
from .._torch_private.dispatch import arguments_of, hide_from_dynamo
from ..compiler.errors import warn_of_fallbacks
from ..compiler.settings import allows_fallback
from .fallback import run_on_cpu
from .launching import Runner, runner_for
from .schemas import functional_twin
from .tracing import Call, Variant, compile_variant, describe, takes_floats

#: The kinds of call that an op keeps compiled, such as a power for each exponent, and likewise the
#: variants of one kind.
MOST_KINDS = 256

Kernel = Callable[..., Any]

_kernels: dict[OpOverload, Kernel] = {}
_compiling = threading.RLock()


def kernel(op: OpOverload) -> Kernel:
    """The function that runs `op` on the device."""
    if op not in _kernels:
        schema = arguments_of(op)
        made = _writing_out(op) if any(each.is_out for each in schema) else _cached(op)
        if any(each.name == "generator" for each in schema):
            made = _with_generator(made)
        _kernels[op] = hide_from_dynamo(made)
    return _kernels[op]


def _cached(op: OpOverload) -> Kernel:
    variants: dict[Hashable, list[Variant]] = defaultdict(list)

    @hide_from_dynamo
    def resolve(*args: Any, **kwargs: Any) -> Runner:
        try:
            return hide_from_dynamo(_runner(Call(op, args, kwargs), variants))
        except NotImplementedError:
            if not allows_fallback({}):
                raise
            return hide_from_dynamo(_on_cpu(Call(op, args, kwargs)))

    return _native.CallCache(resolve, takes_floats(op))


def _runner(call: Call, variants: dict[Hashable, list[Variant]]) -> Runner:
    leaves = [leaf for _, leaf in call.leaves()]
    if strays := _indices_on_cpu(call):
        on_device = _runner(call.with_leaves(_moved(leaves, strays)), variants)
        return lambda leaves: on_device(_moved(leaves, strays))

    kind, numbers = describe(call)
    with _compiling:
        if len(variants) >= MOST_KINDS and kind not in variants:
            variants.clear()
        variant = next((each for each in variants[kind] if each.holds(numbers)), None)
        if variant is None:
            variants[kind].append(variant := compile_variant(call))
            del variants[kind][:-MOST_KINDS]
    run = runner_for(variant, leaves)
    if not variant.depends_on_floats:
        return run
    places = [place for place, number in enumerate(numbers) if isinstance(number, float)]
    sources = call.open_floats()

    def guarded(leaves: list[Any]) -> Any:
        now = numbers.copy()
        for place, source in zip(places, sources, strict=True):
            now[place] = leaves[source]
        return run(leaves) if variant.holds(now) else NotImplemented

    return guarded


def _on_cpu(call: Call) -> Runner:
    op, shell = call.op, call.with_leaves([None for _ in call.leaves()])
    warn_of_fallbacks([op])

    def run(leaves: list[Any]) -> Any:
        now = shell.with_leaves(leaves)
        return run_on_cpu(op, now.args, now.kwargs)

    return run


def _moved(leaves: Sequence[Any], strays: Sequence[int]) -> list[Any]:
    return [leaf.to(DEVICE_TYPE) if n in strays else leaf for n, leaf in enumerate(leaves)]


def _indices_on_cpu(call: Call) -> list[int]:
    """Checks the tensors' devices. As with CUDA, only indices and single numbers may be CPU's."""
    strays = []
    for number, (argument, leaf) in enumerate(call.leaves()):
        if not isinstance(leaf, Tensor):
            continue
        if is_on_device(leaf):
            steps = zip(leaf.shape, leaf.stride(), strict=True)
            if argument.is_written and leaf.numel() and any(n > 1 and not s for n, s in steps):
                raise RuntimeError(
                    "unsupported operation: more than one element of the written-to tensor refers "
                    "to a single memory location. Fix: clone() the tensor first."
                )
        elif leaf.is_cpu and argument.type == "Tensor?[]":
            strays.append(number)
        elif not leaf.is_cpu or leaf.dim() or argument.is_written:
            raise mixed_devices(call.op, argument.name, leaf)
    return strays


def mixed_devices(op: OpOverload, name: str, tensor: Tensor) -> RuntimeError:
    return RuntimeError(
        "Expected all tensors to be on the same device, but found at least two devices, "
        f"{DEVICE_TYPE}:0 and {tensor.device}! (when checking argument {name} of {op}) "
        f'Fix: move the tensor with .to("{DEVICE_TYPE}").'
    )


def _with_generator(run: Kernel) -> Kernel:
    def draw(*args: Any, **kwargs: Any) -> Any:
        generator = kwargs.get("generator")
        if generator is not None:
            kwargs["generator"] = None
        for position, each in enumerate(args):
            if isinstance(each, torch.Generator):
                args, generator = (*args[:position], None, *args[position + 1 :]), each
        if generator is None:
            return run(*args, **kwargs)
        token = chosen_generator.set(generator)
        try:
            return run(*args, **kwargs)
        finally:
            chosen_generator.reset(token)

    return draw


def _writing_out(op: OpOverload) -> Kernel:
    """An op with `out=` arguments runs its functional twin, and copies the results over."""
    names = [argument.name for argument in arguments_of(op) if argument.is_out]

    def run(*args: Any, **kwargs: Any) -> Any:
        twin = functional_twin(op)
        outs = [kwargs.pop(name) for name in names]
        options = {each.name for each in arguments_of(twin) if each.is_keyword}
        if "device" in options:
            kwargs["device"] = outs[0].device
        if "dtype" in options and kwargs.get("dtype") is None:
            kwargs["dtype"] = outs[0].dtype
        results = kernel(twin)(*args, **kwargs)
        for each in zip(names, outs, results if len(outs) > 1 else [results], strict=True):
            _store(op, *each)
        if isinstance(outs[0], list):
            return None
        return tuple(outs) if len(outs) > 1 else outs[0]

    return run


def _store(op: OpOverload, name: str, out: Any, value: Any) -> None:
    if isinstance(out, list):
        for pair in zip(out, value, strict=True):
            _store(op, name, *pair)
        return
    if not is_on_device(out):
        raise mixed_devices(op, name, out)
    if value is None:
        return
    if not torch.can_cast(value.dtype, out.dtype):
        raise RuntimeError(
            f"result type {value.dtype} can't be cast to the desired output type {out.dtype}. "
            f"Fix: give `{name}` the result's dtype."
        )
    if out.shape != value.shape:
        out.resize_(value.shape)
    out.copy_(value)
