"""Telling the user which ops cannot run, and where they are."""

import math
import operator
import re
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
from torch.fx import Node

from ..ops.unsupported import Unsupported

_WAY_OUT = (
    'To run only these ops on the CPU, pass options={"cpu_fallback": True} to torch.compile, '
    "or set TORCH_WEBGPU_CPU_FALLBACK=1."
)

#: Kernels count elements in 32 bits.
MOST_ELEMENTS = 2**31 - 1


def listed(problems: Iterable[tuple[Node, Unsupported]]) -> list[str]:
    entries = (
        f"Unsupported FX op: {node.target}"
        + (f" ({problem.reason})" if problem.reason else "")
        + source_line(node)
        for node, problem in problems
    )
    return list(dict.fromkeys(entries))


def unsupported_ops(problems: Sequence[tuple[Node, Unsupported]]) -> NotImplementedError:
    """One error for all of a graph's problems."""
    fixes = dict.fromkeys(f"Fix: {problem.fix}." for _, problem in problems)
    return NotImplementedError("\n".join([*listed(problems), *fixes]) + " " + _WAY_OUT)


def warn_of_fallbacks(ops: Iterable[object]) -> None:
    names = dict.fromkeys(str(op) for op in ops if op is not operator.getitem)
    warnings.warn(
        f"torch-webgpu runs these ops on the CPU, as cpu_fallback allows: {', '.join(names)}. "
        "Each waits for the GPU, and moves its tensors to the host and back.",
        stacklevel=2,
    )


def check_size(shape: Sequence[int], span: int = 0) -> None:
    """`span` counts the elements of a storage from a tensor's first to its last."""
    if max(math.prod(shape), span) > MOST_ELEMENTS:
        raise ValueError(
            f"A tensor of shape {tuple(shape)} spans {max(math.prod(shape), span):,} elements, and "
            f"the most is {MOST_ELEMENTS:,}. Fix: split the tensor, or use a smaller batch."
        )


def source_line(node: Node) -> str:
    """The innermost frame that is not PyTorch's."""
    frames = re.findall(r'(File "(.+)", line \d+.*)\n(.*)', node.meta.get("stack_trace") or "")
    library = Path(torch.__file__).parent
    own = [frame for frame in frames if library not in Path(frame[1]).parents] or frames
    return f"\n  {own[-1][0]}\n    {own[-1][2].strip()}" if own else ""
