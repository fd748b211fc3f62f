"""Decomposes the ops that take subgraphs, or that do not exist until their module is imported.

Their rules go by the op's name, and are traced into the finished graph.
"""

from collections.abc import Callable
from typing import Any

from torch.fx import GraphModule

from ..._torch.arguments import map_nodes
from . import chunked_loss, flex_attention
from .splicing import Splice, replace_results

_RULES: dict[str, Callable[..., Any]] = {**chunked_loss.RULES, **flex_attention.RULES}


def apply_late_rules(module: GraphModule) -> None:
    for part in [each for each in module.modules() if isinstance(each, GraphModule)]:
        for node in list(part.graph.nodes):
            if node.op == "call_function" and (rule := _RULES.get(str(node.target))):
                splice, inputs = Splice(node, rule), node.all_input_nodes
                for _ in splice.steps():
                    pass
                replace_results(node, map_nodes(splice.returned, splice.copies.__getitem__))
                for unused in (each for each in inputs if each.op == "get_attr" and not each.users):
                    part.graph.erase_node(unused)
