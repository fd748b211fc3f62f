"""Attention pattern matching: turns handwritten attention into the flash attention op.

This runs before autograd, so that the backward pass uses that op too. `matching` decides where
the answer stays the same, and `replacement` makes up for what the op does differently.
"""

from collections.abc import Hashable

from torch.fx import GraphModule, Node

from . import replacement
from .calls import Effects, traced
from .matching import Match, match


def fuse_attention(module: GraphModule) -> None:
    graph = module.graph
    # The op has no forward-mode derivative.
    if any("dual" in getattr(node.target, "__name__", "") for node in graph.nodes):
        return
    effects = Effects(module)
    shared: dict[Hashable, Node] = {}
    is_changed = False
    for node in list(graph.nodes):
        # The nodes of an earlier match are left with no users, and so start no other.
        if node.users and (found := match(node, effects)):
            last = found.nodes[-1]
            with graph.inserting_before(last):
                result = _replace(found, effects, shared)
            result.meta.update(last.meta)
            last.replace_all_uses_with(result)
            for each in reversed(found.nodes):
                graph.erase_node(each)
            is_changed = True
    if is_changed:
        module.recompile()


def _replace(found: Match, effects: Effects, shared: dict[Hashable, Node]) -> Node:
    graph, mask = found.query.graph, None
    if found.masks:
        arguments = (tuple(found.masks), found.mask_dtype, found.has_finite_fill)
        # Layers mostly share their masks, and then also the work on them.
        mask = shared.get(arguments)
        if mask is None or mask > found.nodes[-1]:
            mask = graph.call_function(replacement.combine_masks, arguments)
        if all(effects.is_never_written(tensor) for _, tensor in found.masks):
            shared[arguments] = mask
    return graph.call_function(
        replacement.attend,
        (found.query, found.key, found.value, mask, found.scale, tuple(found.factors)),
        {"scores_dtype": traced(found.nodes[0]).dtype, "dtype": traced(found.nodes[-1]).dtype},
    )
