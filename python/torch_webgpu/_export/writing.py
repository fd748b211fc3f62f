"""Writes entry points as one file, with the weights and states that they share."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from .._torch.symbolic import tracing_lock
from . import container, shards, state
from .compiling import documents_of, encoded
from .sources import trace_of
from .stored import Stored


class EntryPoint(NamedTuple):
    #: A module, a method of one, or an exported program.
    source: Any
    args: Any
    dynamic_shapes: Any = None


def write(
    entry_points: Mapping[str, EntryPoint],
    path: Path,
    shard_bytes: int | None = None,
    report: Callable[[str], None] = lambda _: None,
) -> None:
    """`report` is told of each step as it begins."""
    _check_names(entry_points)
    if shard_bytes is not None:
        shards.check_size(shard_bytes)
    traces = {}
    for name, each in entry_points.items():
        report(f"Tracing {name}")
        with tracing_lock:
            traces[name] = traced = trace_of(*each)
        if traced.changes and len(entry_points) > 1:
            changed = ", ".join(traced.changes[:3])
            raise state.lost_state(
                f"changes {changed} in {name}, which another entry point may read"
            )

    is_listed = list(traces) != ["forward"]
    stored = Stored([each.program for each in traces.values()], names_states=is_listed)
    documents = {container.ENTRY_POINTS: encoded(list(traces))} if is_listed else {}
    for name, traced in traces.items():
        report(f"Compiling {name}")
        with tracing_lock:
            compiled = documents_of(traced, stored)
        for kind, text in compiled.items():
            documents[f"{kind}.{name}" if is_listed else kind] = text
    report("Writing the weights")
    container.write(path, documents, stored.tensors, shard_bytes)


def _check_names(names: Mapping[str, Any]) -> None:
    if not names:
        raise ValueError("The dict of entry points is empty. Fix: give it at least one.")
    for name in names:
        if not (isinstance(name, str) and re.fullmatch(r"\w+", name, re.ASCII)):
            raise ValueError(
                f"An entry point is named {name!r}. Fix: use ASCII letters, digits and underscores."
            )
