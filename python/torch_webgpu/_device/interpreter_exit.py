"""Keeps tensors usable while Python exits, as in `__del__`, when nothing can be compiled.

PyTorch's exit handler takes away our kernels and the rules that tracing needs. From then on an op
runs on the CPU, on copies of the storages, which move without a kernel.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.library import Library

from .. import _native
from .._torch.dispatch import BACKEND_KEY, Argument, arguments_of
from .._torch.patching import bare_function, register_for_good
from .._torch.private import OpOverload
from .library import KERNELS
from .storage import BOOKKEEPING


def replace_at_exit(ops: Sequence[OpOverload]) -> None:
    """Call it before making their library, since the last one made is the first to go."""
    weakref.finalize(Library, _replace, ops)


def _replace(ops: Sequence[OpOverload]) -> None:
    if _native.stats()["bytes_allocated"]:
        host = _OnHost()
        kernels = {op: partial(host.run, bare_function(op), arguments_of(op)) for op in ops}
        kernels |= {op: partial(host.view, KERNELS[op, BACKEND_KEY]) for op in BOOKKEEPING}
        register_for_good(kernels, BACKEND_KEY)


class _OnHost:
    """It uses no global, since Python empties the modules before the last `__del__` runs."""

    def __init__(self) -> None:
        self._tensor, self._device, self._empty = (
            Tensor,
            torch.device,
            bare_function(torch.ops.aten.empty.memory_format),
        )
        self._read, self._write = _native.read, _native.write
        self._bases: list[Any] = []

    def view(self, kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        """PyTorch now leaks a view that Python made, and would abort on collecting its base."""
        self._bases.append(args[0])
        return kernel(*args, **kwargs)

    def run(self, op: Any, schema: Sequence[Argument], /, *args: Any, **kwargs: Any) -> Any:
        """New results stay on the CPU."""
        given = {each.name: value for each, value in zip(schema, args, strict=False)} | kwargs
        copies = {name: self._fetched(value) for name, value in given.items()}
        result = op(**copies)
        written = [each.name for each in schema if each.is_written and each.name in given]
        for name in written:
            self._store(given[name], copies[name])
        return given[written[0]] if written and isinstance(result, self._tensor) else result

    def _fetched(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self._fetched, value))
        if isinstance(value, self._device):
            return self._device("cpu")
        if not isinstance(value, self._tensor) or value.is_cpu:
            return value
        copy = self._empty([self._reach(value)], dtype=value.dtype)
        self._move(self._read, value, copy)
        return copy.as_strided(value.shape, value.stride(), value.storage_offset())

    def _store(self, value: Any, copy: Any) -> None:
        if isinstance(value, list):
            for pair in zip(value, copy, strict=True):
                self._store(*pair)
        elif isinstance(value, self._tensor) and not value.is_cpu:
            self._move(self._write, value, copy)

    def _reach(self, x: Tensor) -> int:
        """The elements from the start of its storage to the end of its last word."""
        last = sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))
        return int(x.storage_offset()) + last + 4 if x.numel() else 0

    def _move(self, transfer: Any, x: Tensor, copy: Tensor) -> None:
        if not x.numel():
            return
        size = x.element_size()
        starts = [each.data_ptr() - each.storage_offset() * size for each in (x, copy)]
        nbytes = (self._reach(x) - 3) * size
        # A copy moves whole words, unless the storage ends sooner.
        for padding in range(-nbytes % 4, 0, -1):
            try:
                return transfer(*starts, nbytes + padding)  # type: ignore[no-any-return]
            except ValueError:
                continue
        transfer(*starts, nbytes)
