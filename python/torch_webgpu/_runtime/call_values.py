"""What a graph's numbers and results are worked out from in each call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(slots=True)
class CallValues:
    arguments: Sequence[Any]
    symbols: Mapping[str, int]
    #: Those drawn so far, for a graph whose arguments hold none.
    keys: tuple[Any, ...] = ()
    #: The arithmetic on Python numbers that is done so far.
    numbers: dict[Any, Any] | None = None


@dataclass(frozen=True, slots=True)
class Passed:
    """A result that is one of the arguments."""

    position: int

    def __call__(self, call: CallValues, outputs: Sequence[Any]) -> Any:
        return call.arguments[self.position]


@dataclass(frozen=True, slots=True)
class Stored:
    """A result that is one of the program's outputs, as it is."""

    number: int

    def __call__(self, call: CallValues, outputs: Sequence[Any]) -> Any:
        return outputs[self.number]
