"""Compiles a function as `torch.compile` does, but stops at the Low IR, and so needs no GPU."""

from typing import NamedTuple

import torch
from torch.utils import _pytree as pytree

from torch_webgpu._compiler import api
from torch_webgpu._torch import private


class Compiled(NamedTuple):
    low_ir: bytes
    #: The value of each of the program's symbols in the call.
    symbols: list[int]
    #: As in `last_log`.
    counts: dict[str, int]


def compile_without_gpu(fn, *args, backward=False, dynamic=False, limits=api.BASELINE):
    """The one program that a call of `fn` becomes, or with `backward` that of its gradients."""
    found = []

    def compile_aten(graph):
        returned = graph.module.graph.output_node().args[0]
        examples = [node and node.meta["val"] for node in returned]
        artifact = api.compile(graph, limits)
        (program,) = artifact.programs

        def run(arguments):
            values = program.signature.bind_symbols(arguments)
            symbols = [values[name] for name in program.signature.symbols]
            found.append(Compiled(program.low_ir, symbols, dict(program.counts)))
            return list(map(_stand_in, examples))

        private.takes_boxed_arguments(run)
        return run, artifact.saved_on_gpu

    def backend(module, inputs):
        return api.trace_with_autograd(module, inputs, compile_aten)

    torch.compiler.reset()
    with torch.set_grad_enabled(backward):
        results = torch.compile(fn, backend=backend, fullgraph=True, dynamic=dynamic)(*args)
    if backward:
        results = pytree.tree_leaves(results)
        torch.autograd.backward(results, list(map(torch.ones_like, results)))
    assert len(found) == 1 + backward
    return found[-1]


def _stand_in(example):
    if not isinstance(example, torch.Tensor):
        return example if example is None else private.estimate(example)
    layout = (list(map(private.estimate, each)) for each in (example.shape, example.stride()))
    return torch.empty_strided(*layout, dtype=example.dtype)
