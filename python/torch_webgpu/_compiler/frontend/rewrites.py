"""The rewrites of a model's own ops, before autograd and the decompositions take them apart.

Each changes a graph in place, be it Dynamo's or that of `torch.export`.
"""

from torch.fx import GraphModule

from .attention_patterns import fuse_attention
from .out_promotion import widen_inputs

REWRITES = (fuse_attention, widen_inputs)


def rewrite(module: GraphModule) -> None:
    for each in REWRITES:
        each(module)
