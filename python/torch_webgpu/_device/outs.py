"""An op with `out=` arguments runs its functional twin, and copies the results over."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from .._torch_private.dispatch import arguments_of, names_of
from ..compiler import sizes
from .calls import Call
from .overlap import check_apart, overlap_check
from .refusals import check_dtypes, check_writable
from .schemas import functional_call

#: These take no `dtype`, and yet compute in that of `out`.
_WIDENING = {"cat", "logsumexp", "norm", "stack", "std", "var"}

#: The ops and dtypes whose casts into `out` eager is known to allow.
_allowed: set[Hashable] = set()


def write_out(call: Call, run: Callable[[Call], Any]) -> Any:
    """`run` runs the twin."""
    op = call.op
    outs = {each.name: call.kwargs[each.name] for each in arguments_of(op) if each.is_out}
    twin = functional_call(call)
    for name, out in outs.items():
        for each in out if isinstance(out, list) else [out]:
            check_writable(op, name, each)
    first = next(iter(outs.values()))
    results = run(_for_out(twin, first) if isinstance(first, Tensor) else twin)
    pairs: list[tuple[str, Tensor, Tensor]] = []
    for (name, out), value in zip(
        outs.items(), results if len(outs) > 1 else [results], strict=True
    ):
        parts = zip(out, value, strict=True) if isinstance(out, list) else [(out, value)]
        pairs += [(name, *part) for part in parts if part[1] is not None]
    for each in pairs:
        _check(call, *each)
    for _, out, value in pairs:
        _fit(out, value)
    # An `out` may overlap an input only now that it has its size.
    overlap_check(call)([leaf for _, leaf in call.leaves()])
    for (_, one, _), (_, other, _) in itertools.pairwise(pairs):
        check_apart(one, other, may_be_same=False)
    for _, out, value in pairs:
        out.copy_(value)
    if isinstance(first, list):
        return None
    return tuple(outs.values()) if len(outs) > 1 else first


def _for_out(twin: Call, out: Tensor) -> Call:
    options = {each.name for each in arguments_of(twin.op) if each.is_keyword}
    if "device" in options:
        twin.kwargs["device"] = out.device
    if "dtype" in options and twin.kwargs.get("dtype") is None:
        twin.kwargs["dtype"] = out.dtype
    if names_of(twin.op)[1] not in _WIDENING or "dtype" in options:
        return twin

    def widened(leaf: Any) -> Any:
        is_cast = isinstance(leaf, Tensor) and torch.can_cast(leaf.dtype, out.dtype)
        return leaf.to(out.dtype) if is_cast else leaf

    return twin.with_leaves([widened(leaf) for _, leaf in twin.leaves()])


def _check(call: Call, name: str, out: Tensor, value: Tensor) -> None:
    if not torch.can_cast(value.dtype, out.dtype):
        raise RuntimeError(
            f"result type {value.dtype} can't be cast to the desired output type {out.dtype}. "
            f"Fix: give `{name}` the result's dtype."
        )
    dtypes = frozenset((at.name, x.dtype) for at, x in call.leaves() if isinstance(x, Tensor))
    if (kind := (call.op, value.dtype, dtypes)) not in _allowed:
        check_dtypes(call)
        _allowed.add(kind)


def _fit(out: Tensor, value: Tensor) -> None:
    if out.shape != value.shape:
        if out.numel():
            warnings.warn(
                f"An output with one or more elements was resized from {list(out.shape)} to "
                f"{list(value.shape)}, which PyTorch deprecates. Fix: call out.resize_(0) first.",
                stacklevel=5,
            )
        out.resize_(value.shape)
        if sizes.is_dense(value.shape, value.stride()):
            out.as_strided_(value.shape, value.stride())
