"""`torch.Generator("webgpu")`. A draw on the GPU needs only a key, which the host can give."""

from __future__ import annotations

from typing import Any

import torch

from .._torch.layout import DEVICE_TYPE
from .device_names import check_device, names_device

_CpuGenerator: Any = torch.Generator


class _AnyGenerator(type(_CpuGenerator)):  # type: ignore[misc]
    """Makes `Generator` pass for PyTorch's class, while its subclasses are ordinary ones."""

    def __instancecheck__(cls, instance: Any) -> bool:
        return issubclass(type(instance), cls)

    def __subclasscheck__(cls, other: type) -> bool:
        return type.__subclasscheck__(_CpuGenerator if cls is Generator else cls, other)

    def __eq__(cls, other: object) -> bool:
        return cls is other or (cls is Generator and other is _CpuGenerator)

    def __hash__(cls) -> int:
        return type.__hash__(_CpuGenerator if cls.__base__ is _CpuGenerator else cls)

    def __call__(cls, *args: Any, **options: Any) -> Any:
        if cls is not Generator:
            return super().__call__(*args, **options)
        for device in (*args, *options.values()):
            if names_device(device) or type(device) is int:
                check_device(device)
                return _DeviceGenerator()
        return _CpuGenerator(*args, **options)


class Generator(_CpuGenerator, metaclass=_AnyGenerator):  # type: ignore[misc]
    """`torch.Generator`, which also takes the webgpu device."""

    # A pickle of the class then loads in any process.
    __module__ = "torch"


class _DeviceGenerator(_CpuGenerator):  # type: ignore[misc]
    @property
    def device(self) -> torch.device:
        return torch.device(DEVICE_TYPE, 0)

    def clone_state(self) -> Any:
        return _generator_in_state(self.get_state())

    def __reduce__(self) -> tuple[Any, ...]:
        return _generator_in_state, (self.get_state(),)


def _generator_in_state(state: torch.Tensor) -> Any:
    return _DeviceGenerator().set_state(state)
