"""What tracing a whole model takes without Dynamo: its tensors, its hooks and its writes."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._export.utils import _compiling_state_context
from torch.fx import GraphModule
from torch.nn import Module
from torch.nn.modules import module as _module
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

#: What every module has, apart from `training`.
_BOOKKEEPING = frozenset(vars(Module())) - {"training"} | {"_compiled_call_impl"}


@contextlib.contextmanager
def as_if_exporting() -> Iterator[None]:
    """Libraries then take the paths that do not look at a tensor's values."""
    with _compiling_state_context(), torch.inference_mode(False), torch.no_grad():
        yield


def attributes_of(module: Module) -> list[tuple[str, Any]]:
    """Its own parameters, buffers and attributes."""
    own = [item for item in vars(module).items() if item[0] not in _BOOKKEEPING]
    return [*module._parameters.items(), *module._buffers.items(), *own]


def forward_hooks(modules: list[Module]) -> list[Callable[..., Any]]:
    tables = [_module._global_forward_hooks, _module._global_forward_pre_hooks]
    tables += (
        table for each in modules for table in (each._forward_hooks, each._forward_pre_hooks)
    )
    return [hook for table in tables if table for hook in table.values()]


def has_forward_hooks(module: Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def replica(root: Module, replace: Callable[[Any], Any]) -> Module:
    """A copy of the tree of modules, with `replace` applied to each of their `attributes_of`."""
    copies = {id(module): object.__new__(type(module)) for module in root.modules()}
    for module in root.modules():
        state = vars(copies[id(module)])
        for name, value in vars(module).items():
            state[name] = copy.copy(value) if name in _BOOKKEEPING else replace(value)
        state.pop("_compiled_call_impl", None)
        state["_modules"] = {name: copies.get(id(each)) for name, each in module._modules.items()}
        for table in ("_parameters", "_buffers"):
            state[table] = {name: replace(value) for name, value in state[table].items()}
    return copies[id(root)]


def flatten(tensor: Any, leaves: list[torch.Tensor]) -> object:
    """Adds the plain tensors inside `tensor` to `leaves`, and describes it."""
    layout = (type(tensor), tensor.dtype, tensor.shape, tensor.stride())
    if type(tensor) is torch.nn.Parameter or not is_traceable_wrapper_subclass(tensor):
        leaves.append(tensor)
        return layout
    names, context = tensor.__tensor_flatten__()
    return layout, repr(context), *(flatten(getattr(tensor, name), leaves) for name in names)


def unflatten(like: Any, leaves: Iterator[torch.Tensor]) -> Any:
    """The reverse of `flatten`, from other leaves."""
    if not is_traceable_wrapper_subclass(like):
        return next(leaves)
    names, context = like.__tensor_flatten__()
    inner = {name: unflatten(getattr(like, name), leaves) for name in names}
    return like.__tensor_unflatten__(inner, context, like.shape, like.stride())


def can_flatten(tensor: torch.Tensor) -> bool:
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
    return is_plain or is_traceable_wrapper_subclass(tensor)


def is_functional(module: GraphModule) -> bool:
    """Whether it writes to nothing, apart from copies into its arguments at its very end."""
    has_copied = False
    for node in module.graph.nodes:
        if node.target is torch.ops.aten.copy_.default and node.args[0].op == "placeholder":
            has_copied = True
        elif isinstance(node.target, torch._ops.OpOverload) and (
            has_copied or node.target._schema.is_mutable
        ):
            return False
    return True


def depends_on_storage(module: GraphModule) -> bool:
    """Whether it matters which of its nodes share a storage."""
    return any("as_strided" in str(node.target) for node in module.graph.nodes)
