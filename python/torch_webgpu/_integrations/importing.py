"""Runs code when another package's module has been imported, without importing it first."""

from __future__ import annotations

import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_callbacks: dict[str, list[Callable[[ModuleType], None]]] = defaultdict(list)


def when_imported(name: str, callback: Callable[[ModuleType], None]) -> None:
    """Calls back now if the module is there, and whenever its code has run from now on."""
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    _callbacks[name].append(callback)
    if (module := sys.modules.get(name)) is not None:
        callback(module)


class _Finder(threading.local):
    """Lets the other finders find a watched module, and puts `_Loader` round its loader."""

    def __init__(self) -> None:
        self._asking: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        # Another finder may pass the search on as this one does, and so come back here.
        if name not in _callbacks or name in self._asking:
            return None
        self._asking.add(name)
        try:
            finders = [each for each in sys.meta_path if hasattr(each, "find_spec")]
            specs = (each.find_spec(name, path, target) for each in finders)
            spec = next(filter(None, specs), None)
        finally:
            self._asking.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        # The module keeps no trace of this stand-in.
        module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        for callback in _callbacks[self._spec.name]:
            callback(module)


_finder = _Finder()
