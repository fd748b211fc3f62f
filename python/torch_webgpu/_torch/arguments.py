"""FX's walks over nested arguments, typed for functions that may give any value."""

from collections.abc import Callable
from typing import Any

from torch.fx import Node
from torch.fx.node import map_aggregate, map_arg


def map_nodes(arguments: Any, function: Callable[[Node], Any]) -> Any:
    return map_arg(arguments, function)


def map_leaves(arguments: Any, function: Callable[[Any], Any]) -> Any:
    return map_aggregate(arguments, function)
