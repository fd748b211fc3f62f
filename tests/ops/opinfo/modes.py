"""The ways in which an op of the database is called."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import factors
import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from support.judging import duplicated, tensors_in


class Call(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    #: The same call with the sample's own strides, if this one has others.
    plain: "Call | None" = None


def as_given(op, args, kwargs):
    yield Call(op.op, args, kwargs)


def permuted(op, args, kwargs):
    """Images lie channels-last, and any other tensor lies in the reverse of its order."""

    def relaid(x):
        if x.layout != torch.strided or x.dim() < 2:
            return x
        order = [0, *range(2, x.dim()), 1] if x.dim() > 3 else list(reversed(range(x.dim())))
        own = torch.empty_permuted(x.shape, order, dtype=x.dtype).copy_(x.detach())
        return own.requires_grad_(x.requires_grad)

    if any(x.dim() > 1 and x.numel() > 1 for x in tensors_in((args, kwargs))):
        yield Call(
            op.op, *pytree.tree_map_only(Tensor, relaid, (args, kwargs)), Call(op.op, args, kwargs)
        )


def in_place(op, args, kwargs):
    def update(x, *args, **kwargs):
        # Autograd lets no leaf be written.
        target = x.clone() if x.requires_grad else x
        return op.inplace_variant(target, *args, **kwargs) is target, target

    yield Call(update, args, kwargs)


def with_out(op, args, kwargs):
    """An `out` that must grow, and one that has gaps."""

    def with_gaps(y):
        return torch.zeros(*y.shape, 2, dtype=y.dtype)[..., 1]

    try:
        copies, keywords = duplicated((args, kwargs))
        results = op.op(*copies, **keywords)
    except Exception:
        return
    if {x.layout for x in tensors_in(results)} != {torch.strided}:
        return
    results = results if isinstance(results, Tensor) else tuple(results)
    for make in (lambda y: y.new_empty(0), with_gaps):
        out = pytree.tree_map_only(Tensor, make, results)
        yield Call(op.op, args, kwargs | {"out": out}, Call(op.op, args, kwargs))


def with_numbers(op, args, kwargs):
    """A Python number in the place of each tensor. Eager refuses most of these."""
    places = [n for n, each in enumerate(args) if isinstance(each, Tensor)]
    for place in places if len(places) > 1 else ():
        for number in (2.5, 3):
            call = (*args[:place], number, *args[place + 1 :])
            yield Call(op.op, call, kwargs)
            if place and op.inplace_variant:
                yield from in_place(op, call, kwargs)


@dataclass(frozen=True)
class Mode:
    #: For the page of totals.
    meaning: str
    dtype: torch.dtype = torch.float32
    #: Whether the op runs on the device's tensors, and not compiled on the CPU's.
    is_eager: bool = False
    dynamic: bool = False
    #: Whether gradients are compared, where the op has them.
    grad: bool = False
    #: From the op and a sample's arguments to the calls. With none, the op's error inputs are run.
    calls: Callable[..., Any] | None = as_given
    takes: Callable[[Any], Any] = lambda op: True

    def has_gradients(self, op):
        if op.name == "renorm" and self.dtype.is_complex:
            return False  # The CPU looks for a float64 maximum among float32 values, and gets NaN.
        return self.grad and self.dtype in _backward_dtypes(op)

    def judged(self, op, function):
        is_plain = self.calls in (as_given, permuted, with_out)
        return factors.judged(op.name, function) if is_plain else function


def _backward_dtypes(op):
    return op.supported_backward_dtypes("cpu") if op.supports_autograd else ()


_eager = functools.partial(Mode, is_eager=True)
_DTYPES = ("int64", "float16", "bfloat16", "bool", "complex64")

MODES = {
    "float32": Mode("compiled"),
    "dynamic": Mode("compiled with `dynamic=True`", dynamic=True),
    "grad": Mode("compiled, with gradients", grad=True, takes=lambda op: op.supports_autograd),
    **{name: Mode("compiled", getattr(torch, name)) for name in _DTYPES},
    "eager": _eager("with gradients", grad=True),
    "eager-strides": _eager("transposed and channels-last inputs", calls=permuted),
    "eager-inplace": _eager(
        "in place, with gradients", grad=True, calls=in_place, takes=lambda op: op.inplace_variant
    ),
    "eager-out": _eager("`out=`", calls=with_out, takes=lambda op: op.supports_out),
    "eager-numbers": _eager("Python numbers as operands", calls=with_numbers),
    "eager-errors": _eager("bad inputs", calls=None, takes=lambda op: op.error_inputs_func),
    **{
        f"eager-{name}": _eager("with any gradients", getattr(torch, name), grad=True)
        for name in _DTYPES
    },
}
COMPILED = [name for name, mode in MODES.items() if not mode.is_eager]
EAGER = [name for name, mode in MODES.items() if mode.is_eager]
