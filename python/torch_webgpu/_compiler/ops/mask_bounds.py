"""Finds where a mask that all heads share leaves nothing, so that attention skips those steps.

In eager a hidden key still shows a NaN or an overflow, since it is multiplied by zero. So the
bounds hold only while no operand is large enough for that.
"""

import functools
import operator
from collections.abc import Callable, Sequence

import torch

from ..ir import high_ir, index, sizes
from ..ir.high_ir import Tensor
from ..ir.index import Indices
from ..ir.scalar import Scalar, position, where
from ..ir.sizes import Shape
from . import affine
from .common import Rows, side_by_side
from .flash import Mask

#: With fewer, the kernels that find the bounds cost more than a causal mask saves.
FEWEST_QUERIES, FEWEST_KEYS = 256, 1024
#: Products of smaller numbers sum to far less than the largest float32.
_TAME = 2.0**50
QUERY, KEY = 2, 3


class Bounds:
    """`is_kept` takes the coordinates of batch, head, query and key in `shape`."""

    def __init__(
        self, shape: Shape, is_kept: Callable[[Indices], Scalar], operands: Sequence[Tensor]
    ) -> None:
        self._shape, self._is_kept = shape, is_kept
        at = index.axes(shape)
        kept = is_kept(at)
        self._varies = [affine.varies(kept, each) for each in at]
        self.pay = (
            sizes.example(shape[QUERY]) >= FEWEST_QUERIES
            and sizes.example(shape[KEY]) >= FEWEST_KEYS
            and self._varies[QUERY]
            and not self._varies[1]
        )
        self._operands = operands

    @functools.cached_property
    def _is_tame(self) -> Scalar:
        def largest(x: Tensor) -> Scalar:
            return Rows(x.shape, None).reduce("max", lambda at: abs(x[at]))[()]

        return functools.reduce(operator.and_, (largest(x) < _TAME for x in self._operands))

    def along(self, dim: int, group: sizes.Size = 1) -> Callable[[Indices], Mask]:
        """Each row's first and last place along the queries or the keys, in `group`s of points."""
        distinct = [
            size if each else 1 for size, each in zip(self._shape, self._varies, strict=True)
        ]
        rows, length = Rows((*distinct[:2], *self._shape[2:]), dim), position(self._shape[dim])
        first = rows.reduce("min", lambda at: where(self._is_kept(at), position(at[dim]), length))
        last = rows.reduce("max", lambda at: where(self._is_kept(at), position(at[dim]), -1))

        def holds(row: Indices) -> Scalar:
            """A row with nothing kept takes every step, as it would without bounds."""
            return self._is_tame & (last[row] >= 0)

        points = position(group)
        ends: list[high_ir.Element] = [
            lambda row: where(holds(row), first[row], 0) * points,
            lambda row: where(holds(row), last[row] + 1, length) * points - 1,
        ]
        begin, end = side_by_side(
            *(high_ir.compute(rows.shape, torch.int32, each) for each in ends)
        )

        def mask(at: Indices) -> Mask:
            batch = at[0] if self._varies[0] else index.ZERO
            row = rows.row((batch, index.ZERO, *at[2:]))
            return Mask(begin[row], end[row])

        return mask
