"""Turns a variant of an op into the runner for one exact layout of its arguments."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from .. import _native
from .._artifact import CallValues, Home, Passed, Stored
from .._runtime.graph import CompiledGraph, launcher
from .._runtime.loading import Updating
from .._torch.dispatch import hide_from_dynamo
from .calls import Runner
from .subclasses import plain
from .tracing import Variant


def runner_for(variant: Variant, leaves: list[Any], check: Callable[[list[Any]], None]) -> Runner:
    """`check` sees every call in which a tensor that is written shares its storage."""
    taken, program, assemble = variant.taken, variant.program, variant.assemble

    @hide_from_dynamo
    def general(leaves: list[Any]) -> Any:
        check(leaves := plain(leaves))
        arguments = [leaves[number] for number in taken]
        return assemble(program(arguments), arguments)

    native = _native_runner(variant, leaves, general)
    places = [n for n in taken if isinstance(leaves[n], Tensor) and leaves[n].is_complex()]
    if not (native and places):
        return native or general
    # PyTorch hands some ops, such as `mm`, a lazy conjugate. Its layout does not show that.
    return hide_from_dynamo(
        lambda leaves: (general if any(leaves[n].is_conj() for n in places) else native)(leaves)
    )


def _native_runner(variant: Variant, leaves: list[Any], general: Runner) -> Runner | None:
    """There is one if the op is one program on device tensors, whose results need no more work."""
    graph, taken = variant.program, list(variant.taken)
    updated: list[Passed] = []
    if isinstance(graph, Updating):
        updated = list(map(Passed, graph.updated))
        graph = graph.compiled
    if not isinstance(graph, CompiledGraph) or graph.program is None:
        return None
    graph.program.set_single_op()
    signature = graph.signature
    symbols = signature.bind_symbols([leaves[number] for number in taken])
    sized = graph.sized(tuple(symbols.items()))
    inputs = [taken[at] for at in signature.inputs if isinstance(at, int)]
    if not (
        len(inputs) == len(sized.inputs)
        and all(each.home is Home.DEVICE and each.nbytes for each in sized.inputs + sized.outputs)
        and all(isinstance(result, Passed | Stored) for result in signature.results)
        and list(signature.results[: len(updated)]) == updated
    ):
        return None

    # Assembling the numbers of the tensors shows which of them the op returns.
    fresh: Any = range(len(leaves), len(leaves) + len(sized.outputs))
    results = [result(CallValues(taken, symbols), fresh) for result in signature.results]
    returned = variant.assemble(results[len(updated) :], taken)
    if not all(type(each) is int for each in (returned if type(returned) is tuple else [returned])):
        return None

    @hide_from_dynamo
    def scalars(leaves: list[Any]) -> list[int]:
        call = CallValues([leaves[number] for number in taken], symbols)
        return [bits(call) for bits in signature.scalars]

    return _native.Launch(
        graph.program,
        [symbols[name] for name in signature.symbols],
        scalars if signature.scalars else None,
        (inputs, graph.written),
        list(filter(None, sized.allocators)),
        returned,
        (general, launcher.get),
    )
