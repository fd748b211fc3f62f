"""Changes parts of PyTorch that have no hook, so that code which holds them notices nothing."""

from __future__ import annotations

import ctypes
import functools
import gc
import pkgutil
import types
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch._dynamo.exc import unimplemented
from torch._ops import OpOverload
from torch._prims_common import suggest_memory_format
from torch.overrides import handle_torch_function, has_torch_function

from .layout import is_on_device

#: From what a part of PyTorch is, or `None` if there is no such part, to what it shall be.
Replacement = Callable[[Any], Any]


def replace(target: str, replacement: Replacement) -> None:
    """`target` is a dotted path. A type that is written in C stays the same for all who hold it."""
    path, _, name = target.rpartition(".")
    owner = pkgutil.resolve_name(path)
    new = replacement(getattr(owner, name, None))
    try:
        setattr(owner, name, new)
    except TypeError:
        (attributes,) = gc.get_referents(owner.__dict__)
        attributes[name] = new
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))


def with_(value: Any) -> Replacement:
    """For a part that is replaced outright."""
    return lambda _: value


class Builtin:
    """Stands in for one of PyTorch's C functions, and takes over the calls that pass `keyword`.

    It equals the function, hashes as it does, and pickles to whatever has its name.
    """

    __wrapped__: Any
    __qualname__: str

    def __init__(self, original: Any, keyword: str, handler: Callable[..., Any]) -> None:
        functools.update_wrapper(self, original)
        self.__module__, self.__qualname__ = "torch", original.__name__
        for name in ("__objclass__", "__self__", "__text_signature__"):
            if hasattr(original, name):
                setattr(self, name, getattr(original, name))
        self._keyword, self._handler = keyword, handler

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # A mode or a subclass may know the function by its identity, so it must be given this one.
        if has_torch_function(args[:1] or (None,)):
            return handle_torch_function(self, args[:1], *args, **kwargs)
        if self._keyword in kwargs:
            return self._handler(self.__wrapped__, *args, **kwargs)
        return self.__wrapped__(*args, **kwargs)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.__wrapped__)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce_ex__(self, protocol: object) -> str:
        return self.__qualname__


class _Method(Builtin):
    def __init__(self, original: Any, keyword: str, handler: Callable[..., Any]) -> None:
        super().__init__(original, keyword, handler)
        self.__qualname__ = f"Tensor.{original.__name__}"

        # PyTorch finds a method by its name to tell a mode of it, so this can be short.
        @functools.wraps(original)
        def method(*args: Any, **kwargs: Any) -> Any:
            return self(*args, **kwargs) if keyword in kwargs else original(*args, **kwargs)

        self._method = method

    def __get__(self, tensor: torch.Tensor | None, kind: type | None = None) -> Any:
        return self if tensor is None else types.MethodType(self._method, tensor)


def intercepting(keyword: str, handler: Callable[..., Any]) -> Replacement:
    """For a function of `torch` or a method of tensors. `handler` gets the original first."""

    def replacement(original: Any) -> Builtin:
        if isinstance(original, types.MethodDescriptorType):
            return _Method(original, keyword, handler)
        function = Builtin(original, keyword, handler)
        torch.jit._builtins._register_builtin(function, f"aten::{original.__name__}")
        return function

    return replacement


def is_timed(event: torch.Event) -> bool:
    """Only its text tells whether an event was made with `enable_timing`."""
    return "event_flag=1" in torch.Event.__repr__(event)


def bare_function(op: OpOverload) -> Callable[..., Any]:
    """It runs none of PyTorch's Python."""
    function: Callable[..., Any] = op._op
    return function


def register_for_good(kernels: Mapping[OpOverload, Callable[..., Any]], key: str) -> None:
    """`torch.library` would take them away at exit, before the last `__del__` has run."""
    library = torch._C._dispatch_library("IMPL", "aten", "", __file__, 0)
    for op, kernel in kernels.items():
        library.impl(op.name(), key, kernel, False)  # type: ignore[call-arg]
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))


def keeping_channels_last(choose: Callable[..., Any]) -> Callable[..., Any]:
    """A trace asks C++ for the layout of a convolution, which knows it only for its own devices."""

    def memory_format(x: torch.Tensor, weight: torch.Tensor, backend: Any) -> Any:
        if not is_on_device(x):
            return choose(x, weight, backend)
        formats = (suggest_memory_format(each) for each in (x, weight))
        return next((f for f in formats if f != torch.contiguous_format), torch.contiguous_format)

    return memory_format


def breaking_at_streams(create_proxy: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo would put a wait or an event into the graph, where a program has no place for one."""

    @functools.wraps(create_proxy)
    def create_or_break(graph: Any, *args: Any, **options: Any) -> Any:
        name = str(getattr(args[1], "_qualified_op_name", "")) if len(args) > 1 else ""
        if name.startswith("streams::"):
            unimplemented(
                gb_type="Streams and events of the webgpu device",
                context=name,
                explanation="A compiled graph cannot wait or record an event midway.",
                hints=["Fix: move the call out of the compiled function."],
            )
        return create_proxy(graph, *args, **options)

    return create_or_break


def printing_from_cpu(show: Callable[..., Any]) -> Callable[..., Any]:
    """Formatting runs dozens of tiny ops, some of them in float64."""

    def show_from_cpu(tensor: torch.Tensor, indent: int) -> Any:
        is_real = type(tensor) in (torch.Tensor, torch.nn.Parameter) and is_on_device(tensor)
        return show(tensor.detach().cpu() if is_real else tensor, indent)

    return show_from_cpu
