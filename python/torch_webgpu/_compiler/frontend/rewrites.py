"""The rewrites of a model's own ops, before autograd and the decompositions take them apart.

Each changes a graph in place, be it Dynamo's or that of `torch.export`.
"""

from torch.fx import GraphModule

from .attention_patterns import fuse_attention
from .out_promotion import widen_inputs
from .whole_attention import keep_dropout_whole

REWRITES = (fuse_attention, keep_dropout_whole, widen_inputs)


def rewrite(module: GraphModule) -> None:
    for each in REWRITES:
        each(module)
