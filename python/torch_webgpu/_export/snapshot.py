"""The Python state that a model's code can reach, so that a change to it can be seen and undone."""

from __future__ import annotations

import collections
import functools
import gc
import operator
import random
import sys
import types
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch

#: Their own state is no part of a model.
_LIBRARIES = frozenset({"torch", "torch_webgpu", "numpy", "sympy", *sys.stdlib_module_names})
_PLAIN = (bool, int, float, complex, str, bytes, type(None), torch.dtype, np.generic)
_SIZES = (torch.SymInt, torch.SymFloat, torch.SymBool)
_METHODS = (types.FunctionType, staticmethod, classmethod, property, functools.cached_property)
_MISSING = object()

Branches = Iterable[tuple[str, Any]]


class Snapshot:
    """It follows attributes, containers, and the globals and closures that `forward` may name."""

    def __init__(self, model: object) -> None:
        #: By path: each tensor itself, and for all else something to compare.
        self.leaves: dict[str, Any] = {}
        #: The paths of iterators, whose progress cannot always be seen.
        self.opaque: list[str] = []
        self._undo: list[Callable[[], None]] = []
        self._names = {"forward", "__call__", "__getattr__", "__getitem__", "__setitem__"}
        #: The methods that no code so far has named.
        self._unnamed: dict[str, list[tuple[str, Any]]] = collections.defaultdict(list)
        seen: dict[int, Any] = {}
        queue = collections.deque([("self", model)])
        while queue:
            path, value = queue.popleft()
            if isinstance(value, torch.Tensor):
                self.leaves[path] = value
            elif isinstance(value, _PLAIN + _SIZES):
                self.leaves[path] = (type(value), repr(value))
            else:
                self.leaves[path] = type(value)
                if id(value) not in seen:
                    seen[id(value)] = value
                    queue += self._branches(path, value)

    def differences(self, other: Snapshot) -> list[str]:
        """The paths at which the two differ. Tensors are equal only if they are one object."""

        def differ(ours: Any, theirs: Any) -> bool:
            has_tensor = isinstance(ours, torch.Tensor) or isinstance(theirs, torch.Tensor)
            return ours is not theirs if has_tensor else bool(ours != theirs)

        paths = self.leaves | other.leaves
        return [p for p in paths if differ(self.leaves.get(p), other.leaves.get(p))]

    def restore(self) -> None:
        for undo in self._undo:
            undo()

    def _branches(self, path: str, value: Any) -> Branches:
        if isinstance(value, types.FunctionType):
            return () if _is_library(value.__globals__.get("__name__")) else self._code(path, value)
        if isinstance(value, type):
            return () if _is_library(value.__module__) else self._class(value)
        if isinstance(value, types.ModuleType):
            return ()
        if isinstance(value, types.MethodType | types.BuiltinMethodType):
            return [(f"{path}.{n}", getattr(value, n, None)) for n in ("__self__", "__func__")]
        if isinstance(value, functools.partial):
            return [(f"{path}.{n}", getattr(value, n)) for n in ("func", "args", "keywords")]
        if isinstance(value, _METHODS):
            parts = ("__func__", "fget", "fset", "func")
            return [(f"{path}.{n}", getattr(value, n, None)) for n in parts]
        self._note_contents(path, value)
        return [*self._items(path, value), *self._attributes(path, value)]

    def _note_contents(self, path: str, value: Any) -> None:
        if isinstance(value, np.ndarray):
            if value.flags.writeable and not isinstance(value, np.memmap):
                self.leaves[path] = zlib.crc32(value.tobytes())
                self._undo.append(functools.partial(_refill_array, value, value.copy()))
        elif isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
            self.leaves[path] = value.getstate()
        elif isinstance(value, np.random.RandomState):
            self.leaves[path] = [np.asarray(part).tobytes() for part in value.get_state()]
        elif isinstance(value, np.random.Generator):
            self.leaves[path] = repr(value.bit_generator.state)
        elif isinstance(value, Iterator):
            self.opaque.append(path)
            if _is_library(type(value).__module__):
                self.leaves[path] = operator.length_hint(value, -1)

    def _items(self, path: str, value: Any) -> Branches:
        if isinstance(value, types.GeneratorType) and (frame := value.gi_frame):
            return [(f"the progress of {path}", (frame.f_lasti, *frame.f_locals.values()))]
        if isinstance(value, Iterator) and _is_library(type(value).__module__):
            # Such as `map` or `cycle`, which shows its progress only in what it draws from.
            inner = (each for each in gc.get_referents(value) if isinstance(each, Iterator))
            return [(f"{path}[{number}]", each) for number, each in enumerate(inner)]
        if isinstance(value, dict):
            saved = _entries(value)
            self._undo.append(functools.partial(_refill_dict, value, saved))
            return [(f"{path}[{_key(key)}]", item) for key, item in saved.items()]
        if isinstance(value, list | set | collections.deque):
            self._undo.append(functools.partial(_refill, value, list(value)))
        if isinstance(value, list | tuple | set | collections.deque):
            return [(f"{path}[{number}]", item) for number, item in enumerate(list(value))]
        return ()

    def _attributes(self, path: str, value: Any) -> Iterator[tuple[str, Any]]:
        kind = type(value)
        # PyTorch's hooks, such as that of `weight_norm`, keep their state in their module.
        is_open = isinstance(value, torch.nn.Module | types.SimpleNamespace)
        if _is_library(kind.__module__) and not is_open:
            return
        yield f"type({path})", kind
        own = getattr(value, "__dict__", {})
        self._undo.append(functools.partial(_refill_dict, own, dict(own)))
        for name, item in list(own.items()):
            if isinstance(value, torch.nn.Module) and name in (
                "_modules",
                "_parameters",
                "_buffers",
            ):
                self._undo.append(functools.partial(_refill_dict, item, dict(item.items())))
                yield from ((f"{path}.{key}", member) for key, member in item.items())
            else:
                yield f"{path}.{name}", item
        for name, slot in (item for base in kind.__mro__ for item in vars(base).items()):
            if isinstance(slot, types.MemberDescriptorType) and name[:2] != "__":
                yield from self._attribute(
                    f"{path}.{name}", value, name, getattr(value, name, None)
                )

    def _attribute(self, path: str, holder: Any, name: str, value: Any) -> Branches:
        self._undo.append(functools.partial(_reassign, holder, name, value))
        return [(path, value)]

    def _class(self, kind: type) -> Iterator[tuple[str, Any]]:
        yield f"{kind.__qualname__}.__bases__", kind.__bases__
        for name, value in list(vars(kind).items()):
            path = f"{kind.__module__}.{kind.__qualname__}.{name}"
            if not isinstance(value, _METHODS):
                if name[:2] != "__" and not hasattr(type(value), "__get__"):
                    yield from self._attribute(path, kind, name, value)
            elif name in self._names:
                yield path, value
            else:
                self._unnamed[name].append((path, value))

    def _code(self, path: str, function: types.FunctionType) -> Iterator[tuple[str, Any]]:
        names = sorted(_names_in(function.__code__))
        self._names.update(names)
        for name in names:
            yield from self._unnamed.pop(name, ())
        yield from self._globals(function.__globals__, names, set())
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            try:
                contents = cell.cell_contents
            except ValueError:
                continue
            yield from self._attribute(f"{name} of {path}", cell, "cell_contents", contents)
        yield f"the defaults of {path}", (function.__defaults__, function.__kwdefaults__)
        yield f"the attributes of {path}", vars(function)

    def _globals(
        self, scope: dict[str, Any], names: list[str], seen: set[int]
    ) -> Iterator[tuple[str, Any]]:
        """Also those of the modules that they name."""
        seen.add(id(scope))
        for name in names:
            if (value := scope.get(name, _MISSING)) is _MISSING:
                continue
            if not isinstance(value, types.ModuleType):
                self._undo.append(functools.partial(_rebind, scope, name, value))
                yield f"{scope.get('__name__')}.{name}", value
            elif value is random:
                yield "random", random.random
            elif value is np.random or (value is np and "random" in names):
                yield "numpy.random", np.random.rand
            elif not _is_library(value.__name__) and id(vars(value)) not in seen:
                yield from self._globals(vars(value), names, seen)


def _is_library(module: object) -> bool:
    package = str(module).partition(".")[0]
    return package in _LIBRARIES and package != "__main__"


def _names_in(code: types.CodeType) -> set[str]:
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return set(code.co_names).union(*map(_names_in, inner))


def _key(key: Any) -> str:
    return repr(key) if isinstance(key, (*_PLAIN, tuple)) else f"{type(key).__name__} {id(key)}"


def _are_same(ours: Iterable[Any], theirs: Iterable[Any]) -> bool:
    return list(map(id, ours)) == list(map(id, theirs))


def _entries(holder: dict[Any, Any]) -> dict[Any, Any]:
    """Past a subclass's own methods, which may load or import what it holds."""
    base: Any = collections.OrderedDict if isinstance(holder, collections.OrderedDict) else dict
    return dict(base.items(holder))


def _refill_dict(holder: dict[Any, Any], saved: dict[Any, Any]) -> None:
    now = _entries(holder)
    if not (_are_same(now, saved) and _are_same(now.values(), saved.values())):
        holder.clear()
        for key, value in saved.items():
            holder[key] = value


def _refill(holder: list[Any] | set[Any] | collections.deque[Any], saved: list[Any]) -> None:
    if not _are_same(holder, saved):
        holder.clear()
        (holder.update if isinstance(holder, set) else holder.extend)(saved)


def _refill_array(array: Any, saved: Any) -> None:
    if array.shape == saved.shape and array.tobytes() != saved.tobytes():
        array[...] = saved


def _rebind(scope: dict[str, Any], name: str, value: Any) -> None:
    if scope.get(name) is not value:
        scope[name] = value


def _reassign(holder: Any, name: str, value: Any) -> None:
    # A metaclass may warn of a name that is read.
    now = vars(holder).get(name) if isinstance(holder, type) else getattr(holder, name, None)
    if now is not value:
        setattr(holder, name, value)
