"""An eager op that the GPU cannot run: the error, or the trip to the CPU that the user allowed."""

import re
import traceback
from pathlib import Path
from typing import Any

import torch

from .._runtime.device import counters
from .._torch.arguments import map_leaves
from .._torch.dispatch import names_of
from .._torch.fallbacks import fetched, warn_of_fallbacks
from .._torch.layout import DEVICE_TYPE
from .._torch.private import OpOverload
from .._torch.seeds import chosen_generator
from .._torch.settings import allows_fallback
from .calls import Call, with_generator

_LIBRARIES = (Path(torch.__file__).parent, Path(__file__).parents[1])

#: The device has no place for what these give, so the CPU cannot stand in.
_OTHER_LAYOUTS = re.compile("_to_sparse_[bc]s[cr]|to_mkldnn|^quantize_per|^_nested_")

_announced: set[OpOverload] = set()


def unsupported(op: OpOverload, reason: str = "", has_fallback: bool = True) -> NotImplementedError:
    namespace, name = names_of(op)
    has_fallback &= not _OTHER_LAYOUTS.search(name)
    way_out = ", or set TORCH_WEBGPU_CPU_FALLBACK=1 to have that done for every such op"
    return NotImplementedError(
        f"The {DEVICE_TYPE} device cannot run {namespace}.{name}{f' ({reason})' * bool(reason)}."
        f"{_calling_line()}\nFix: move the tensors to the CPU for it{way_out * has_fallback}."
    )


def _calling_line() -> str:
    """The innermost frame that is neither PyTorch's nor ours."""
    for frame in reversed(traceback.extract_stack()):
        if not any(each in Path(frame.filename).parents for each in _LIBRARIES):
            place = f'\n  File "{frame.filename}", line {frame.lineno}, in {frame.name}'
            return place + f"\n    {frame.line}" * bool(frame.line)
    return ""


def refuse(call: Call) -> Any:
    """Raises, unless the user allowed the CPU."""
    if not allows_fallback({}) or _OTHER_LAYOUTS.search(names_of(call.op)[1]):
        raise unsupported(call.op)
    if call.op not in _announced:
        _announced.add(call.op)
        warn_of_fallbacks([call.op])
    return run_on_cpu(call)


def run_on_cpu(call: Call) -> Any:
    leaves = list(call.leaves())
    copies = [fetched(leaf) for _, leaf in leaves]
    result = with_generator(call.with_leaves(copies), chosen_generator.get()).run()
    counters["cpu_fallbacks"] += 1
    originals = {}
    for (argument, target), copy in zip(leaves, copies, strict=True):
        if argument.is_written and isinstance(target, torch.Tensor):
            if target.is_sparse:
                target.copy_(copy.to(target.device))
            else:
                target.resize_(copy.shape).copy_(copy)
            originals[id(copy)] = target

    def sent(leaf: Any) -> Any:
        if id(leaf) in originals:
            return originals[id(leaf)]
        return leaf.to(DEVICE_TYPE) if isinstance(leaf, torch.Tensor) else leaf

    return map_leaves(result, sent)
