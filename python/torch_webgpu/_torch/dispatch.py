"""PyTorch's dispatcher, its op schemas, and its hooks for a device that is written in Python."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any, TypeVar

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch._C._dynamo import eval_frame
from torch._ops import OpOverload

Function = TypeVar("Function", bound=Callable[..., Any])

BACKEND_KEY, AUTOGRAD_KEY, AUTOCAST_KEY = (
    prefix + "PrivateUse1" for prefix in ("", "Autograd", "Autocast")
)
_CPU = DispatchKeySet(DispatchKey.CPU)
_AUTOCAST = DispatchKeySet(DispatchKey.AutocastPrivateUse1)

DeviceGuard = torch._C._acc.DeviceGuard

#: For a warm op, which runs no Python. The public function wraps it in some.
is_deterministic: Callable[[], bool] = torch._C._get_deterministic_algorithms
#: Likewise for `torch.backends.cuda.matmul.fp32_precision`.
fp32_matmul_precision = functools.partial(torch._C._get_fp32_precision_getter, "cuda", "matmul")


@dataclass(frozen=True)
class Argument:
    name: str
    #: As a schema spells it, such as `SymInt[]` or `Tensor?`, less the marks of aliasing.
    type: str
    is_written: bool
    is_out: bool
    is_keyword: bool


@functools.cache
def arguments_of(op: OpOverload) -> list[Argument]:
    def spelled(kind: Any) -> str:
        if isinstance(kind, torch.OptionalType | torch.ListType):
            mark = "?" if isinstance(kind, torch.OptionalType) else "[]"
            return spelled(kind.getElementType()) + mark
        return "SymInt" if isinstance(kind, torch._C.SymIntType) else str(kind)

    return [
        Argument(
            each.name,
            spelled(each.real_type),
            each.alias_info is not None and each.alias_info.is_write,
            each.is_out,
            each.kwarg_only,
        )
        for each in op._schema.arguments
    ]


def result_count(op: OpOverload) -> int:
    return len(op._schema.returns)


def returns_list(op: OpOverload) -> bool:
    return result_count(op) == 1 and isinstance(op._schema.returns[0].type, torch.ListType)


def is_dispatched(op: OpOverload) -> bool:
    """Some overloads exist only in TorchScript."""
    return torch._C._dispatch_has_kernel(op.name())


def names_of(op: OpOverload) -> tuple[str, str]:
    """Its namespace, and the name that its overloads share."""
    namespace, name = op._schema.name.split("::")
    return namespace, name


def aten_ops() -> Iterator[OpOverload]:
    """Those that reach a device whole, because PyTorch does not define them by other ops."""
    for full_name in torch._C._dispatch_get_all_op_names():
        has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
        if full_name.startswith("aten::") and not has_kernel(
            full_name, "CompositeImplicitAutograd"
        ):
            name, _, overload = full_name.removeprefix("aten::").partition(".")
            yield getattr(getattr(torch.ops.aten, name), overload or "default")


def runs_on_any_device(op: OpOverload) -> bool:
    return op.has_kernel_for_dispatch_key(DispatchKey.CompositeExplicitAutograd)


def cpu_kernel(op: OpOverload) -> Callable[..., Any]:
    """The op as the CPU runs it. Safe for a device's tensors only if it touches no element."""
    return functools.partial(op._handle.redispatch_boxed, _CPU)


def hide_from_dynamo(function: Function) -> Function:
    """Past a graph break Dynamo would try to compile a kernel's own Python frames."""
    if isinstance(function, FunctionType):
        skip = eval_frame._FrameAction.SKIP
        strategy = eval_frame._FrameExecStrategy(skip, skip)
        eval_frame.set_code_exec_strategy(function.__code__, strategy)
    return function


def without_autocast() -> contextlib.AbstractContextManager[Any]:
    guard: contextlib.AbstractContextManager[Any] = torch._C._ExcludeDispatchKeyGuard(_AUTOCAST)
    return guard


def backend_name() -> str | None:
    """The name of the process's PrivateUse1 device, if it has one."""
    name = torch._C._get_privateuse1_backend_name()
    is_taken = name != "privateuseone" or hasattr(torch, name)
    return name if is_taken else None


def register_backend(name: str, module: ModuleType, guard: DeviceGuard) -> None:
    from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

    # Checkpointing restores a device's random numbers only if it finds this set.
    module._initialized = True  # type: ignore[attr-defined]
    _setup_privateuseone_for_python_backend(name, module, device_guard=guard)
