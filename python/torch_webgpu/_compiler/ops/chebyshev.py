"""Turns a smooth function on an interval into a polynomial of the length that a dtype needs.

The coefficients are fitted to a float64 reference at first use, so no table of digits is kept.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch

from ..._torch import private
from ..ir.scalar import Scalar, as_scalar

_NODES = 128


@dataclass(frozen=True)
class Chebyshev:
    #: It should keep to one order of magnitude, since the error is relative to its mean.
    reference: Callable[[torch.Tensor], torch.Tensor]
    low: float
    high: float

    @functools.cached_property
    def _coefficients(self) -> list[float]:
        def cosines(degree: int) -> list[float]:
            turns = (degree * (2 * node + 1) % (4 * _NODES) for node in range(_NODES))
            return [math.cos(math.pi * turn / (2 * _NODES)) for turn in turns]

        nodes = [self.low + (1 + t) * (self.high - self.low) / 2 for t in cosines(1)]
        with private.unset_fake_temporarily():
            values = self.reference(torch.tensor(nodes, dtype=torch.float64, device="cpu")).tolist()
        return [
            math.fsum(v * c for v, c in zip(values, cosines(degree), strict=True)) * 2 / _NODES
            for degree in range(_NODES)
        ]

    def __call__(self, x: Scalar) -> Scalar:
        """By Clenshaw's recurrence, up to the first two terms in a row that are negligible."""
        series = self._coefficients
        negligible = torch.finfo(x.dtype).eps * abs(series[0]) / 4
        length = next(n for n in range(2, _NODES) if max(map(abs, series[n : n + 2])) < negligible)
        doubled = (x - (self.low + self.high) / 2) * (4 / (self.high - self.low))
        current, previous = as_scalar(series[length - 1], x.dtype), as_scalar(0, x.dtype)
        for coefficient in series[length - 2 : 0 : -1]:
            current, previous = doubled * current + (coefficient - previous), current
        return 0.5 * doubled * current + (series[0] / 2 - previous)
