"""Lowers an ATen graph for this process's GPU, and reports on it."""

from collections.abc import Collection

from .. import _native
from .._artifact import Artifact, Boxed
from .._compiler import api
from .._runtime.device import DiskCache, open_device
from .._runtime.loading import load
from .._torch import settings
from .log import last_log

#: Prints each op with its shapes as it is lowered, and then the Low IR.
DEBUG_LOWERING = False


def is_debugging() -> bool:
    return DEBUG_LOWERING or settings.is_on("TORCH_WEBGPU_DEBUG")


def compile_for_gpu(
    graph: api.AtenGraph, *, cpu_fallback: bool = False, mode: settings.Mode = settings.DEFAULT_MODE
) -> tuple[Boxed, Collection[str]]:
    """What runs the graph, and the names of the results that it leaves on the GPU."""
    artifact = lower_for_gpu(graph, cpu_fallback)
    return load(artifact, mode), artifact.saved_on_gpu


def lower_for_gpu(graph: api.AtenGraph, cpu_fallback: bool = False) -> Artifact:
    open_device()
    limits, verbose = api.Limits(*_native.limits()), is_debugging()
    artifact = api.compile(graph, limits, api.Options(cpu_fallback, verbose, DiskCache()))
    programs = artifact.programs
    last_log.update({name: sum(each.counts[name] for each in programs) for name in last_log})
    if verbose:
        for program in programs:
            print(_native.Program(program.low_ir).text(), end="")
    return artifact
