"""Runs an op on device tensors as a small cached program.

A call is first looked up by its exact layouts, which is all that a warm op does. Failing that, the
guards of the op's variants are tried, and only then is a new one compiled.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

from .. import _native
from .._compiler.api import precision
from .._torch import expanded
from .._torch.dispatch import BACKEND_KEY, arguments_of, hide_from_dynamo, names_of
from .._torch.layout import DEVICE_TYPE, unexpanded
from .._torch.private import OpOverload
from .._torch.seeds import chosen_generator
from .._torch.settings import allows_fallback
from .._torch.symbolic import tracing_lock
from .argument_checks import indices_on_cpu, with_range_check
from .calls import Call, Runner
from .fallback import refuse
from .launching import runner_for
from .library import KERNELS
from .out_variants import out_runner
from .overlap import overlap_check
from .schemas import functional_variant
from .subclasses import plain
from .tracing import Variant, compile_variant, describe, open_floats, takes_floats

#: The kinds of call that an op keeps compiled, such as a power for each exponent, and likewise the
#: variants of one kind.
MOST_KINDS = 256

Kernel = Callable[..., Any]

_kernels: dict[OpOverload, Kernel] = {}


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
    exact = _native.CallCache(resolver(op), takes_floats(op))
    if not precision.is_product(op):
        return exact
    # Only products pay for asking the setting.
    rounded = _native.CallCache(resolver(op), takes_floats(op))
    return lambda *args, **kwargs: (rounded if precision.is_lowered() else exact)(*args, **kwargs)


@functools.cache
def resolver(op: OpOverload) -> Callable[..., Runner]:
    """The function from a call's arguments to the runner for their exact layouts."""
    variants: dict[Hashable, list[Variant]] = defaultdict(list)

    @hide_from_dynamo
    def resolve(*args: Any, **kwargs: Any) -> Runner:
        call = Call(op, tuple(map(plain, args)), {k: plain(v) for k, v in kwargs.items()})
        try:
            return hide_from_dynamo(_runner(call, variants))
        except NotImplementedError:
            if not allows_fallback({}):
                raise
            return _on_cpu(call)

    return resolve


def _runner(call: Call, variants: dict[Hashable, list[Variant]]) -> Runner:
    if names_of(call.op)[1] in expanded.ALLOWED and (special := _writing_expanded(call)):
        return special
    leaves = [leaf for _, leaf in call.leaves()]
    if cpu_indices := indices_on_cpu(call):
        on_device = _runner(call.with_leaves(_moved(leaves, cpu_indices)), variants)
        return lambda leaves: on_device(_moved(leaves, cpu_indices))

    variant, numbers = find_variant(call, variants), describe(call)[1]
    sources = open_floats(call)
    run = with_range_check(call, sources, runner_for(variant, leaves, overlap_check(call)))
    if not variant.depends_on_floats:
        return run
    places = [place for place, number in enumerate(numbers) if isinstance(number, float)]

    def guarded(leaves: list[Any]) -> Any:
        now = numbers.copy()
        for place, source in zip(places, sources, strict=True):
            now[place] = leaves[source]
        return run(leaves) if variant.holds(now) else NotImplemented

    return guarded


def find_variant(call: Call, variants: dict[Hashable, list[Variant]]) -> Variant:
    """One that serves the call. If there is none yet, it is compiled and added."""
    kind, numbers = describe(call)

    def known() -> Variant | None:
        return next((each for each in variants.get(kind, ()) if each.holds(numbers)), None)

    if (variant := known()) is not None:
        return variant
    with tracing_lock:
        if len(variants) >= MOST_KINDS and kind not in variants:
            variants.clear()
        variant = known()
        if variant is None:
            variants[kind].append(variant := compile_variant(call))
            del variants[kind][:-MOST_KINDS]
    return variant


def _writing_expanded(call: Call) -> Runner | None:
    """There is one if the call writes to an expanded tensor, which a kernel cannot do."""
    if not (dims := expanded.expanded_dims(call.args[0].shape, call.args[0].stride())):
        return None
    shell = call.emptied()
    accumulates = call.op is torch.ops.aten.index_put_.default and any(call.args[3:])

    def run(leaves: list[Any]) -> Any:
        def write(copy: torch.Tensor) -> Any:
            return shell.with_leaves([copy, *leaves[1:]]).run()

        x = leaves[0]
        target = unexpanded(x, x.stride())
        if accumulates:
            target.add_(write(x.new_zeros(x.shape)).sum(dims, keepdim=True, dtype=x.dtype))
        else:
            target.copy_(expanded.after_write(x, dims, write))
        return x

    return run


def _on_cpu(call: Call) -> Runner:
    shell = call.emptied()
    return hide_from_dynamo(lambda leaves: refuse(shell.with_leaves(plain(leaves))))


def _moved(leaves: Sequence[Any], cpu_indices: Sequence[int]) -> list[Any]:
    return [leaf.to(DEVICE_TYPE) if n in cpu_indices else leaf for n, leaf in enumerate(leaves)]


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
    @hide_from_dynamo
    def resolve(*args: Any, **kwargs: Any) -> Runner:
        call = Call(op, tuple(map(plain, args)), kwargs)
        try:
            functional_variant(op)
        except NotImplementedError:
            return _on_cpu(call)
        return out_runner(
            call,
            lambda functional_op: (
                KERNELS.get((functional_op, BACKEND_KEY)) or kernel(functional_op)
            ),
        )

    return _native.CallCache(resolve, takes_floats(op))
