"""What a graph's numbers are worked out from in each call."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(slots=True)
class CallValues:
    arguments: Sequence[Any]
    symbols: Mapping[str, int]
