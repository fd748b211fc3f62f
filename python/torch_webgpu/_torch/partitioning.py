"""What AOTAutograd's partitioner is told about a joint graph, and how its two halves meet."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch._functorch import config
from torch._functorch.partitioners import must_recompute
from torch._guards import detect_fake_mode
from torch._inductor import config as inductor_config
from torch.fx import GraphModule, Node
from torch.utils.checkpoint import CheckpointPolicy

__all__ = ["must_recompute"]


def backward_work(module: GraphModule) -> set[Node]:
    """The nodes that were traced after the forward pass. An inference graph has none."""
    tags = {node: node.meta.get("partitioner_tag") for node in module.graph.nodes}
    is_joint = "is_forward" in tags.values()
    return {node for node, tag in tags.items() if is_joint and tag != "is_forward"}


def keeping_unused_draws(keep: bool) -> Any:
    """A context that says whether a random op whose result is unused counts as dead code."""
    return inductor_config.patch(fallback_random=keep)


def save_for_backward(node: Node) -> None:
    node.meta["recompute"] = CheckpointPolicy.MUST_SAVE


@contextlib.contextmanager
def heeding_saves() -> Iterator[None]:
    """With a memory budget of exactly zero, the partitioner would save nothing but the inputs."""
    with config.patch(activation_memory_budget=max(config.activation_memory_budget, 1e-9)):
        yield


def add_saved_integers(
    forward: GraphModule, backward: GraphModule, visible: int, length: int
) -> tuple[Node, Node]:
    """Saves one more tensor, on the CPU. Returns its node in each graph; the first is empty.

    `visible` counts the results of `forward` that precede the saved ones.
    """
    inputs = backward.graph.find_nodes(op="placeholder")
    mode = detect_fake_mode([node.meta.get("val") for node in inputs])
    assert mode is not None
    with mode:
        example = torch.empty(length, dtype=torch.int64, device="cpu")
    output = forward.graph.output_node()
    with forward.graph.inserting_before(output):
        made = forward.graph.call_function(torch.ops.aten.empty.memory_format, ([length],))
    returned = list(output.args[0])  # type: ignore[arg-type]
    output.args = ((*returned[:visible], made, *returned[visible:]),)
    # Backward takes the saved sizes, then the saved tensors, then the gradients.
    tensors = (node for node in inputs if isinstance(node.meta.get("val"), torch.Tensor))
    with backward.graph.inserting_before(next(tensors)):
        taken = backward.graph.placeholder("saved_integers")
    made.meta["val"] = taken.meta["val"] = example
    forward.recompile()
    backward.recompile()
    return made, taken
