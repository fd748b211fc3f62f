"""Ops that only move or add elements. The real op runs on each part, and knows nothing of this."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import torch

from ...._torch.dispatch import arguments_of
from ...ir import complex_ir
from ...ir.complex_ir import Complex
from ...ir.high_ir import Tensor
from .. import creation, indexing, random, reductions, searching, views
from ..registry import Meta, Placed, StorageView, aten, find, overloads_in, prims
from ..unsupported import Unsupported
from .arithmetic import convert
from .registry import lowers_complex

#: The arguments that hold elements. If one is real, its imaginary part is zero.
_DATA = {"self", "a", "inp", "tensors", "weight", "src", "source", "values", "value", "fill_value"}
_DATA |= {"s", "start", "end"}

_OPS = (
    aten._efficientzerotensor, aten._unsafe_index.Tensor, aten._unsafe_index_put.default,
    aten._unsafe_view, aten.alias, aten.as_strided.default, aten.as_strided_scatter.default,
    aten.cat.default, aten.clone, aten.constant_pad_nd, aten.cumsum.default, aten.detach,
    aten.diagonal.default, aten.diagonal_scatter.default, aten.embedding, aten.empty,
    aten.empty_like, aten.empty_permuted, aten.empty_strided, aten.expand, aten.fill.Scalar,
    aten.flip, aten.full, aten.full_like, aten.gather.default, aten.index.Tensor,
    aten.index_put.default, aten.index_select.default, aten.lift_fresh, aten.lift_fresh_copy,
    aten.linspace, aten.masked_scatter.default, aten.mean.default, aten.mean.dim,
    aten.new_empty_strided, aten.permute, aten.put.default, aten.rand.default,
    aten.rand_like.default, aten.repeat, aten.scalar_tensor, aten.scatter.src, aten.scatter.value,
    aten.scatter_add.default, aten.select.int, aten.select_scatter, aten.slice.Tensor,
    aten.slice_scatter, aten.split_with_sizes.default, aten.squeeze, aten.sum.default,
    aten.sum.dim_IntList, aten.take.default, aten.unfold, aten.unsqueeze, aten.view.default,
    prims.sum,
)  # fmt: skip


def _part(value: Any, name: str) -> Any:
    """The part that is called `name` of an argument or a result."""
    if isinstance(value, list | tuple):
        return [_part(each, name) for each in value]
    if isinstance(value, Meta):
        return dataclasses.replace(value, dtype=value.dtype.to_real())
    if isinstance(value, StorageView):
        return dataclasses.replace(value, base=_part(value.base, name))
    if isinstance(value, Placed):
        return dataclasses.replace(value, tensor=_part(value.tensor, name))
    if isinstance(value, Complex | complex):
        return getattr(value, name)
    if name == "real":
        return value
    return complex_ir.zeros(value.shape, value.dtype) if isinstance(value, Tensor) else 0


def _register(op: Any) -> None:
    schema = arguments_of(op)
    # A slice's `start` and `end` are places.
    data = {each.name for each in schema if each.name in _DATA and "Int" not in each.type}

    @lowers_complex(op)
    def lower(out: Any, *args: Any, **kwargs: Any) -> Any:
        def on(name: str) -> Any:
            given = zip(schema, args, strict=False)
            return (find(op) or _missing)(
                _part(out, name),
                *(_part(value, name) if at.name in data else value for at, value in given),
                **{
                    key: _part(value, name) if key in data else value
                    for key, value in kwargs.items()
                },
            )

        if not isinstance(out, Meta):
            return list(map(complex_ir.of_parts, on("real"), on("imag")))
        if out.dtype.is_complex:
            return complex_ir.of_parts(on("real"), on("imag"))
        if out.dtype != torch.bool:
            return on("real")
        real, imag = on("real"), on("imag")
        return out.of(lambda at: real[at] | imag[at])


def _missing(*args: Any, **kwargs: Any) -> None:
    raise Unsupported


for _op in overloads_in(_OPS):
    _register(_op)

lowers_complex(aten._assert_tensor_metadata)(views.nothing)


@lowers_complex(aten.scatter.reduce, aten.scatter.value_reduce)
def scatter(out: Meta, x: Tensor, dim: int, ids: Tensor, source: Any, reduce: str) -> Tensor:
    if reduce != "add":
        raise Unsupported("it multiplies complex numbers at one place")
    real, imag = (
        indexing.scatter(_part(out, name), _part(x, name), dim, ids, _part(source, name), reduce)
        for name in ("real", "imag")
    )
    return complex_ir.of_parts(real, imag)


@lowers_complex(aten.arange)
def arange(out: Meta, first: Any, end: Any = None, step: Any = 1, **options: Any) -> Tensor:
    real, imag = (
        creation.arange(_part(out, name), _part(first, name), end, _part(step, name))
        for name in ("real", "imag")
    )
    return complex_ir.of_parts(real, imag) if out.dtype.is_complex else real


@lowers_complex(aten.randn.default)
def randn(out: Meta, *args: Any, **options: Any) -> Tensor:
    """Each part has half of the variance."""
    wide = Meta(out.shape, torch.promote_types(out.dtype.to_real(), torch.float32), out.on_device)
    drawn = complex_ir.of_parts(random.randn(wide), random.randn(wide))
    return complex_ir.compute(out.shape, out.dtype, lambda at: drawn.at(at) * math.sqrt(0.5))


@lowers_complex(aten.var_mean.correction)
def var_mean(outs: Sequence[Meta], x: Complex, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    (across, real), (up, imag) = (
        reductions.var_mean(_part(outs, "real"), part, *args, **kwargs) for part in (x.real, x.imag)
    )
    return outs[0].of(lambda at: across[at] + up[at]), complex_ir.of_parts(real, imag)


@lowers_complex(aten.var.correction)
def var(out: Meta, *args: Any, **kwargs: Any) -> Tensor:
    return var_mean((out, out), *args, **kwargs)[0]


def _is_nonzero(x: Tensor) -> Tensor:
    return convert(Meta(x.shape, torch.bool), x)


@lowers_complex(aten.any.default, aten.any.dim, aten.any.dims)
def any_(out: Meta, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return reductions.any_(out, _is_nonzero(x), *args, **kwargs)


@lowers_complex(aten.nonzero_static.default)
def nonzero_static(out: Meta, x: Tensor, **options: Any) -> Tensor:
    return searching.nonzero_static(out, _is_nonzero(x), **options)
