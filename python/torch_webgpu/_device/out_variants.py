"""An op with `out=` arguments runs its functional variant, and copies the results over."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from .._compiler.ir import sizes
from .._torch.dispatch import arguments_of, hide_from_dynamo, names_of
from .._torch.dtypes import widened
from .._torch.private import OpOverload
from .argument_checks import check_dtypes, check_writable
from .calls import Call, Runner, flattened
from .overlap import check_outs_apart, overlap_check
from .schemas import functional_call

#: These take no `dtype`, and yet compute in that of `out`.
_WIDENING = {"cat", "logsumexp", "norm", "stack", "std", "var"}

#: The ops and dtypes that eager is known to allow.
_allowed: set[Hashable] = set()


def out_runner(call: Call, kernel_of: Callable[[OpOverload], Callable[..., Any]]) -> Runner:
    """The runner for the exact layouts of `call`. `kernel_of` gives what runs the functional op."""
    names = [each.name for each in arguments_of(call.op) if each.is_out]
    outs = {}
    for number, (argument, leaf) in enumerate(call.leaves()):
        if argument.is_out:
            check_writable(call.op, argument.name, leaf)
            outs[number] = argument.name
    functional, first = functional_call(call), call.kwargs[names[0]]
    options = _options(functional, first) if isinstance(first, Tensor) else {}
    options = {k: v for k, v in functional.kwargs.items() if k not in call.kwargs} | options
    is_widened = (
        names_of(functional.op)[1] in _WIDENING and "dtype" not in functional.kwargs | options
    )
    # An `out` that must grow gets the result's strides, but these make it contiguous.
    name = names_of(call.op)[1]
    keeps_order = not (name.startswith("_fft_") or name == "cholesky")
    shell, run_functional, check_overlap = (
        call.emptied(),
        kernel_of(functional.op),
        overlap_check(call),
    )
    dtypes = frozenset((at.name, x.dtype) for at, x in call.leaves() if isinstance(x, Tensor))
    if (call.op, dtypes) not in _allowed:
        check_dtypes(call)
        _allowed.add((call.op, dtypes))

    @hide_from_dynamo
    def run(leaves: list[Any]) -> Any:
        now = shell.with_leaves(leaves)
        given, targets = [now.kwargs.pop(name) for name in names], [leaves[n] for n in outs]
        args = (widened(now.args[0], given[0]), *now.args[1:]) if is_widened else now.args
        results = run_functional(*args, **now.kwargs | options)
        values = [results] if isinstance(results, Tensor) else flattened(results)
        named = zip(outs.values(), targets, values, strict=True)
        pairs = [(name, out, value) for name, out, value in named if value is not None]
        for name, out, value in pairs:
            _check_cast(name, out, value)
        for _, out, value in pairs:
            _fit(out, value, keeps_order)
        # An `out` may overlap an input only now that it has its size.
        check_overlap(leaves)
        for one, other in itertools.pairwise(targets):
            check_outs_apart(shell.op, one, other)
        for _, out, value in pairs:
            out.copy_(value)
        if isinstance(given[0], list):
            return None
        return tuple(given) if len(given) > 1 else given[0]

    count = len(call.args)
    is_flat = not any(isinstance(x, list | tuple) for x in (*call.args, *call.kwargs.values()))
    if is_widened or not is_flat or len(outs) > 1:
        return run
    (target,) = outs
    keywords = {name: n for n, name in enumerate(call.kwargs, count) if n != target}

    @hide_from_dynamo
    def run_flat(leaves: list[Any]) -> Any:
        """The same for the usual call, which has one `out` and no list."""
        named = {name: leaves[n] for name, n in keywords.items()} | options if keywords else options
        out, value = leaves[target], run_functional(*leaves[:count], **named)
        if value.dtype != out.dtype or value.shape != out.shape:
            _check_cast(names[0], out, value)
            _fit(out, value, keeps_order)
        check_overlap(leaves)
        return out.copy_(value)

    return run_flat


def _options(functional: Call, out: Tensor) -> dict[str, Any]:
    """What the functional op must be told of `out`."""
    taken = {each.name for each in arguments_of(functional.op) if each.is_keyword}
    wanted = {"device": out.device, "dtype": functional.kwargs.get("dtype") or out.dtype}
    return {name: value for name, value in wanted.items() if name in taken}


def _check_cast(name: str, out: Tensor, value: Tensor) -> None:
    if value.dtype != out.dtype and not torch.can_cast(value.dtype, out.dtype):
        raise RuntimeError(
            f"result type {value.dtype} can't be cast to the desired output type {out.dtype}. "
            f"Fix: give `{name}` the result's dtype."
        )


def _fit(out: Tensor, value: Tensor, keeps_order: bool) -> None:
    if out.shape != value.shape:
        if out.numel():
            warnings.warn(
                f"An output with one or more elements was resized from {list(out.shape)} to "
                f"{list(value.shape)}, which PyTorch deprecates. Fix: call out.resize_(0) first.",
                stacklevel=5,
            )
        out.resize_(value.shape)
        if keeps_order and sizes.is_dense(value.shape, value.stride()):
            out.as_strided_(value.shape, value.stride())
