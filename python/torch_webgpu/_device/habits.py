"""Keeps the habits of CUDA scripts working, where PyTorch would ask a device for C++ parts.

A device that is written in Python has no allocator, no generator and no pinned memory. Each
replacement here acts only on such a request, and passes every other call on unchanged.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from .._runtime.layout import DEVICE_TYPE, is_on_device
from .._torch_private import dispatch as private
from . import module, safetensors_files
from .storage import check_device, names_device, new_storage, resize_storage

_ACCELERATOR_FUNCTIONS = (
    "empty_cache",
    "max_memory_allocated",
    "memory_allocated",
    "memory_reserved",
    "reset_peak_memory_stats",
    "synchronize",
)
#: Not those that take a tensor: a subclass's `__torch_function__` knows them by their identity.
_FACTORIES = (
    "arange",
    "empty",
    "empty_strided",
    "eye",
    "full",
    "linspace",
    "logspace",
    "ones",
    "rand",
    "randint",
    "randn",
    "randperm",
    "tensor",
    "zeros",
)


def install() -> None:
    _allocate_storages()
    torch.Generator = Generator  # type: ignore[misc]
    for name in _ACCELERATOR_FUNCTIONS:
        setattr(torch.accelerator, name, getattr(module, name))
    _pin_nothing()
    safetensors_files.install()
    private.print_from_cpu(is_on_device)


def _allocate_storages() -> None:
    kind: Any = torch.UntypedStorage
    create, empty, resize, swap = kind.__new__, kind.new, kind.resize_, kind.byteswap

    def create_anywhere(cls: type, *args: Any, **options: Any) -> Any:
        if not names_device(options.get("device")):
            return create(cls, *args, **options)
        check_device(torch.device(options.pop("device")))
        if args and not isinstance(args[0], int):
            return create(cls, *args, **options).to(device=DEVICE_TYPE)
        return new_storage(args[0] if args else 0)

    def resize_anywhere(storage: torch.UntypedStorage, nbytes: int) -> Any:
        if not names_device(storage.device):
            return resize(storage, nbytes)
        if resize_storage(storage, nbytes) is not storage:
            raise RuntimeError(
                "This release of PyTorch cannot resize a webgpu storage. Fix: resize the tensor."
            )
        return storage

    def swap_anywhere(storage: Any, dtype: torch.dtype) -> None:
        on_host = storage.cpu() if names_device(storage.device) else storage
        swap(on_host, dtype)
        if on_host is not storage:
            storage.copy_(on_host)

    kind.__new__ = staticmethod(create_anywhere)
    kind.new = lambda storage: new_storage(0) if names_device(storage.device) else empty(storage)
    kind.resize_ = resize_anywhere
    kind.byteswap = swap_anywhere


_CpuGenerator: Any = torch.Generator


class _AnyGenerator(type(_CpuGenerator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: Any) -> bool:
        return (
            isinstance(instance, _CpuGenerator)
            if cls is Generator
            else cls in type(instance).__mro__
        )

    def __call__(cls, *args: Any, **options: Any) -> Any:
        if cls is not Generator:
            return super().__call__(*args, **options)
        if any(map(names_device, (*args, *options.values()))):
            return _DeviceGenerator()
        return _CpuGenerator(*args, **options)


class Generator(_CpuGenerator, metaclass=_AnyGenerator):  # type: ignore[misc]
    """`torch.Generator`, which also takes the webgpu device."""


class _DeviceGenerator(_CpuGenerator):  # type: ignore[misc]
    """A draw on the GPU needs only a key, which a generator on the host can give."""

    @property
    def device(self) -> torch.device:
        return torch.device(DEVICE_TYPE, 0)

    def __reduce__(self) -> tuple[Any, ...]:
        return _generator_in_state, (self.get_state(),)


def _generator_in_state(state: torch.Tensor) -> Any:
    return _DeviceGenerator().set_state(state)


def _pin_nothing() -> None:
    """Uploads go through the runtime's own staging memory, so pinning would gain nothing.

    PyTorch pins for the accelerator, so it would raise even where CUDA is there.
    """

    def unpinned(factory: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(factory)
        def create(*args: Any, pin_memory: bool = False, **options: Any) -> Any:
            return factory(*args, **options)

        return create

    for name in _FACTORIES:
        private.replace_factory(name, unpinned(getattr(torch, name)))
    tensor_type: Any = torch.Tensor
    tensor_type.pin_memory = lambda tensor, device=None: tensor.clone()
