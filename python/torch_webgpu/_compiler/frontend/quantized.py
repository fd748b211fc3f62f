"""Keeps integer weights small on the GPU, from the upload through to the backward pass.

Dequantizing is ordinary ops, which `passes/inline.py` moves into the loads that need the weight.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ..._torch import packed_int4
from ..._torch.layout import is_on_device
from ..._torch.private import is_incoming_gradient, recompute_in_backward, storage_identity
from ..._torch.subclasses import owner_of
from ..ir import high_ir, index, scalar, sizes
from ..ir.enums import Role
from ..ir.high_ir import Source, Tensor
from ..ir.index import Indices

_MARK = "webgpu_packed_int4"
#: The attribute in which torchao keeps the integers.
_VALUES = "qdata"


@dataclass(frozen=True, eq=False, repr=False)
class PackedInt4(Source):
    """The words that hold an int8 weight at four bits a value."""

    unpacked_shape: sizes.Shape = ()

    @staticmethod
    def of(name: str, shape: Sequence[int]) -> PackedInt4:
        words = packed_int4.word_count(shape)
        return PackedInt4((words,), torch.int32, name, Role.WEIGHT, (1,), False, tuple(shape))

    def unpacked(self) -> Tensor:
        def element(at: Indices) -> scalar.Scalar:
            place = index.flatten(at, self.unpacked_shape)
            word, slot = self[(place // packed_int4.PER_WORD,)], place % packed_int4.PER_WORD
            return scalar.Unpack(torch.float32, "i4", word, scalar.position(slot * 4))

        return high_ir.compute(self.unpacked_shape, torch.int8, element)


def is_packed(placeholder: Node) -> bool:
    return _MARK in placeholder.meta


def int4_owners(arguments: Sequence[Any]) -> set[int]:
    """The positions of the tensors that torchao declares to have four bits or fewer.

    Dynamo guards on that declaration, so it holds for every call. The values seen now might not.
    """
    return {position for position, argument in enumerate(arguments) if _declares_int4(argument)}


def int4_storages(weights: Iterable[Any]) -> set[int]:
    """The storages that hold the values of such tensors, one a byte."""
    held = (getattr(weight, _VALUES, None) for weight in weights if _declares_int4(weight))
    return {storage_identity(values) for values in held if values is not None}


def _declares_int4(value: Any) -> bool:
    """One that is on the device has packed itself, and holds words instead."""
    holds_values = _VALUES in getattr(value, "tensor_data_names", ())
    return holds_values and getattr(value, "target_dtype", None) in packed_int4.DTYPES


def mark_packed(module: GraphModule, owners: Collection[int]) -> None:
    """Marks the CPU weights that hold the values of `owners`, one a byte."""
    for node in module.graph.find_nodes(op="placeholder"):
        owner, attribute = owner_of(node) or (None, None)
        if attribute == _VALUES and owner in owners and not is_on_device(node.meta["val"]):
            mark_as_packed(node)


def mark_as_packed(placeholder: Node) -> None:
    example = placeholder.meta["val"]
    if example.dtype == torch.int8 and all(type(size) is int and size for size in example.shape):
        placeholder.meta[_MARK] = True


def dequantize_again_in_backward(joint: GraphModule) -> None:
    """Or else the forward graph would store each weight in floats, to save it."""
    inputs = joint.graph.find_nodes(op="placeholder")
    # What depends on an incoming gradient is no work of the forward graph.
    from_inputs = {node for node in inputs if not is_incoming_gradient(node)}
    from_bytes = {node for node in from_inputs if _dtype(node) in (torch.int8, torch.uint8)}
    for node in joint.graph.nodes:
        sources = node.all_input_nodes
        if sources and from_inputs.issuperset(sources) and _is_elementwise(node.target):
            from_inputs.add(node)
            if not from_bytes.isdisjoint(sources):
                from_bytes.add(node)
                recompute_in_backward(node)


def _dtype(node: Node) -> torch.dtype | None:
    return getattr(node.meta.get("val"), "dtype", None)


def _is_elementwise(op: Any) -> bool:
    tags = getattr(op, "tags", ())
    moves = getattr(op, "is_view", False) or op is torch.ops.aten._to_copy.default
    return moves or (torch.Tag.pointwise in tags and torch.Tag.nondeterministic_seeded not in tags)
