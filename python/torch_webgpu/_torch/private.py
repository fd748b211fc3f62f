"""The private APIs of Dynamo, AOTAutograd and FX, so that a new release has one place to break."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import sympy
import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext
from torch._higher_order_ops.cond import cond_op
from torch._higher_order_ops.while_loop import while_loop_op
from torch._inductor.inductor_prims import fma
from torch._ops import OpOverload, OpOverloadPacket
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, unset_fake_temporarily
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import guard_or_false
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves
from torch.utils._sympy.printers import PythonPrinter
from torch.utils.checkpoint import CheckpointPolicy

__all__ = [
    "OpOverload",
    "OpOverloadPacket",
    "aot_autograd",
    "cond_op",
    "core_aten_decompositions",
    "fma",
    "get_decompositions",
    "min_cut_rematerialization_partition",
    "unset_fake_temporarily",
    "while_loop_op",
]

# Neither of these counts as a write, as `data_ptr()` would.
storage_identity: Callable[[torch.Tensor], int] = torch._C._storage_address  # type: ignore[attr-defined]
_storage_start: Callable[[torch.Tensor], int] = torch._C._data_address  # type: ignore[attr-defined]

VALUE_CHECKS = frozenset({torch.ops.aten._assert_async.default, torch.ops.aten._assert_async.msg})


def check_value(holds: torch.Tensor, cause: str, fix: str) -> None:
    """Traces a check of a tensor's value."""
    torch.ops.aten._assert_async.msg(holds, f"{cause}. Fix: {fix}.")


@contextlib.contextmanager
def dry_run(run: Callable[..., Any]) -> Iterator[None]:
    """New tensors have no data and belong to no trace, and `run(op, *args)` runs each ATen op."""

    class Replacing(TorchDispatchMode):
        def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            return run(op, *args, **(kwargs or {}))

    with FakeTensorMode(), Replacing():  # type: ignore[no-untyped-call]
        yield


def reshaped_strides(tensor: torch.Tensor, shape: Sequence[int]) -> tuple[int, ...]:
    """As eager gives them, also for dimensions of one element, where a trace has others."""
    with _disable_current_modes():
        bare = torch.empty_strided(tensor.shape, tensor.stride(), device="meta")
        return bare.reshape(shape).stride()


def address(tensor: torch.Tensor) -> int:
    return _storage_start(tensor) + int(tensor.storage_offset()) * tensor.element_size()


def flip_sign_bit(tensor: torch.Tensor) -> torch.Tensor:
    """The view that is lazily negated if `tensor` is not, and the other way round."""
    return tensor._neg_view()


def view_base(tensor: torch.Tensor) -> torch.Tensor | None:
    return tensor._base


def is_out_variant(op: OpOverload) -> bool:
    return any(argument.is_out for argument in op._schema.arguments)


def is_pure(op: OpOverload) -> bool:
    """Whether it gives a result, and neither writes to an argument nor draws random numbers."""
    is_random = torch.Tag.nondeterministic_seeded in op.tags
    is_silent = not op._schema.returns and op is not torch.ops.aten._assert_tensor_metadata.default
    return op.namespace == "aten" and not (op._schema.is_mutable or is_random or is_silent)


def has_hooks(module: torch.nn.Module) -> bool:
    hooks = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    return any(getattr(module, name) for name in hooks)


def is_compiled(function: Any) -> bool:
    parts = (function, getattr(function, "forward", None))
    return any(hasattr(part, "_torchdynamo_orig_callable") for part in parts)


def without_recompile_limit(compiled: Callable[..., Any]) -> Callable[..., Any]:
    limits = {"recompile_limit": 2**31, "accumulated_recompile_limit": 2**31}

    def call(*args: Any) -> Any:
        with torch._dynamo.config.patch(limits):
            return compiled(*args)

    return call


def takes_boxed_arguments(function: Any) -> None:
    """Tells AOTAutograd to pass one list, which the function may empty to free tensors early."""
    function._boxed_call = True


def static_input_positions() -> Sequence[int]:
    """The parameters and buffers among the inputs of the forward graph being compiled."""
    context = TracingContext.try_get()
    return context.fw_metadata.static_input_indices if context and context.fw_metadata else ()


def visible_output_count() -> int:
    """How many outputs of the forward graph being compiled precede those saved for backward."""
    metadata = TracingContext.get().fw_metadata
    assert metadata is not None
    return int(metadata.num_forward)


def donate_no_buffers() -> None:
    """Promises that backward leaves its saved tensors whole, so `retain_graph` always works."""
    context = TracingContext.try_get()
    if context and context.fw_metadata:
        context.fw_metadata.bw_donated_idxs = []


@contextlib.contextmanager
def allowing_unknown_sizes() -> Iterator[None]:
    """A gradient's size may depend on the data. Dynamo would run its whole frame eagerly then."""
    context = TracingContext.try_get()
    shapes: Any = context and context.fake_mode and context.fake_mode.shape_env
    with contextlib.ExitStack() as stack:
        if shapes:
            stack.callback(setattr, shapes, "settings", shapes.settings)
            shapes.settings = replace(shapes.settings, allow_dynamic_output_shape_ops=True)
        yield


def user_output_positions() -> range:
    """Where the results of Dynamo's graph lie among those of the forward graph being compiled."""
    context = TracingContext.try_get()
    metadata = context and context.fw_metadata
    if not metadata:
        return range(0)
    first = len(metadata.tokens) + metadata.num_mutated_inp_runtime_indices
    return range(first, first + metadata.num_outputs)


def is_plain_traced_tensor(value: Any) -> bool:
    return isinstance(value, FakeTensor) and value.layout == torch.strided and not value.is_nested


def traced_empty(like: Any, order: Sequence[int]) -> torch.Tensor:
    """A traced tensor with a storage of its own, laid out in `order`, outermost first."""
    with like.fake_mode:
        return torch.empty_permuted(like.shape, list(order), dtype=like.dtype, device=like.device)


def trace(
    function: Callable[..., Any], examples: Sequence[Any], table: Mapping[Any, Callable[..., Any]]
) -> torch.fx.GraphModule:
    """The ATen graph of `function`, on values from a graph that has been traced already."""
    mode = next(each.fake_mode for each in examples if isinstance(each, FakeTensor))
    with mode, torch.no_grad(), enable_python_dispatcher():
        return make_fx(function, table)(*examples)


def unknown_size(like: Any) -> torch.SymInt:
    """A new size that depends on the data, for the graph that `like` was traced in."""
    shape_env = like.fake_mode.shape_env
    with shape_env.ignore_fresh_unbacked_symbols():
        size: torch.SymInt = shape_env.create_unbacked_symint()
    torch.fx.experimental.symbolic_shapes._constrain_range_for_size(size)
    return size


def surely(condition: bool | torch.SymBool) -> bool:
    """Whether it holds for all sizes. This adds no guard."""
    return torch.fx.experimental.symbolic_shapes.statically_known_true(condition)


def _shape_env(value: torch.SymInt) -> Any:
    return value.node.shape_env


def estimate(value: int | torch.SymInt) -> int:
    """Its value in the traced call, with 64 for whatever depends on the data."""
    if isinstance(value, int):
        return value
    known, expression = _shape_env(value).backed_var_to_val, expression_of(value)
    return int(expression.subs({s: known.get(s, 64) for s in expression.free_symbols}))


def symbolic_integers(example: Any) -> Iterator[torch.SymInt]:
    """Those in a traced value, be they sizes, strides or offsets."""
    for leaf in tree_leaves(example):
        values = [leaf]
        if isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided:
            values = [*leaf.shape, *leaf.stride(), leaf.storage_offset()]
        yield from (value for value in values if isinstance(value, torch.SymInt))


def symbols_in(example: Any) -> set[sympy.Symbol]:
    return {s for value in symbolic_integers(example) for s in expression_of(value).free_symbols}


def symbol_name(value: Any) -> str | None:
    """The name of an integer that is a bare symbol."""
    is_symbol = isinstance(value, torch.SymInt) and expression_of(value).is_Symbol
    return str(expression_of(value)) if is_symbol else None


def example_value(value: torch.SymInt) -> int | None:
    """Its value in the traced call, unless that depends on the data."""
    hint = value.node.hint
    return None if hint is None else int(hint)


def symbol_lower_bound(value: torch.SymInt, symbol: sympy.Symbol) -> int | None:
    known = _shape_env(value).var_to_range.get(symbol)
    return int(known.lower) if known and isinstance(known.lower, sympy.Integer) else None


def expression_of(value: torch.SymInt | torch.SymFloat | torch.SymBool) -> sympy.Expr:
    return value.node.expr


def evaluator(expression: sympy.Expr) -> Callable[[Mapping[str, int]], Any]:
    """A fast function from the values of an expression's symbols to its value."""
    code = compile(PythonPrinter().doprint(expression), "<size>", "eval")
    return lambda symbols: eval(code, {"math": math, "torch": torch}, symbols)


def traced_empty_like(like: Any) -> torch.Tensor:
    with like.fake_mode:
        return torch.empty_like(like)


def decompose(op: OpOverload, *args: Any) -> Any:
    """Runs the op's composite kernel."""
    return op.decompose(*args)


def intercepts_ops(tensor: torch.Tensor) -> bool:
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def is_incoming_gradient(placeholder: torch.fx.Node) -> bool:
    """For an input of a joint graph."""
    return placeholder.name.startswith("tangents")


def recompute_in_backward(node: torch.fx.Node) -> None:
    node.meta["recompute"] = CheckpointPolicy.MUST_RECOMPUTE


def keep_outcome(condition: bool | torch.SymBool) -> bool:
    """Guards that a condition on sizes stays as it is in the example. False if there is none."""
    return guard_or_false(condition)


def is_transforming() -> bool:
    """Whether a `torch.func` transform or forward-mode differentiation is under way."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0
