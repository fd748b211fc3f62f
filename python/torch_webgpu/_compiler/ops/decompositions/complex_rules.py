"""Rules for complex arguments, and the guard that keeps those from rules written for reals."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from . import random
from .registry import RULES, aten

Rule = Callable[..., Any]

#: Our rules that hold for complex numbers too, beside those for lists of tensors.
_ANY_DTYPE = {
    aten.addbmm,
    aten.index_add,
    aten.index_copy,
    aten.index_fill,
    aten.masked_scatter_backward,
    aten.normal,
    aten.randn_like,
    aten.replication_pad1d_backward,
    aten.replication_pad2d_backward,
    aten.replication_pad3d_backward,
    aten.view_copy,
    torch.ops.prims.copy_strided,
    torch.ops.prims.scalar_tensor,
}

#: These take the place of a real op's lowering or rule.
_RULES: dict[Any, Rule] = {}


def decomposes_complex(*overloads: Any) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(overloads, rule))
        return rule

    return register


def _is_complex(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_complex, value))
    dtype = value.dtype if isinstance(value, Tensor) else value
    return isinstance(dtype, torch.dtype) and dtype.is_complex


def _by_dtype(real: Rule | None, complex_: Rule | None, *args: Any, **kwargs: Any) -> Any:
    """Without a rule the op stays whole."""
    rule = complex_ if _is_complex((*args, *kwargs.values())) else real
    return rule(*args, **kwargs) if rule else NotImplemented


def amended(table: Mapping[Any, Rule]) -> dict[Any, Rule]:
    """A rule for reals would leave out conjugates, so it is trusted only where that is known."""
    for_reals = [
        op
        for op in RULES
        if op in table and op.overloadpacket not in _ANY_DTYPE and "_foreach_" not in str(op)
    ]
    split = {
        op: functools.partial(_by_dtype, table.get(op), _RULES.get(op))
        for op in (*for_reals, *_RULES)
    }
    return {**table, **split}


@decomposes_complex(aten.uniform.default)
def uniform(x: Tensor, low: float = 0.0, high: float = 1.0, generator: Any = None) -> Any:
    if generator is not None:
        return NotImplemented
    parts = (random.uniform(x.new_empty(x.shape, dtype=x.dtype.to_real()), low, high) for _ in "ri")
    return aten.copy(torch.empty_like(x), torch.complex(*parts))


@decomposes_complex(aten.normal_functional.default)
def normal_like(x: Tensor, mean: float = 0.0, std: float = 1.0, generator: Any = None) -> Any:
    """Eager gives each part the mean."""
    if generator is not None:
        return NotImplemented
    pairs = torch.view_as_real(random.standard_normal(x)) * std + mean
    return aten.copy(torch.empty_like(x), torch.view_as_complex(pairs))


@decomposes_complex(aten.normal.float_float)
def normal_of_size(
    mean: float, std: float, size: Any, generator: Any = None, **options: Any
) -> Any:
    return normal_like(torch.empty(size, **options), mean, std, generator)


@decomposes_complex(aten.prod.dim_int)
def prod(x: Tensor, dim: int, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """A kernel reduces one real at a time, so this is a tree of elementwise products."""
    x = x.to(dtype or x.dtype)
    if not x.dim():
        return x.clone()
    rows = x.movedim(dim, 0)
    if not int(rows.shape[0]):
        rows = rows.new_ones((1, *rows.shape[1:]))
    while (length := rows.shape[0]) > 1:
        half = length // 2
        paired = rows[:half] * rows[half : 2 * half]
        rows = torch.cat([paired, rows[-1:]]) if length % 2 else paired
    total = rows[0].unsqueeze(dim) if keepdim else rows[0]
    return total.clone(memory_format=torch.contiguous_format)


@decomposes_complex(aten.prod.default)
def prod_of_all(x: Tensor, *, dtype: Any = None) -> Any:
    return prod(x.flatten(), 0, dtype=dtype)


@decomposes_complex(aten.cumprod.default)
def cumprod(x: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    x = x.to(dtype or x.dtype)
    running = _running_product(x.movedim(dim, 0)).movedim(0, dim) if x.dim() else x
    return running.clone(memory_format=torch.contiguous_format)


def _running_product(rows: Tensor) -> Tensor:
    """That of the neighbours' products gives every second one, so the work is linear."""
    if (length := int(rows.shape[0])) < 2:
        return rows
    odd = _running_product(rows[:-1:2] * rows[1::2])
    even = torch.cat([rows[:1], odd[: (length - 1) // 2] * rows[2::2]])
    woven = torch.stack([even[: length // 2], odd], 1).flatten(0, 1)
    return torch.cat([woven, even[-1:]]) if length % 2 else woven
