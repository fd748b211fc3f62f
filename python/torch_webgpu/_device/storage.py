"""The ops that allocate, and those that only change how a tensor views its storage."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._artifact import Home, Layout
from .._compiler.ir import sizes
from .._runtime.allocation import allocator
from .._runtime.device import open_device
from .._torch.dispatch import cpu_kernel, hide_from_dynamo
from .._torch.dtypes import SUPPORTED
from .._torch.layout import DEVICE_TYPE, check_size
from .._torch.private import intercepts_ops
from .._torch.storages import swap_memory
from .device_names import check_device
from .library import aten, implements

_set_storage = cpu_kernel(aten.set_.source_Storage_storage_offset)

_VIEWING = (
    aten._reshape_alias.default,
    aten.as_strided.default,
    aten.is_set_to.default,
    aten.set_.source_Tensor,
    aten.unfold.default,
    aten.view.default,
    aten.view_as_complex.default,
    aten.view_as_real.default,
)
#: The ops that touch no element, and so go on as they are while Python exits.
BOOKKEEPING = (
    *_VIEWING,
    aten.empty.memory_format,
    aten.empty_strided.default,
    aten.resize_.default,
    aten.set_.default,
    aten.set_.source_Storage,
    aten.set_.source_Storage_storage_offset,
)

for _op in _VIEWING:
    implements(_op)(cpu_kernel(_op))


def _allocator(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype
) -> _native.Allocator:
    if dtype not in SUPPORTED:
        raise TypeError(
            f"The webgpu device cannot hold {dtype}. Fix: keep that tensor on the CPU, or use one "
            f"of {', '.join(map(str, SUPPORTED))}."
        )
    if len(shape) != len(strides) or min((*shape, *strides, 0)) < 0:
        raise RuntimeError(
            f"Trying to create a tensor with sizes {list(shape)} and strides {list(strides)}. "
            "Fix: give as many strides as sizes, and make none of them negative."
        )
    open_device()
    length = sizes.example(sizes.span(shape, strides))
    if dtype == torch.uint8:
        check_size((), length // 8)  # Bytes may stand for a storage whose elements are wider.
    else:
        check_size(shape, 2 * length if dtype.is_complex else length)
    return allocator(Layout(dtype, shape, strides, length * dtype.itemsize, Home.DEVICE))


@hide_from_dynamo
def _maker(
    shape: Sequence[int],
    strides: Sequence[int] | None = None,
    dtype: torch.dtype | None = None,
    device: torch.device | None = None,
    memory_format: torch.memory_format | None = None,
    **options: Any,
) -> Callable[[list[Any]], Tensor]:
    check_device(device)
    strides = _strides(tuple(shape), memory_format) if strides is None else strides
    new = _allocator(tuple(shape), tuple(strides), dtype or torch.get_default_dtype())
    if torch.are_deterministic_algorithms_enabled():
        return hide_from_dynamo(lambda leaves: _filled(new()))
    return hide_from_dynamo(lambda leaves: new())


def _filled(x: Tensor, start: int = 0) -> Tensor:
    """Fills its storage from the element `start` on, as deterministic algorithms ask."""
    count = x.untyped_storage().nbytes() // x.element_size() - start
    if count > 0 and torch.utils.deterministic.fill_uninitialized_memory:  # type: ignore[attr-defined]
        is_integer = not (x.is_floating_point() or x.is_complex() or x.dtype == torch.bool)
        x.as_strided((count,), (1,), start).fill_(
            torch.iinfo(x.dtype).max if is_integer else math.nan
        )
    return x


#: It takes the arguments of `empty` or of `empty_strided`.
empty = _native.CallCache(_maker, set())
implements(aten.empty.memory_format, aten.empty_strided.default)(empty)


@functools.lru_cache(4096)
def _strides(shape: tuple[int, ...], memory_format: torch.memory_format | None) -> tuple[int, ...]:
    return torch.empty(shape, device="meta", memory_format=memory_format).stride()


_empty_like = cpu_kernel(aten.empty_like.default)


@implements(aten.empty_like.default)
def empty_like(x: Tensor, pin_memory: bool | None = None, **options: Any) -> Any:
    """Every `*_like` comes this way, and may ask for pinned memory, which uploads do not need."""
    return _empty_like(x, **options)


def empty_weight(like: Tensor, **options: Any) -> Tensor:
    """`empty_like` for what lives long, and so is not rounded up to one of the pool's sizes."""
    meta = torch.empty_like(like, device="meta", **options)
    return _allocator(tuple(meta.shape), meta.stride(), meta.dtype).exactly()


def new_storage(nbytes: int) -> torch.UntypedStorage:
    return _allocator((nbytes,), (1,), torch.uint8)().untyped_storage()


def _bytes(storage: torch.UntypedStorage, count: int) -> Tensor:
    view: Tensor = _set_storage(empty((0,), dtype=torch.uint8), storage, 0, [count], [1])
    return view


def resize_storage(storage: torch.UntypedStorage, nbytes: int) -> None:
    """Gives it another size, and keeps its contents and its views."""
    if nbytes == storage.nbytes():
        return
    resized, kept = new_storage(nbytes), min(nbytes, storage.nbytes())
    if kept:
        _bytes(resized, kept).copy_(_bytes(storage, kept))
    swap_memory(storage, resized)


@implements(aten.set_.source_Storage_storage_offset)
def set_(
    x: Tensor, storage: Any, offset: int, shape: Sequence[int], strides: Sequence[int] = ()
) -> Tensor:
    storage = storage.untyped()
    strides = strides or _strides(tuple(shape), None)
    length = sizes.example(sizes.span(shape, strides))
    nbytes = (offset + length) * x.element_size()
    if length and nbytes > storage.nbytes() and storage.device == x.device:
        resize_storage(storage, nbytes)
    _set_storage(x, storage, offset, shape, strides)
    return x


@implements(aten.set_.source_Storage)
def set_whole(x: Tensor, storage: Any) -> Tensor:
    return set_(x, storage, 0, [storage.untyped().nbytes() // x.element_size()])


@implements(aten.set_.default)
def set_nothing(x: Tensor) -> Tensor:
    return set_(x, new_storage(0), 0, [0])


@implements(aten.resize_.default)
def resize_(
    x: Tensor, shape: Sequence[int], memory_format: torch.memory_format | None = None
) -> Tensor:
    if x.size() == tuple(shape) and memory_format is None:
        return x
    strides = _strides(tuple(shape), memory_format)
    kept = x.untyped_storage().nbytes() // x.element_size()
    set_(x, x.untyped_storage(), int(x.storage_offset()), shape, strides)
    return _filled(x, kept) if torch.are_deterministic_algorithms_enabled() else x


@implements(aten._has_compatible_shallow_copy_type.default)
def may_swap_data(x: Tensor, other: Tensor) -> bool:
    """Lets `Module.to` keep each parameter's identity, so that tied weights stay tied."""
    return all(
        each.layout == torch.strided
        and each.device.type in ("cpu", DEVICE_TYPE)
        and not each.is_quantized
        and not intercepts_ops(each)
        for each in (x, other)
    )


@implements(aten.record_stream.default)
def record_stream(x: Tensor, stream: Any) -> None:
    """There is one queue, so memory is never reused too early."""
