"""Immutable nodes that exist once each, so that equality is identity and costs nothing.

That makes common subexpressions shared by construction.
"""

from typing import Any, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

_instances: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()


class Interned(type):
    """The metaclass of such nodes. They take positional arguments only."""

    def __call__(cls: type[T], *fields: Any) -> T:
        key = (cls, *fields)
        found: T | None = _instances.get(key)
        if found is None:
            found = _instances[key] = type.__call__(cls, *fields)
        return found
