"""Softmax and layer norm: several passes over a row, which fuse into one kernel."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ..ir import high_ir
from ..ir.high_ir import Tensor, logsumexp_parts
from ..ir.index import Indices
from ..ir.scalar import Scalar, apply, where
from .common import Rows, reshaped
from .reductions import moments
from .registry import Meta, aten, lowers


class Softmax:
    """The parts of a softmax over rows of `logit`."""

    def __init__(self, rows: Rows, logit: Callable[[Indices], Scalar]) -> None:
        self._rows, self._logit = rows, logit
        self._row_max = rows.reduce("max", logit)
        self._row_sum = rows.reduce("add", lambda at: apply("exp", self._shifted(at)))

    def _shifted(self, at: Indices) -> Scalar:
        return self._logit(at) - self._row_max[self._rows.row(at)]

    def _is_masked(self, row: Indices) -> Scalar:
        return self._row_max[row].eq(-math.inf)

    def probability(self, at: Indices) -> Scalar:
        return apply("exp", self._shifted(at)) * (1 / self._row_sum[self._rows.row(at)])

    def log_probability(self, at: Indices) -> Scalar:
        return self._shifted(at) - apply("log", self._row_sum[self._rows.row(at)])

    def weight(self, at: Indices) -> Scalar:
        """The probability, but zero in a row that is masked throughout."""
        return where(self._is_masked(self._rows.row(at)), 0, self.probability(at))

    def logsumexp(self, row: Indices, empty: float) -> list[Scalar]:
        """In two parts, of which the first is `empty` for a row that is masked throughout."""
        return logsumexp_parts(self._row_max[row], self._row_sum[row], self._is_masked(row), empty)


def _softmax(part: Callable[[Softmax, Indices], Scalar]) -> Callable[..., Tensor]:
    def lower(out: Meta, x: Tensor, dim: int, *args: Any, **options: Any) -> Tensor:
        parts = Softmax(Rows(x.shape, dim), lambda at: x[at].to(out.dtype))
        return out.of(lambda at: part(parts, at))

    return lower


lowers(aten._softmax)(_softmax(Softmax.probability))
lowers(aten._log_softmax)(_softmax(Softmax.log_probability))
lowers(aten._safe_softmax)(_softmax(Softmax.weight))


@lowers(aten.native_layer_norm)
def layer_norm(
    outs: Sequence[Meta],
    x: Tensor,
    shape: Sequence[Any],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: Any,
) -> list[Tensor]:
    rows = Rows(x.shape, range(-len(shape), 0))
    centre, variance = moments(x, rows)

    def scale(row: Indices) -> Scalar:
        return apply("rsqrt", variance(row) + eps)

    def element(at: Indices) -> Scalar:
        value = (x[at] - centre(rows.row(at))) * scale(rows.row(at))
        value = value if weight is None else value * weight[rows.along(at)].to(value.dtype)
        return value if bias is None else value + bias[rows.along(at)].to(value.dtype)

    statistics = [
        reshaped(high_ir.compute(rows.shape, out.dtype, each), out.shape)
        for out, each in zip(outs[1:], (centre, scale), strict=True)
    ]
    return [outs[0].of(element), *statistics]
