"""What PyTorch's Python binding of an op does to its arguments."""

import functools
from typing import Any

import torch
from torch._ops import OpOverload


@functools.cache
def defaults_of(op: OpOverload) -> dict[str, Any]:
    """A kernel in Python is not given an argument that has its default value."""
    return {a.name: a.default_value for a in op._schema.arguments if a.has_default_value()}


def takes_numbers_as_tensors(op: OpOverload) -> bool:
    """A kernel in Python gets a number where C++ wrapped one, but few ops take it back."""
    return torch._C._should_allow_numbers_as_tensors(op._schema.name.partition("::")[2])
