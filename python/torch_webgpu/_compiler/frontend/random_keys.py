"""Gives each random draw of a graph its key, so that a recomputed draw equals the first.

A call takes one key from the generator for each draw, in the order of the model's code, whether
the draw is used or not. So keys do not depend on fusion, on graph breaks or on the grad mode, and
a checkpoint that restores the generator gets them again. A backward graph that repeats a draw
finds its key among the saved tensors.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ..._artifact import Boxed
from ..._torch import partitioning, private, seeds
from ..._torch.dtypes import is_supported
from ..._torch.layout import is_on_device
from ..._torch.seeds import may_draw
from .. import ops
from ..ir.host import KEY_ARGUMENT
from .errors import source_line

#: In a node's `meta`: the number of its key, and that it holds all the keys.
_NUMBER, _HOLDS_KEYS = "webgpu_key_number", "webgpu_holds_keys"


class RandomKeys:
    """Those of one graph from Dynamo."""

    def __init__(self) -> None:
        #: For each key, whether it comes from the device's generator.
        self._on_device: list[bool] = []

    def number(self, module: GraphModule) -> None:
        """`module` is an inference graph or a joint one. What backward alone draws stays fresh."""
        later = partitioning.backward_work(module)
        ours = [node for node in module.graph.nodes if _takes_key(node) and node not in later]
        for number, node in enumerate(ours):
            node.meta[_NUMBER] = number
        self._on_device = [is_on_device(node.meta["val"]) for node in ours]
        if any(may_draw(node) and not node.users for node in module.graph.nodes):
            with partitioning.keeping_unused_draws(False):
                module.graph.eliminate_dead_code()

    def partition(
        self, joint: GraphModule, inputs: Any, **settings: Any
    ) -> tuple[GraphModule, GraphModule]:
        """As PyTorch's partitioner."""
        unkeyed = [node for node in joint.graph.nodes if _draws_without_key(node)]
        _refuse_repeats(partitioning.backward_work(joint).intersection(unkeyed))
        for node in unkeyed:
            for each in (node, *(u for u in node.users if u.target is operator.getitem)):
                partitioning.save_for_backward(each)
        # The partitioner would save the state of a generator for each op that may draw.
        for node in list(joint.graph.nodes):
            if may_draw(node) and partitioning.must_recompute(node):
                _retarget(node, _disguised(node.target))
        with (
            partitioning.keeping_unused_draws(False),
            partitioning.heeding_saves() if unkeyed else contextlib.nullcontext(),
        ):
            forward, backward = private.min_cut_rematerialization_partition(
                joint, inputs, **settings
            )
        for module in (forward, backward):
            for node in list(module.graph.nodes):
                if hasattr(node.target, "disguises"):
                    _retarget(node, node.target.disguises)
            module.recompile()
        if any(_NUMBER in node.meta and may_draw(node) for node in backward.graph.nodes):
            visible, length = settings["num_fwd_outputs"], len(self._on_device)
            for node in partitioning.add_saved_integers(forward, backward, visible, length):
                node.meta[_HOLDS_KEYS] = True
        return forward, backward

    def feed_forward(self, module: GraphModule) -> Callable[[Boxed], Boxed]:
        """Makes the keys arguments of `module`. The result wraps it to supply them."""
        if not (on_device := self._on_device):
            return lambda compiled: compiled
        (holder,) = _new_arguments(module, ["keys"])
        for node in [each for each in module.graph.nodes if _HOLDS_KEYS in each.meta]:
            holder.meta["val"] = node.meta["val"]
            node.replace_all_uses_with(holder)
            module.graph.erase_node(node)
        _take_keys(module, len(on_device))

        def with_keys(arguments: list[Any]) -> list[Any]:
            keys = seeds.draw_many(on_device)
            return [*arguments, keys, *keys.tolist()]

        return lambda compiled: _fed(compiled, with_keys)

    def feed_backward(self, module: GraphModule) -> Callable[[Boxed], Boxed]:
        """As `feed_forward`, with the keys that were saved."""
        holds_keys = [_HOLDS_KEYS in n.meta for n in module.graph.find_nodes(op="placeholder")]
        if not any(holds_keys):
            return lambda compiled: compiled
        position = holds_keys.index(True)
        _take_keys(module, len(self._on_device))
        return lambda compiled: _fed(compiled, lambda given: [*given, *given[position].tolist()])


def _fed(compiled: Boxed, extended: Callable[[list[Any]], list[Any]]) -> Boxed:
    def call(arguments: list[Any]) -> list[Any]:
        given = extended(arguments)
        arguments.clear()  # The graph may free them as it goes.
        return compiled(given)

    private.takes_boxed_arguments(call)
    return call


def _take_keys(module: GraphModule, count: int) -> None:
    keys = _new_arguments(module, [f"key_{number}" for number in range(count)])
    for node in module.graph.nodes:
        if _NUMBER in node.meta and may_draw(node):
            node.update_kwarg(KEY_ARGUMENT, keys[node.meta[_NUMBER]])


def _new_arguments(module: GraphModule, names: list[str]) -> list[Node]:
    """Integers, after all other arguments."""
    graph = module.graph
    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        nodes = list(map(graph.placeholder, names))
    for node in nodes:
        node.meta["val"] = 0
    return nodes


def _takes_key(node: Node) -> bool:
    """Attention has the tag of a random op too, but what we lower of it has no dropout."""
    if not may_draw(node) or ops.find(node.target) is None or node.kwargs.get("generator"):
        return False
    values = [each.meta.get("val") for each in (node, *node.all_input_nodes)]
    tensors = (value for value in values if isinstance(value, torch.Tensor))
    return isinstance(values[0], torch.Tensor) and all(map(is_supported, tensors))


def _draws_without_key(node: Node) -> bool:
    """Whether it is an op for the CPU that draws, or control flow that does."""
    if may_draw(node):
        is_lowered = ops.find(node.target) is not None
        is_attention = is_lowered and not isinstance(node.meta.get("val"), torch.Tensor)
        return not (is_attention or _takes_key(node))
    return any(_live_draws(body) for body in _bodies(node))


def _bodies(node: Node) -> Iterator[GraphModule]:
    for each in node.all_input_nodes:
        if each.op == "get_attr":
            value = operator.attrgetter(str(each.target))(node.graph.owning_module)
            if isinstance(value, GraphModule):
                yield value


def _live_draws(module: GraphModule) -> list[Node]:
    live = {module.graph.output_node()}
    for node in reversed(module.graph.nodes):
        if node in live:
            live.update(node.all_input_nodes)
    return [n for n in module.graph.nodes if n in live and (_takes_key(n) or _draws_without_key(n))]


def _refuse_repeats(backward_work: set[Node]) -> None:
    for node in backward_work:
        for body in _bodies(node):
            for draw in _live_draws(body):
                raise NotImplementedError(
                    "PyTorch finds the gradient of torch.cond or torch.while_loop by running its "
                    f"function again, which would draw other random numbers.{source_line(draw)}\n"
                    "Fix: draw them outside that function, and pass them in."
                )


def _disguised(op: Any) -> Callable[..., Any]:
    """Each is another function, so that no two draws are taken for a common subexpression."""

    def draw(*args: Any, **kwargs: Any) -> Any:
        return op(*args, **kwargs)

    draw.disguises = op  # type: ignore[attr-defined]
    return draw


def _retarget(node: Node, target: Callable[..., Any]) -> None:
    """A graph files its nodes by target. The name stays, since backward knows saved ones by it."""
    with node.graph.inserting_before(node):
        new = node.graph.call_function(target, node.args, node.kwargs)
    new.meta = node.meta
    node.replace_all_uses_with(new)
    node.graph.erase_node(node)
    new.name = node.name
