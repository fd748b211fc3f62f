"""Puts the trace of a rule, which is PyTorch code, in the place of a node of a finished graph."""

import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.fx import Node

from ..._torch import private
from ..._torch.arguments import map_nodes
from ..ops.decompositions import decompositions

aten = torch.ops.aten


class Splice:
    def __init__(self, node: Node, rule: Callable[..., Any], *extra: Any) -> None:
        """The rule takes `extra`, and then the node's arguments, with subgraphs as modules."""
        self._node, self._owner = node, node.graph.owning_module
        held = {
            each: operator.attrgetter(str(each.target))(self._owner)
            for each in node.all_input_nodes
            if each.op == "get_attr" and not isinstance(each.meta.get("val"), torch.Tensor)
        }
        inputs = [each for each in node.all_input_nodes if each not in held]

        def flat_rule(*values: Any) -> Any:
            given = held | dict(zip(inputs, values[len(extra) :], strict=True))
            args, kwargs = map_nodes((node.args, node.kwargs), given.__getitem__)
            return rule(*values[: len(extra)], *args, **kwargs)

        examples = [*extra, *(each.meta["val"] for each in inputs)]
        self._traced = private.trace(flat_rule, examples, decompositions())
        placeholders = self._traced.graph.find_nodes(op="placeholder")
        #: These two hold nodes of the trace.
        self.extra = placeholders[: len(extra)]
        self.returned: Any = self._traced.graph.output_node().args[0]
        #: For each node of the trace, the one that stands for it in the graph.
        self.copies = dict(zip(placeholders[len(extra) :], inputs, strict=True))
        self.origin = {"stack_trace": node.meta.get("stack_trace"), "original_aten": node.target}

    def steps(self) -> Iterator[Node]:
        """Copies the trace's nodes to before the node, and stops after each."""
        graph = self._node.graph
        with graph.inserting_before(self._node):
            for step in self._traced.graph.nodes:
                if step.op in ("call_function", "get_attr"):
                    self.copies[step] = copy = graph.node_copy(step, self.copies.__getitem__)
                    copy.meta.update(self.origin)
                    if step.op == "get_attr":
                        copy.target = self._adopt(getattr(self._traced, step.target))
                yield step

    def _adopt(self, constant: torch.Tensor) -> str:
        names = (f"spliced_constant{number}" for number in itertools.count())
        name = next(each for each in names if not hasattr(self._owner, each))
        setattr(self._owner, name, constant)
        return name


def replace_results(node: Node, results: Any) -> None:
    """The results' nodes stay as copies, which hold eager's strides and the names that are saved.

    `results` nest as the node's do.
    """
    if isinstance(results, Node):
        is_empty = private.surely(node.meta["val"].numel() == 0)
        node.target = aten.empty_like.default if is_empty else aten.clone.default
        node.args, node.kwargs = (results,), {}
        if results.meta["val"].dtype != node.meta["val"].dtype:
            node.target = aten._to_copy.default
        return
    for holder in [] if results is None else list(node.users):
        assert holder.target is operator.getitem
        replace_results(holder, results[holder.args[1]])
    for user in list(node.users):
        user.args = map_nodes(user.args, lambda each: None if each is node else each)
    node.graph.erase_node(node)
