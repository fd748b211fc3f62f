"""From a model and an example call to the ATen graph that the compiler takes."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram

from .._compiler.api import decompose_exported
from .._torch import exported
from .._torch.exported import user_inputs
from .._torch.private import storage_identity
from .._torch.seeds import may_draw
from . import refusals, repeated_calls, signatures, state, trees
from .bitsandbytes import with_traceable_layers
from .cpu_check import CpuCheck
from .stored import overlapping_states

_UNLIKELY_SEED = 0x7E57_AB1E_5EED


@dataclass(frozen=True)
class Trace:
    program: ExportedProgram
    #: The arguments as a dict, in the order of `forward`.
    parameters: trees.Tree
    #: How a call binds them.
    signature: dict[str, Any]
    #: The name of each tensor among them, in the graph's order.
    input_names: list[str]
    #: The conditions on sizes under which the model's own code went the way that it did.
    branches: list[sympy.Basic]
    #: A program that came already traced has none.
    cpu_check: CpuCheck | None = None
    #: Whether the model set the random seed.
    is_reseeded: bool = False
    dynamic_shapes: Any = None
    #: The paths of what a call changes in the model, though its own next call does not notice.
    changes: Sequence[str] = ()
    #: What a wrapper has put before the names of the model's tensors.
    prefix: str = ""


def trace(model: torch.nn.Module, args: Any, dynamic_shapes: Any) -> Trace:
    if not isinstance(args, torch.Tensor | tuple | list | Mapping):
        raise TypeError(
            f"args is a {type(args).__name__}. Fix: pass a tuple of arguments, or a dict by name."
        )
    args = (args,) if isinstance(args, torch.Tensor) else args
    positional, keywords = ((), dict(args)) if isinstance(args, Mapping) else (tuple(args), {})
    signature = inspect.signature(model.forward)
    try:
        named = signatures.by_name(signature.bind(*positional, **keywords))
    except TypeError as error:
        raise TypeError(f"args does not fit the model: {error}. Fix: pass {signature}.") from None
    parameters, names = describe_inputs(named)
    examples = [tensor for _, tensor in trees.tensors(parameters, named)]
    # PyTorch would take a tensor that is passed twice for one input, and trace a view's strides.
    inputs = [x.detach().clone(memory_format=torch.contiguous_format) for x in examples]

    def arguments(tensors: Sequence[torch.Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        plain = trees.build(parameters, dict(zip(names, tensors, strict=True)))
        given = _with_named_tuples(plain, named)
        return ((), given) if keywords else (tuple(given.values()), {})

    def reordered(tensors: Sequence[torch.Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        positional, keywords = arguments(tensors)
        own = {n: _rotated(keywords.pop(n)) for n in signature.parameters if n in keywords}
        return _rotated(positional), own | _rotated(keywords)

    with torch.no_grad(), torch.random.fork_rng(devices=[]), with_traceable_layers():
        torch.default_generator.manual_seed(_UNLIKELY_SEED)
        with (
            refusals.explained(),
            state.watched(model) as changes,
            exported.branches_on_sizes() as branches,
        ):
            whole = exported.export(model, *arguments(inputs), dynamic_shapes=dynamic_shapes)
        is_reseeded = torch.initial_seed() != _UNLIKELY_SEED
        program = decomposed(whole)
        targets = {spec.target for spec in program.graph_signature.output_specs}
        kept = [name for name in state.registered(model) if name in targets]
        _check_states_are_apart(whole, kept)
        draws = sum(map(may_draw, whole.graph.nodes))
        if changes and not repeated_calls.forgets(model, inputs, arguments, kept, draws):
            raise state.lost_state(f"changes {', '.join(changes[:3])} from call to call")
        is_ordered = signatures.has_order(
            signature, parameters
        ) and not repeated_calls.means_the_same(model, inputs, arguments, reordered, kept)
    cpu_check = CpuCheck(model, whole, inputs, arguments, kept)
    binding = signatures.describe(signature, is_ordered, _needs_distinct(cpu_check, examples))
    return Trace(
        program,
        parameters,
        binding,
        names,
        branches,
        cpu_check,
        is_reseeded,
        dynamic_shapes,
        changes,
    )


def describe_inputs(named: Mapping[str, Any]) -> tuple[trees.Tree, list[str]]:
    """How the arguments nest, and the name of each tensor among them."""
    parameters = trees.describe(named, "args", is_root=True)
    names = [name for name, _ in trees.tensors(parameters, named)]
    if len(set(names)) < len(names):
        raise ValueError("Two of the model's inputs get one name. Fix: use keys with no dot.")
    return parameters, names


def _needs_distinct(cpu_check: CpuCheck, examples: Sequence[torch.Tensor]) -> bool:
    """Whether a call that passes one tensor twice would mean something else than the trace."""
    if cpu_check.tells_copies_apart(list(map(id, examples))):
        raise NotImplementedError(
            "The example passes one tensor twice, and the model's result depends on that, as with "
            "`x is y`. A file's inputs are separate. Fix: wrap the model so that it takes it once."
        )
    by_shape = [(x.dtype, x.shape) for x in examples]
    # Dynamic sizes that differ in the example may be equal in a call.
    by_rank = [(x.dtype, x.dim()) for x in examples]
    sizes = (size for x in user_inputs(cpu_check.program) for size in x.meta["val"].shape)
    may_meet = len(set(by_rank)) < len(set(by_shape)) and not all(type(n) is int for n in sizes)
    return cpu_check.tells_copies_apart(by_shape) or (
        may_meet and cpu_check.tells_copies_apart(by_rank)
    )


def decomposed(program: ExportedProgram) -> ExportedProgram:
    if any(str(node.target).startswith("aten.set_.") for node in program.graph.nodes):
        raise state.lost_state("calls set_ on a tensor")
    examples = (node.meta.get("val") for node in program.graph.find_nodes(op="placeholder"))
    if any(isinstance(example, torch.SymInt) for example in examples):
        raise NotImplementedError(
            "dynamic_shapes makes an integer argument dynamic, and a file takes only tensors. "
            "Fix: pass it as a tensor."
        )
    try:
        return decompose_exported(program)
    except (AssertionError, RuntimeError) as error:
        if "is mutated in the forward" not in str(error):
            # PyTorch fails with a bare assertion where an updated buffer overlaps another tensor.
            _check_states_are_apart(program, program.graph_signature.buffers, only_read=False)
            raise refusals.untraceable(error) from error
        what = "writes to a tensor that is neither a buffer nor a parameter"
        raise state.lost_state(what) from error


def _rotated(value: Any) -> Any:
    """With every entry of each dict in another place."""
    if isinstance(value, dict):
        items = [(key, _rotated(item)) for key, item in value.items()]
        return dict(items[1:] + items[:1])
    if not isinstance(value, tuple | list):
        return value
    return _with_items(value, map(_rotated, value))


def _with_named_tuples(plain: Any, original: Any) -> Any:
    if isinstance(plain, dict):
        return {key: _with_named_tuples(item, original[key]) for key, item in plain.items()}
    if not isinstance(plain, tuple | list):
        return plain
    return _with_items(original, map(_with_named_tuples, plain, original))


def _with_items(like: Any, items: Iterable[Any]) -> Any:
    if hasattr(like, "_fields"):
        return type(like)(*items)
    return list(items) if isinstance(like, list) else tuple(items)


def _check_states_are_apart(
    program: ExportedProgram, written: Collection[str], only_read: bool = True
) -> None:
    """Each has memory of its own in a file, so no other tensor would see a write to it."""
    found = {**program.state_dict, **program.constants}
    nodes = program.graph.find_nodes(op="placeholder")
    owners: dict[int, str] = {}
    for node, spec in zip(nodes, program.graph_signature.input_specs, strict=True):
        name = spec.target or ""
        if (
            (node.users or not only_read)
            and isinstance(tensor := found.get(name), torch.Tensor)
            and tensor.numel()
        ):
            first = owners.setdefault(storage_identity(tensor), name)
            if first != name and (first in written or name in written):
                raise overlapping_states(name, first)
