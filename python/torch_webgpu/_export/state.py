"""Watches what a traced call does to a model, since a trace holds only writes to its buffers."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .._torch import exported
from .._torch.private import storage_identity
from .snapshot import Snapshot

_ASSIGNMENTS = frozenset({
    "__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__", "__idiv__", "__ifloordiv__",
    "__imod__", "__ipow__", "__iand__", "__ior__", "__ixor__", "__ilshift__", "__irshift__",
})  # fmt: skip
#: They end in an underscore, and change no element.
_HARMLESS = frozenset({"requires_grad_", "detach_", "share_memory_"})


def lost_state(what: str) -> NotImplementedError:
    return NotImplementedError(
        f"The model {what}, and a file keeps only its buffers between runs. Fix: hold such state "
        "in a tensor of fixed shape from register_buffer, and update it in place, as with copy_."
    )


class PlainWrites(TorchFunctionMode):
    """Turns `.data` into what a trace can follow, and refuses the writes that it cannot."""

    def __init__(self) -> None:
        super().__init__()
        #: The copies that stand for packed weights, by their storages.
        self._unpacked: dict[int, Tensor] = {}

    def __torch_function__(
        self, function: Callable[..., Any], _: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if getattr(function, "__self__", None) is Tensor.data:
            if name == "__get__":
                return args[0].detach()
            # `x.data += y` assigns what it has just updated in place.
            if not _is_same_view(*args):
                raise lost_state("assigns to a tensor's .data")
            return None
        is_in_place = name.endswith("_") and not name.endswith("__") and name not in _HARMLESS
        target = args[0] if args and (is_in_place or name in _ASSIGNMENTS) else kwargs.get("out")
        if isinstance(target, Tensor) and not exported.is_traced(target):
            raise lost_state("writes to a tensor that is neither a buffer nor a parameter")
        if (
            self._unpacked
            and isinstance(target, Tensor)
            and storage_identity(target) in self._unpacked
        ):
            raise NotImplementedError(
                "The model writes to a layer's weight, and a packed weight cannot change. "
                "Fix: change the weight before the export, or export without quantizing."
            )
        result = function(*args, **kwargs)
        if name == "dequantize.default" and isinstance(args[0], torch.nn.Parameter):
            self._unpacked[storage_identity(result)] = result
        return result


class Aliases(TorchFunctionMode):
    """Follows a buffer that the model also holds elsewhere, as transformers' caches do.

    A trace puts stand-ins only in the places where buffers are registered.
    """

    def __init__(self, originals: Mapping[str, Tensor], stand_ins: Mapping[str, Tensor]) -> None:
        super().__init__()
        self._originals, self._stand_ins = originals, stand_ins
        self._names = {
            id(tensor): name
            for name, tensor in originals.items()
            if stand_ins.get(name, tensor) is not tensor
        }
        #: The names of those that were reached in that way.
        self.used: set[str] = set()

    def __torch_function__(
        self, function: Callable[..., Any], _: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = {name: self.followed(value) for name, value in (kwargs or {}).items()}
        result = function(*map(self.followed, args), **kwargs)
        # `alias += x` assigns this result, and must leave the alias as it was.
        is_update = args and getattr(function, "__name__", "").endswith("_")
        return args[0] if is_update and result is self.followed(args[0]) else result

    def followed(self, value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(self.followed, value))
        if (name := self._names.get(id(value))) is None:
            return value
        self.used.add(name)
        return self._stand_ins[name]


@contextlib.contextmanager
def watched(model: torch.nn.Module) -> Iterator[list[str]]:
    """For one trace of `model`, which it leaves as it was.

    The list gets the paths of what the call changed, or may have, and the trace does not hold.
    """
    changes: list[str] = []
    calls: list[tuple[Snapshot, dict[str, Tensor], Aliases] | None] = []
    originals = dict(model.named_buffers(remove_duplicate=False))
    inside = contextlib.ExitStack()

    def enter(*_: Any) -> None:
        if calls:
            calls.append(None)
            return
        held = registered(model)
        calls.append((Snapshot(model), held, aliases := Aliases(originals, held)))
        inside.enter_context(exported.unnoticed_assignments())
        inside.enter_context(PlainWrites())
        inside.enter_context(aliases)

    def leave(*_: Any) -> None:
        if (outermost := calls.pop()) is None:
            return
        before, held, aliases = outermost
        inside.close()
        after = registered(model)
        for name in aliases.used:
            if after.get(name) is not held[name]:
                raise lost_state(f"assigns to {name}, and still holds the old tensor elsewhere")
        _write_back(model, held)
        changes.extend(before.differences(Snapshot(model)) or before.opaque)
        before.restore()

    with contextlib.ExitStack() as stack:
        stack.callback(Snapshot(model).restore)
        stack.callback(model.register_forward_pre_hook(enter, prepend=True).remove)
        stack.callback(model.register_forward_hook(leave).remove)
        # If the call raises, `inside` closes late, and brings back the hook of a finished trace.
        stack.enter_context(exported.unnoticed_assignments())
        stack.callback(inside.close)
        yield changes


def registered(model: torch.nn.Module) -> dict[str, Tensor]:
    """The buffers and parameters under all their names."""
    return {
        **dict(model.named_parameters(remove_duplicate=False)),
        **dict(model.named_buffers(remove_duplicate=False)),
    }


def _write_back(model: torch.nn.Module, before: dict[str, Tensor]) -> None:
    """Turns assigning to a buffer into a write in place, where that means the same."""
    after = registered(model)
    if all(after.get(name) is tensor for name, tensor in before.items()):
        return
    old_groups, new_groups = _sharing(before), _sharing(after)
    assigned = {
        name: new.clone()
        for name, new in after.items()
        if (old := before.get(name, new)) is not new
        and old.dtype == new.dtype
        and exported.are_known_equal(old.shape, new.shape)
        and old_groups[name] == new_groups[name]
    }
    for name, value in assigned.items():
        before[name].copy_(value)
        exported.put(model, name, before[name])


def _sharing(tensors: dict[str, Tensor]) -> dict[str, set[str]]:
    """For each name, those whose tensors lie in the same storage."""
    groups: dict[int, set[str]] = {}
    for name, tensor in tensors.items():
        groups.setdefault(storage_identity(tensor), set()).add(name)
    return {name: groups[storage_identity(tensor)] for name, tensor in tensors.items()}


def _is_same_view(one: Tensor, other: Tensor) -> bool:
    places = ((*t.shape, *t.stride(), t.storage_offset()) for t in (one, other))
    is_alike = one.dtype == other.dtype and exported.are_known_equal(*places)
    return is_alike and storage_identity(one) == storage_identity(other)
