"""Runs ops on encoded tensors. One that only moves elements moves their bits.

Any other op gets the values in a wider dtype, and its result is encoded again.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import torch

from ..._torch.dtypes import ENCODED
from ..ir import high_ir, scalar
from ..ir.encoded import Encoded
from ..ir.high_ir import Tensor
from ..ir.scalar import Scalar, where
from .float8 import Format
from .registry import Meta, Placed, StorageView, aten, overloads_in, prims
from .unsupported import Unsupported

#: Beside the views.
_MOVING = set(overloads_in([
    aten._unsafe_index.Tensor, aten._unsafe_view, aten.as_strided_scatter, aten.clone,
    aten.diagonal_scatter, aten.embedding, aten.empty, aten.empty_like, aten.empty_permuted,
    aten.empty_strided, aten.flip, aten.gather.default, aten.index.Tensor,
    aten.index_select.default, aten.lift_fresh_copy, aten.new_empty_strided, aten.repeat,
    aten.scatter.src, aten.select_scatter, aten.slice_scatter, aten.take.default,
]))  # fmt: skip
#: These only move elements if all their tensors have one dtype.
_CONVERTING = {aten._to_copy, aten.cat, aten.copy, prims.convert_element_type}
#: uint64 has no wider dtype. These give the same bits in int64.
_WRAPPING = _CONVERTING | {
    aten.__lshift__, aten._assert_tensor_metadata, aten.add, aten.any, aten.arange,
    aten.bitwise_and, aten.bitwise_left_shift, aten.bitwise_not, aten.bitwise_or,
    aten.bitwise_xor, aten.constant_pad_nd, aten.cumprod, aten.cumsum, aten.eq, aten.fill,
    aten.full, aten.full_like, aten.index_put, aten.isinf, aten.isnan, aten.mul, aten.ne,
    aten.nonzero_static, aten.prod, aten.randint, aten.scalar_tensor, aten.sub, aten.sum,
    aten.where,
}  # fmt: skip
#: These do once the top bit is flipped.
_ORDERING = {
    aten.amax, aten.amin, aten.argmax, aten.argmin, aten.max, aten.maximum, aten.min,
    aten.minimum, aten.sort, aten.topk,
}  # fmt: skip
_TOP_BIT = -(2**63)


def adapted(op: Any, plain: Callable[..., Any], traced: Any) -> Callable[..., Any]:
    """An op's lowering `plain`, or if its traced values have an encoded dtype, one round that."""
    is_involved = any(dtype in ENCODED for dtype in _dtypes(traced))
    return functools.partial(_lower, op, plain) if is_involved else plain


def _dtypes(value: Any) -> list[torch.dtype]:
    if isinstance(value, list | tuple):
        return [dtype for each in value for dtype in _dtypes(each)]
    return [value.dtype] if isinstance(value, torch.Tensor | Tensor | Meta) else []


def _lower(op: Any, plain: Callable[..., Any], out: Any, *args: Any, **kwargs: Any) -> Any:
    dtypes, packet = set(_dtypes((out, args))), op.overloadpacket
    if op.is_view or op in _MOVING or (packet in _CONVERTING and len(dtypes) == 1):
        return _through(plain, _Codec(), out, args, kwargs)
    # A cast to a float must see a large uint64 as large.
    floats = (each for each in _dtypes(out) if each.is_floating_point or each.is_complex)
    real = next((_wide(each.to_real()) for each in floats), None)
    if torch.uint64 in dtypes and real is None and packet not in _WRAPPING:
        if packet not in _ORDERING:
            raise Unsupported("it has no form for uint64", "convert the tensor with .long()")
        return _through(plain, _Ordered(), out, args, kwargs)
    if packet in (aten.eq, aten.ne) and not isinstance(args[1], Tensor):
        args = args[0], _as_element(args[1], args[0].dtype)
    return _through(plain, _Widening(real), out, args, kwargs)


class _Codec:
    """How an op sees encoded elements. This one shows it their bits."""

    def dtype(self, encoded: torch.dtype) -> torch.dtype:
        return ENCODED[encoded]

    def decode(self, x: Encoded) -> Tensor:
        return x.bits

    def encode(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        return x


class _Ordered(_Codec):
    def decode(self, x: Encoded) -> Tensor:
        return self.encode(x.bits, x.dtype)

    def encode(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        return high_ir.compute(x.shape, x.dtype, lambda at: x[at] ^ _TOP_BIT)


@dataclasses.dataclass
class _Widening(_Codec):
    #: The float dtype that the op computes in, if any.
    real: torch.dtype | None = None

    def dtype(self, encoded: torch.dtype) -> torch.dtype:
        return _wide(encoded)

    def decode(self, x: Encoded) -> Tensor:
        if x.dtype == torch.uint64 and self.real is not None:
            real = self.real
            return high_ir.compute(x.shape, real, lambda at: _unsigned_as(x.bits[at], real))
        if x.dtype.is_floating_point:
            decode = Format.of(x.dtype).decode
            return high_ir.compute(x.shape, torch.float32, lambda at: decode(x.bits[at]))
        wide, mask = _wide(x.dtype), 256**x.dtype.itemsize - 1
        return high_ir.compute(x.shape, wide, lambda at: x.bits[at].to(wide) & mask)

    def encode(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        encode = Format.of(dtype).encode if dtype.is_floating_point else lambda value: value
        return high_ir.compute(x.shape, ENCODED[dtype], lambda at: encode(x[at]))


def _wide(dtype: torch.dtype) -> torch.dtype:
    return torch.int64 if dtype in (torch.uint32, torch.uint64) else scalar.widened(dtype)


def _unsigned_as(bits: Scalar, real: torch.dtype) -> Scalar:
    """Half of it fits an int64. The bit that drops out is kept, so that it rounds just once."""
    half = ((bits >> 1) & ~_TOP_BIT) | (bits & 1)
    return where(bits < 0, half.to(real) * 2, bits.to(real))


def _as_element(number: Any, dtype: torch.dtype) -> Any:
    """Eager converts a number to the tensor's dtype before it compares, if that is of its kind."""
    if not dtype.is_floating_point and getattr(number, "kind", type(number)) is float:
        return number
    wide = high_ir.compute((), _wide(dtype), lambda _: number)
    return Encoded((), dtype, _Widening().encode(wide, dtype))


def _through(plain: Callable[..., Any], codec: _Codec, out: Any, args: Any, kwargs: Any) -> Any:
    shown = functools.partial(_shown, codec)
    results = plain(shown(out), *shown(args), **{k: shown(v) for k, v in kwargs.items()})

    def encoded(result: Any, meta: Any) -> Any:
        if isinstance(meta, tuple):
            return list(map(encoded, result, meta))
        if meta is None or meta.dtype not in ENCODED:
            return result
        return Encoded(meta.shape, meta.dtype, codec.encode(result, meta.dtype))

    return encoded(results, out)


def _shown(codec: _Codec, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_shown(codec, each) for each in value]
    if isinstance(value, Meta):
        return dataclasses.replace(value, dtype=_shown(codec, value.dtype))
    if isinstance(value, StorageView):
        return dataclasses.replace(value, base=_shown(codec, value.base))
    if isinstance(value, Placed):
        return dataclasses.replace(value, tensor=_shown(codec, value.tensor))
    if isinstance(value, torch.dtype) and value in ENCODED:
        return codec.dtype(value)
    return codec.decode(value) if isinstance(value, Encoded) else value
