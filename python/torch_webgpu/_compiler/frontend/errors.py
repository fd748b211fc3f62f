"""Telling the user which ops cannot run, and where they are."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
from torch.fx import Node

from ..ops.unsupported import Unsupported

_WAY_OUT = (
    'To run only these ops on the CPU, pass options={"cpu_fallback": True} to torch.compile, '
    "or set TORCH_WEBGPU_CPU_FALLBACK=1."
)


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


def source_line(node: Node) -> str:
    """The innermost frame that is not PyTorch's."""
    frames = re.findall(r'(File "(.+)", line \d+.*)\n(.*)', node.meta.get("stack_trace") or "")
    library = Path(torch.__file__).parent
    own = [frame for frame in frames if library not in Path(frame[1]).parents] or frames
    return f"\n  {own[-1][0]}\n    {own[-1][2].strip()}" if own else ""
