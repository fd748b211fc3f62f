"""Kernels see plain tensors, since a subclass may redefine `shape`, or forbid asking for it."""

from __future__ import annotations

from typing import Any

from torch import Tensor
from torch.nn import Parameter

from .._torch.private import intercepts_ops
from .._torch.subclasses import as_plain_tensor


def plain(value: Any) -> Any:
    """A subclass becomes a view of its memory, also in a list. All else stays."""
    kind = type(value)
    if kind is Tensor or kind is Parameter:
        return value
    if kind is list:
        return list(map(plain, value))
    return (
        as_plain_tensor(value) if issubclass(kind, Tensor) and not intercepts_ops(value) else value
    )
