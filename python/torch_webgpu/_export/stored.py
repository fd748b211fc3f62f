"""The weights and states of a file, each of which is stored once for all its entry points."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind

from .._compiler.api import StoredTensor
from .._compiler.ir.low_ir import Json
from .._torch.private import storage_identity
from . import container


class Stored:
    def __init__(self, programs: Iterable[ExportedProgram], names_states: bool) -> None:
        """Version 2 of the format has no names for states."""
        #: The identities of the storages that any program updates.
        self.states = {storage_identity(t) for each in programs for t in _updated(each)}
        #: What the file must hold, by name.
        self.tensors: dict[str, torch.Tensor] = {}
        self._names_states = names_states
        self._items: dict[Hashable, dict[str, Any]] = {}
        self._state_names: dict[Hashable, str] = {}

    def item(self, stored: StoredTensor, prefix: str) -> Json:
        """For a manifest's list `stored`. The name in the file lacks `prefix`."""
        if stored.place not in self._items:
            self._items[stored.place] = self._added(stored, stored.name.removeprefix(prefix))
        return {"buffer": stored.buffer, **self._items[stored.place]}

    def _added(self, stored: StoredTensor, name: str) -> dict[str, Any]:
        item: dict[str, Any] = {"tensor": None}
        # An empty cache takes no room in the file.
        if not (stored.is_state and _is_zeros(stored.contents)):
            item["tensor"] = container.free_name(name, self.tensors)
            self.tensors[item["tensor"]] = stored.contents
        if stored.is_state and self._names_states:
            if other := self._state_names.get(stored.place[0]):
                raise overlapping_states(name, other)
            item["state"] = container.free_name(name, self._state_names.values())
            self._state_names[stored.place[0]] = item["state"]
        return item


def overlapping_states(one: str, other: str) -> NotImplementedError:
    return NotImplementedError(
        f"The model updates {one} or {other}, which shares its memory with the other. "
        "Fix: register a clone of each."
    )


def _updated(program: ExportedProgram) -> list[torch.Tensor]:
    held = {**program.state_dict, **program.constants}
    specs = program.graph_signature.output_specs
    found = (
        held.get(s.target or "") for s in specs if s.kind is not OutputKind.USER_INPUT_MUTATION
    )
    return [tensor for tensor in found if isinstance(tensor, torch.Tensor) and tensor.numel()]


def _is_zeros(tensor: torch.Tensor) -> bool:
    return not (tensor.any() or tensor.signbit().any())
