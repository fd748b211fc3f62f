"""What PyTorch knows of a CPU tensor's memory: who holds it, and whether anything wrote to it."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch

from .private import address, intercepts_ops, storage_identity

#: Whether nothing has written to the tensor's storage, or asked for its address, since `mark`.
is_marked: Callable[[torch.Tensor], bool] = torch._C._is_cow_tensor

#: Whether a storage can be given other memory under all its tensors.
CAN_SWAP = hasattr(torch.UntypedStorage, "_swap_data_ptr_")


def mark(tensor: torch.Tensor, keep: Callable[[object], None]) -> bool:
    """Marks a storage copy-on-write, which is free with no copy left. Foreign memory has no mark.

    Another thread's write can fall into the moment that a copy exists, and so move the storage.
    The old memory then goes to `keep`, since a third may still be reading it.
    """
    try:
        clone = torch._lazy_clone(tensor.detach())
    except RuntimeError:
        return False
    if address(clone) != address(tensor):
        keep(clone)
    return True


def snapshot(tensor: torch.Tensor) -> torch.Tensor:
    """Holds a marked tensor's memory as it is. While it lives, a write moves the tensor instead."""
    return torch._lazy_clone(tensor.detach())


def move_to_own_memory(tensor: torch.Tensor) -> torch.UntypedStorage:
    """Copies a storage into memory of PyTorch's. Returns what now holds the old memory."""
    storage = tensor.untyped_storage()
    other: torch.UntypedStorage = storage.clone()
    if CAN_SWAP:
        storage._swap_data_ptr_(other)  # type: ignore[attr-defined]
        return other
    place = (tensor.storage_offset(), tensor.shape, tensor.stride())
    with torch.inference_mode(tensor.is_inference()):
        tensor.data = tensor.new_empty(0).set_(other, *place)
    return storage


def storage_holders(tensor: torch.Tensor) -> int:
    """How many tensors besides this one lie in its storage, in Python or in C++."""
    # The storage's Python object counts too, once it has one.
    tensor.untyped_storage()
    return int(torch._C._storage_Use_Count(storage_identity(tensor))) - 2


def native_holders(tensor: torch.Tensor) -> int:
    """How many references to the tensor itself C++ has: a view's, autograd's or DLPack's."""
    return int(tensor._use_count()) - 1


def holders_of_an_argument(tensor: torch.Tensor) -> int:
    """How many of those the running call accounts for, which has the tensor as an argument."""
    is_in_function = not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
    return _holders_in_a_function()[tensor.requires_grad] if is_in_function else 0


@functools.cache
def _holders_in_a_function() -> list[int]:
    counts: list[int] = []

    class Probe(torch.autograd.Function):
        @staticmethod
        def forward(_: Any, *tensors: torch.Tensor) -> torch.Tensor:
            counts.extend(map(native_holders, tensors))
            return torch.empty(0, device="cpu")

    with torch.enable_grad():
        Probe.apply(*(torch.empty(1, device="cpu", requires_grad=each) for each in (False, True)))
    return counts


def is_in_a_graph(tensor: torch.Tensor) -> bool:
    """Whether it requires grad, and has a node in some graph of autograd's."""
    if not (tensor.requires_grad and tensor.is_leaf) or tensor.is_inference():
        return tensor.requires_grad
    before = native_holders(tensor)
    with torch.inference_mode(False), torch.enable_grad():
        # This makes a node, which holds the tensor, only if there is none.
        _node = torch.autograd.graph.get_gradient_edge(tensor).node
    return native_holders(tensor) == before


def base_of(tensor: torch.Tensor) -> torch.Tensor | None:
    return tensor._base


def bounds(tensor: torch.Tensor) -> tuple[int, int]:
    """Where its storage starts and ends."""
    start = address(tensor) - int(tensor.storage_offset()) * tensor.element_size()
    return start, start + tensor.untyped_storage().nbytes()


def is_private_mapping(storage: torch.UntypedStorage) -> bool:
    """Whether it is a whole file that PyTorch mapped, and whose writes stay in this process."""
    try:
        # `is_shared` is true of every mapping.
        is_mapped = storage.device.type == "cpu" and storage.is_shared()
        is_unnamed = is_mapped and not storage.filename
        return is_unnamed and storage._get_shared_fd() == -1  # type: ignore[attr-defined]
    except RuntimeError:
        return False


def without_overrides() -> contextlib.AbstractContextManager[Any]:
    """Within it, asking a tensor about itself runs no code of its class or of a mode."""
    context: contextlib.AbstractContextManager[Any] = torch._C.DisableTorchFunction()
    return context


def has_host_memory(tensor: torch.Tensor) -> bool:
    """Whether it is a dense CPU tensor with memory of its own, as a traced one is not."""
    return (
        not intercepts_ops(tensor)
        and (tensor.is_cpu and tensor.layout == torch.strided and not tensor.is_nested)
        and torch._C._has_storage(tensor)
        and not torch._is_functional_tensor(tensor)
    )
