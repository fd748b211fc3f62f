"""What a node of a user's FX graph does, judged by its target alone where it has no traced value.

Whatever is not recognized counts as having effects.
"""

from __future__ import annotations

import inspect
import operator
from typing import Any

import torch
from torch import nn
from torch.fx import GraphModule, Node

from . import private
from .dtypes import is_supported
from .layout import is_on_device

#: By the names that functions, methods, operators and ATen ops share. The compiler has them all.
_POINTWISE = frozenset({
    "abs", "absolute", "add", "addcdiv", "addcmul", "and", "atan2", "bitwise_and", "bitwise_not",
    "bitwise_or", "bitwise_xor", "ceil", "celu", "clamp", "clamp_max", "clamp_min", "clip", "cos",
    "div", "divide", "elu", "eq", "erf", "erfc", "exp", "expm1", "floor", "floor_divide",
    "floordiv", "fmod", "ge", "gelu", "gt", "hardsigmoid", "hardswish", "hardtanh", "invert",
    "isfinite", "isinf", "isnan", "le", "leaky_relu", "lerp", "log", "log1p", "logical_and",
    "logical_not", "logical_or", "logical_xor", "lt", "masked_fill", "maximum", "minimum", "mish",
    "mod", "mul", "multiply", "nan_to_num", "ne", "neg", "negative", "or", "pow", "reciprocal",
    "relu", "relu6", "remainder", "rsqrt", "rsub", "selu", "sigmoid", "sign", "silu", "sin",
    "softplus", "sqrt", "square", "sub", "subtract", "tanh", "true_divide", "truediv", "trunc",
    "where", "xor", "acos", "asin", "atan", "cosh", "exp2", "log10", "log2", "round", "sinh", "tan",
    "bfloat16", "bool", "float", "half", "int", "long",
})  # fmt: skip
_POINTWISE_MODULES = (
    nn.CELU, nn.ELU, nn.GELU, nn.Hardsigmoid, nn.Hardswish, nn.Hardtanh, nn.LeakyReLU, nn.Mish,
    nn.ReLU, nn.ReLU6, nn.SELU, nn.SiLU, nn.Sigmoid, nn.Softplus, nn.Tanh,
)  # fmt: skip
_PURE_MODULES = (
    *_POINTWISE_MODULES, nn.AdaptiveAvgPool2d, nn.AvgPool2d, nn.Conv1d, nn.Conv2d, nn.Conv3d,
    nn.Flatten, nn.GroupNorm, nn.Identity, nn.LayerNorm, nn.Linear, nn.MaxPool2d, nn.RMSNorm,
    nn.Softmax,
)  # fmt: skip

#: These update statistics or renormalize a table, though their schemas do not say so.
_QUIET_WRITERS = ("batch_norm", "instance_norm", "embedding", "fake_quant", "backward", "grad")
_NUMBER_METHODS = frozenset({"size", "dim", "numel", "stride", "item", "tolist", "element_size"})
_TENSOR_ATTRIBUTES = frozenset({"T", "mT", "H", "mH", "data", "real", "imag", "values", "indices"})


def pointwise_nodes(gm: GraphModule) -> set[Node]:
    """The nodes that compute a tensor element by element."""
    numbers: set[Node] = set()
    for node in gm.graph.nodes:
        if _is_number(node, numbers):
            numbers.add(node)
    return {node for node in gm.graph.nodes if node not in numbers and _is_pointwise(gm, node)}


def is_pure(gm: GraphModule, node: Node) -> bool:
    """Whether it is known to write nothing, draw no random numbers and switch no mode."""
    if node.op == "call_module":
        module = gm.get_submodule(str(node.target))
        is_plain = type(module) in _PURE_MODULES and not private.has_hooks(module)
        return is_plain and not getattr(module, "inplace", False)
    if node.op == "get_attr" or node.target in (getattr, operator.getitem):
        return True
    name = _name(node)
    if name is None or any(part in name for part in _QUIET_WRITERS) or _writes_argument(node):
        return False
    if isinstance(node.target, private.OpOverload):
        return private.is_pure(node.target)
    if name in _POINTWISE or name in _NUMBER_METHODS:
        return True
    packet = getattr(torch.ops.aten, name, None)
    if not isinstance(packet, private.OpOverloadPacket):
        return False
    overloads = (getattr(packet, overload) for overload in packet.overloads())
    return all(private.is_pure(op) for op in overloads if not private.is_out_variant(op))


def _name(node: Node) -> str | None:
    """The op's name, if it is one of PyTorch's or a Python operator."""
    target: Any = node.target
    if node.op != "call_function":
        return str(target) if node.op == "call_method" else None
    if isinstance(target, private.OpOverload):
        name: str = target.overloadpacket.__name__
        return name.strip("_") if name in ("__and__", "__or__", "__xor__") else name
    name = getattr(target, "__name__", "")
    if getattr(operator, name, None) is target:
        return name.rstrip("_")
    homes = (torch, torch.Tensor, nn.functional, torch.special)
    is_own = any(getattr(home, name, None) is target for home in homes)
    return name if is_own or target is getattr(torch.ops.aten, name, None) else None


def _writes_argument(node: Node) -> bool:
    return _named_arguments(node).get("out") is not None or takes_inplace(node)


def takes_inplace(node: Node) -> bool:
    return _named_arguments(node).get("inplace", False) is not False


def _named_arguments(node: Node) -> dict[str, Any]:
    arguments = dict(node.kwargs)
    if inspect.isfunction(node.target):
        arguments.update(zip(inspect.signature(node.target).parameters, node.args, strict=False))
    return arguments


def _is_pointwise(gm: GraphModule, node: Node) -> bool:
    if node.op == "call_module":
        return type(gm.get_submodule(str(node.target))) in _POINTWISE_MODULES
    traced = (_traced_value(each) for each in (node, *node.all_input_nodes))
    if any(isinstance(value, torch.Tensor) and not _can_hold(value) for value in traced):
        return False
    name, others = _name(node), [*node.args[1:], *node.kwargs.values()]
    if name == "to":
        return len(others) == 1 and isinstance(others[0], torch.dtype)
    if name == "where" and not others:
        return False  # With one argument it lists positions.
    return name in _POINTWISE and getattr(node.target, "namespace", "aten") == "aten"


def _can_hold(tensor: torch.Tensor) -> bool:
    return is_supported(tensor) and (tensor.is_cpu or is_on_device(tensor))


def _traced_value(node: Node) -> Any:
    return node.meta.get("val", node.meta.get("example_value"))


def _is_number(node: Node, numbers: set[Node]) -> bool:
    """Whether it gives a size, a shape or the like, on which operators are no tensor work."""
    value = _traced_value(node)
    if value is not None:
        return not isinstance(value, torch.Tensor)
    if node.op == "placeholder":
        return node.type in (int, float, bool)
    if node.target is getattr:
        return node.args[1] not in _TENSOR_ATTRIBUTES
    name = getattr(node.target, "__name__", "")
    if getattr(node.target, "__module__", None) in ("_operator", "math", "builtins"):
        return name == "len" or numbers.issuperset(node.all_input_nodes)
    return _name(node) in _NUMBER_METHODS
