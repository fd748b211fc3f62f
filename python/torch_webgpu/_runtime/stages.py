"""A graph that needs the host on the way: GPU programs, with steps on the host between them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from .._torch.private import takes_boxed_arguments


@dataclass(frozen=True)
class Frame:
    """What one call knows so far."""

    values: dict[Hashable, Any]
    symbols: dict[str, int]


Step = Callable[[Frame], None]


class StagedGraph:
    def __init__(
        self,
        bind_symbols: Callable[[Sequence[Any]], dict[str, int]],
        steps: Sequence[tuple[Step, Collection[Hashable]]],
        results: Sequence[Callable[[Frame], Any]],
    ) -> None:
        """The arguments start out in the frame, each under its position.

        A step comes with the keys that it is the last to read.
        """
        self._bind_symbols, self._steps, self._results = bind_symbols, steps, results
        takes_boxed_arguments(self)

    def __call__(self, arguments: list[Any]) -> list[Any]:
        frame = Frame(dict(enumerate(arguments)), self._bind_symbols(arguments))
        for step, spent in self._steps:
            step(frame)
            for key in spent:
                frame.values.pop(key, None)
        return [result(frame) for result in self._results]
