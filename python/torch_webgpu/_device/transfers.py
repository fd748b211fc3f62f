"""Copies to, from and within the device."""

from __future__ import annotations

from typing import Any, Final

import torch
from torch import Tensor

from .. import _native
from .._compiler.ir import sizes
from .._runtime.allocation import ADDRESSES_PER_STORAGE
from .._torch.layout import DEVICE_TYPE, is_lazy, is_on_device
from .._torch.private import address, flip_sign_bit
from .device_names import check_device
from .eager import kernel
from .library import aten, implements
from .pinning import pinned
from .storage import empty_weight
from .subclasses import plain

_copy, _clone, _convert, _conjugate = map(
    kernel,
    (aten.copy_.default, aten.clone.default, aten._to_copy.default, aten._conj_physical.default),
)


_NUMBERS: Final = (int, float, complex)


def _is_a_prefix(x: Tensor) -> bool:
    """Whether its elements are just the first bytes of its storage."""
    is_dense = x.is_contiguous() or sizes.is_dense(x.shape, x.stride())
    # The storage that DLPack makes of a view starts inside the view's own.
    starts_it = not x.data_ptr() % ADDRESSES_PER_STORAGE
    return is_dense and starts_it and not is_lazy(x)


def _resolved(x: Tensor) -> Tensor:
    """Kernels read memory as it is, so a lazy negation or conjugation is done now."""
    if x.is_conj():
        x = _conjugate(_resolved(x.conj()))
    return flip_sign_bit(x).neg() if x.is_neg() else x


@implements(aten.copy_.default)
def copy_(target: Tensor, source: Tensor | float, non_blocking: bool = False) -> Tensor:
    if isinstance(source, _NUMBERS):
        return target.fill_(source)
    if target.is_meta or target is source:
        return target
    if target.is_neg():
        copy_(flip_sign_bit(target), source.neg())
    elif target.is_conj():
        copy_(target.conj(), source.conj())
    elif not source.is_cpu and target.device == source.device:
        _copy(target, _resolved(source))
    elif is_on_device(target):
        _upload(plain(target), plain(source))
    else:
        _download(plain(target), plain(source))
    return target


def _upload(target: Tensor, source: Tensor) -> None:
    nbytes = target.numel() * target.element_size()
    # A copy moves whole words.
    ends_well = nbytes % 4 == 0 or nbytes == target.untyped_storage().nbytes()
    if source.shape != target.shape or not (_is_a_prefix(target) and ends_well):
        staged = torch.empty_like(source, dtype=target.dtype, device=target.device)
        _upload(staged, source)
        _copy(target, staged)
        return
    if not _lies_like(source, target):
        source = _host_like(target).copy_(source)
    if nbytes:
        _native.write(target.data_ptr(), address(source), nbytes)


def _download(target: Tensor, source: Tensor) -> None:
    if not _is_a_prefix(source):
        source = clone(source)
    staged = target if _lies_like(target, source) else _host_like(source)
    if nbytes := source.numel() * source.element_size():
        _native.read(source.data_ptr(), staged.data_ptr(), nbytes)
    if staged is not target:
        target.copy_(staged)


def _host_like(x: Tensor) -> Tensor:
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="cpu")


def _lies_like(host: Tensor, x: Tensor) -> bool:
    end = (int(host.storage_offset()) + host.numel()) * host.element_size()
    return (
        host.is_cpu
        and (host.dtype, host.shape, host.stride()) == (x.dtype, x.shape, x.stride())
        and not is_lazy(host)
        and end <= host.untyped_storage().nbytes()
    )


@implements(aten.clone.default)
def clone(x: Tensor, **options: Any) -> Tensor:
    result: Tensor = _clone(_resolved(x), **options)
    return result


#: Taken before `pinning` wraps it, which would cost every upload a call.
_empty_like = torch.empty_like


@implements(aten._to_copy.default)
def to_copy(
    x: Tensor,
    *,
    device: torch.device | None = None,
    non_blocking: bool = False,
    pin_memory: bool | None = None,
    **options: Any,
) -> Tensor:
    """An upload never waits and a download always does, whatever `non_blocking` says."""
    if is_on_device(x) and (device is None or device.type == x.device.type):
        check_device(device)
        result: Tensor = _convert(_resolved(x), **options)
        return result
    if type(x) is torch.nn.Parameter and x.is_cpu and device and device.type == DEVICE_TYPE:
        check_device(device)
        return copy_(empty_weight(x, **options), x)
    result = copy_(_empty_like(x, device=device, **options), x)
    return pinned(result) if pin_memory else result


@implements(aten._local_scalar_dense.default)
def item(x: Tensor) -> Any:
    return copy_(torch.empty(x.size(), dtype=x.dtype, device="cpu"), x).item()
