"""`one_hot` with its classes checked on the GPU.

PyTorch takes the op apart before any decomposition sees it, so this works on Dynamo's graph. There
it would check on the host, or in torch 2.11 give zeros for a bad class.
"""

import torch
from torch import Tensor
from torch.fx import GraphModule

from .decompositions.indices import in_range

_OP = torch.ops.aten.one_hot
_TARGETS = (torch.nn.functional.one_hot, _OP, _OP.default)


def check_classes(module: GraphModule) -> None:
    nodes = [node for node in module.graph.nodes if node.target in _TARGETS]
    for node in nodes:
        keywords = dict(node.kwargs)
        count = [keywords.pop("num_classes")] if "num_classes" in keywords else []
        node.target, node.args, node.kwargs = one_hot, (*node.args, *keywords.values(), *count), {}
    if nodes:
        module.recompile()


def one_hot(ids: Tensor, num_classes: int = -1) -> Tensor:
    if num_classes == -1:
        # The host reads the largest class, so only a negative one can be wrong.
        found: Tensor = _OP.default.decompose(in_range(ids, 2**31 - 1))
        return found
    classes = torch.arange(num_classes, device=ids.device)
    return (in_range(ids, num_classes)[..., None] == classes).long()
