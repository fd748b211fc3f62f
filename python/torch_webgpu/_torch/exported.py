"""What `torch.export` knows and does not make public."""

import contextlib
import copy
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import sympy
import torch
from torch._dynamo.exc import UserError
from torch._export.utils import _collect_all_valid_cia_ops, _get_decomp_for_cia
from torch._subclasses.fake_tensor import DataDependentOutputException, is_fake
from torch.export import ExportedProgram, exported_program
from torch.export.graph_signature import InputKind
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, statically_known_true
from torch.nn.modules.module import _global_buffer_registration_hooks
from torch.utils._pytree import tree_unflatten
from torch.utils._sympy.functions import Max, Min

from .deep_copies import CloningDeepCopies
from .private import _shape_env, symbolic_integers

#: What a trace raises where the model's code depends on the values in a tensor.
NEEDS_VALUES = (GuardOnDataDependentSymNode, DataDependentOutputException)
#: What it raises where `dynamic_shapes` does not fit the model.
BAD_SHAPES = UserError


def export(model: torch.nn.Module, *call: Any, dynamic_shapes: Any) -> ExportedProgram:
    """`torch.export.export`, which in torch 2.11 also refuses guards such as min(n, 2n) == n."""

    def run(**options: Any) -> ExportedProgram:
        with CloningDeepCopies():
            return torch.export.export(
                model, *call, dynamic_shapes=dynamic_shapes, strict=False, **options
            )

    try:
        return run()
    except UserError as refusal:
        with contextlib.suppress(UserError):
            program = run(prefer_deferred_runtime_asserts_over_guards=True)
            examples = [node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")]
            sizes = [size for example in examples for size in symbolic_integers(example)]
            if sizes and _defers_only_truths(sizes[0]):
                return program
        raise refusal


def _defers_only_truths(size: torch.SymInt) -> bool:
    """sympy's own `Min` and `Max` know that sizes are positive."""
    return all(
        each.replace(Min, sympy.Min).replace(Max, sympy.Max) is sympy.true
        for each in _deferred(_shape_env(size))
    )


def _deferred(environment: Any) -> list[sympy.Basic]:
    groups = environment.deferred_runtime_asserts.values()
    return [environment.replace(each.expr) for group in groups for each in group]


def composite_rules() -> dict[Any, Callable[..., Any]]:
    """Rules for the ops that `torch.compile` never sees, and that an export would keep whole."""
    return {op: _get_decomp_for_cia(op) for op in _collect_all_valid_cia_ops()}


def example_call(program: ExportedProgram) -> tuple[list[str] | None, tuple[Any, ...], Any]:
    """The names of the arguments if it has them, and the positional and keyword ones as traced."""
    nodes = program.graph.find_nodes(op="placeholder")
    leaves = [
        getattr(spec.arg, "value", node.meta.get("val"))
        for node, spec in zip(nodes, program.graph_signature.input_specs, strict=True)
        if spec.kind is InputKind.USER_INPUT
    ]
    signature = program.module_call_graph[0].signature
    positional, keywords = tree_unflatten(leaves, program.call_spec.in_spec)
    return signature and signature.forward_arg_names, positional, keywords


def user_inputs(program: ExportedProgram) -> list[Node]:
    nodes = program.graph.find_nodes(op="placeholder")
    return [
        node
        for node, spec in zip(nodes, program.graph_signature.input_specs, strict=True)
        if spec.kind is InputKind.USER_INPUT and isinstance(node.meta.get("val"), torch.Tensor)
    ]


def with_own_graph(program: ExportedProgram) -> ExportedProgram:
    """The same program, with a graph that can be rewritten. It shares weights and traced values."""
    module, copied = program.graph_module, copy.copy(program)
    copied._graph_module = torch.fx.GraphModule(module, copy.deepcopy(module.graph))
    copied._graph_module.meta.update(module.meta)
    return copied


def drop_metadata_checks(module: torch.fx.GraphModule) -> None:
    """The trace checks the dtype before each cast, and a file's dtypes never change."""
    check = torch.ops.aten._assert_tensor_metadata.default
    for node in module.graph.find_nodes(op="call_function", target=check):
        module.graph.erase_node(node)


def with_converting_copies() -> contextlib.AbstractContextManager[Any]:
    """`run_decompositions` drops the last copy into a buffer, also if that casts or broadcasts."""
    copy_op = torch.ops.aten.copy.default

    def converts(node: Node) -> bool:
        new, given = node.meta["val"], node.all_input_nodes[-1].meta["val"]
        return new.dtype != getattr(given, "dtype", None) or not are_known_equal(
            new.shape, given.shape
        )

    def sparing(drop: Callable[..., Any], module: torch.fx.GraphModule, *rest: Any) -> Any:
        spared = list(filter(converts, module.graph.find_nodes(op="call_function", target=copy_op)))
        for node in spared:
            node.target = torch.ops.aten.copy
        result = drop(module, *rest)
        for node in spared:
            node.target = copy_op
        module.recompile()
        return result

    # Its spelling has changed.
    passes = {n: f for n, f in vars(exported_program).items() if n.endswith("ssary_copy_op_pass")}
    patched: dict[str, Any] = {name: functools.partial(sparing, f) for name, f in passes.items()}
    return mock.patch.multiple(exported_program, **patched) if passes else contextlib.nullcontext()


def drop_derived_ranges(program: ExportedProgram) -> None:
    """`torch.export.load` lists a size such as 2n as a symbol, which fails any later trace."""
    examples = [node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")]
    for size in (size for example in examples for size in symbolic_integers(example)):
        ranges = _shape_env(size).var_to_range
        for derived in [each for each in ranges if not each.is_Symbol]:
            del ranges[derived]


def nest_results(program: ExportedProgram, leaves: Sequence[Any]) -> Any:
    return tree_unflatten(leaves, program.call_spec.out_spec)


def example_of(size: torch.SymInt, symbol: sympy.Symbol) -> int:
    return int(_shape_env(size).backed_var_to_val[symbol])


def assumptions(size: torch.SymInt) -> Iterator[sympy.Basic]:
    """What the trace that `size` belongs to took for true of its sizes."""
    environment = _shape_env(size)
    yield from (environment.replace(each.expr) for each in environment.guards)
    yield from _deferred(environment)


@contextlib.contextmanager
def branches_on_sizes() -> Iterator[list[sympy.Basic]]:
    """Collects what code outside PyTorch tests of a size, also where that makes no guard."""
    found: list[sympy.Basic] = []
    decide = torch.SymBool.__bool__

    def noting(condition: torch.SymBool) -> bool:
        outcome, frame = decide(condition), inspect.currentframe()
        # The truth of a `SymInt` passes through the module `torch`.
        while frame and frame.f_globals.get("__name__") in (__name__, "torch"):
            frame = frame.f_back
        if frame and not frame.f_globals.get("__name__", "").startswith("torch."):
            found.append(condition.node.expr if outcome else sympy.Not(condition.node.expr))
        return bool(outcome)

    with mock.patch.object(torch.SymBool, "__bool__", noting):
        yield found


def is_traced(tensor: torch.Tensor) -> bool:
    return bool(is_fake(tensor))


def are_known_equal(ours: Sequence[Any], theirs: Sequence[Any]) -> bool:
    """Whether two lists of sizes are equal in every call. It adds no guard."""
    pairs = zip(ours, theirs, strict=False)
    return len(ours) == len(theirs) and all(statically_known_true(a == b) for a, b in pairs)


def put(model: torch.nn.Module, name: str, tensor: torch.Tensor) -> None:
    """Replaces a buffer or a parameter, with none of the checks and hooks of an assignment."""
    owner, _, own = name.rpartition(".")
    module = model.get_submodule(owner)
    holder: Any = module._parameters if own in module._parameters else module._buffers
    holder[own] = tensor


def unnoticed_assignments() -> contextlib.AbstractContextManager[Any]:
    """Keeps `torch.export` from following assignments to buffers, which it gets wrong for many."""
    return mock.patch.dict(_global_buffer_registration_hooks, clear=True)
