"""Checks the classes of `one_hot`, which PyTorch takes apart before any decomposition sees it."""

import torch
from torch import Tensor
from torch.fx import GraphModule

from ..._torch.private import check_value
from ..ops.decompositions.indices import in_range

_OP = torch.ops.aten.one_hot
_TARGETS = (torch.nn.functional.one_hot, _OP, _OP.default)
#: Earlier releases may trace a bare comparison, which gives zeros for a bad class.
_IS_TRACED_WITH_CHECKS = torch.__version__ >= "2.16"


def check_classes(module: GraphModule) -> None:
    """For Dynamo's graph."""
    nodes = (
        [] if _IS_TRACED_WITH_CHECKS else [n for n in module.graph.nodes if n.target in _TARGETS]
    )
    for node in nodes:
        keywords = dict(node.kwargs)
        count = [keywords.pop("num_classes")] if "num_classes" in keywords else []
        node.target, node.args, node.kwargs = _checked, (*node.args, *keywords.values(), *count), {}
    if nodes:
        module.recompile()


def _checked(ids: Tensor, num_classes: int = -1) -> Tensor:
    is_class = ids >= 0 if num_classes == -1 else (ids >= 0) & (ids < num_classes)
    check_value(is_class.all(), "one_hot got a class out of range", "pass a larger num_classes")
    return torch.nn.functional.one_hot(ids, num_classes)


def one_hot(ids: Tensor, num_classes: int = -1) -> Tensor:
    """The rule for an exported graph, which still holds the op, and has no host to check it."""
    if num_classes == -1 or ids.dtype != torch.int64:
        found: Tensor = _OP.default.decompose(ids, num_classes)
        return found
    classes = torch.arange(num_classes, device=ids.device)
    return (in_range(ids, num_classes)[..., None] == classes).long()
