"""Finds where a mask that all heads share leaves nothing, so that attention skips those steps, and
where it adds nothing, so that attention need not read it.

In eager a hidden key still shows a NaN or an overflow, since it is multiplied by zero. So the
bounds hold only while no operand is large enough for that.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from ..ir import high_ir, index, scalar, sizes
from ..ir.high_ir import Tensor
from ..ir.index import Indices
from ..ir.scalar import Scalar, apply, position, where
from ..ir.sizes import Shape
from . import affine
from .common import Rows, side_by_side

#: With less, the kernels that find the bounds cost more than a causal mask saves.
FEWEST_QUERIES, FEWEST_KEYS, FEWEST_PRODUCTS = 128, 256, 1 << 29
#: How many times faster the products of 16-bit floats are.
_HALF_SPEED = 8
#: Products of smaller numbers sum to far less than the largest float32.
_TAME = 2.0**50
QUERY, KEY = 2, 3


class Ends(NamedTuple):
    """The first and the last place of a row that the mask keeps."""

    first: Scalar | None = None
    last: Scalar | None = None
    #: Whether the mask is zero from the one to the other.
    is_plain: Scalar = scalar.FALSE


class Bounds:
    """`bias` takes the coordinates of batch, head, query and key in `shape`."""

    def __init__(
        self, shape: Shape, bias: Callable[[Indices], Scalar], operands: Sequence[Tensor]
    ) -> None:
        self._shape, self._bias, self._operands = shape, bias, operands
        at = index.axes(shape)
        self._varies = [affine.varies(bias(at), each) for each in at]
        products = math.prod(map(sizes.example, (*shape, operands[0].shape[-1])))
        self.pay = (
            sizes.example(shape[QUERY]) >= FEWEST_QUERIES
            and sizes.example(shape[KEY]) >= FEWEST_KEYS
            and products >= FEWEST_PRODUCTS * (_HALF_SPEED if operands[0].dtype.itemsize < 4 else 1)
            and self._varies[QUERY]
            and not self._varies[1]
        )

    @functools.cached_property
    def _is_tame(self) -> Scalar:
        def largest(x: Tensor) -> Scalar:
            return Rows(x.shape, None).reduce("max", lambda at: abs(x[at]))[()]

        are_tame = functools.reduce(operator.and_, (largest(x) < _TAME for x in self._operands))
        # As a tensor it can get a kernel of its own, where bindings are few.
        return high_ir.compute((), torch.bool, lambda _: are_tame)[()]

    def along(self, dim: int, group: sizes.Size = 1) -> Callable[[Indices], Ends]:
        """Each row's ends along the queries or the keys, in `group`s of points."""
        batch = self._shape[0] if self._varies[0] else 1
        rows, length = Rows((batch, 1, *self._shape[2:]), dim), position(self._shape[dim])

        def kept(at: Indices, otherwise: Scalar | int) -> Scalar:
            return where(self._bias(at).eq(-math.inf), otherwise, position(at[dim]))

        first = rows.reduce("min", lambda at: kept(at, length))
        last = rows.reduce("max", lambda at: kept(at, -1))
        zeros = rows.reduce("add", lambda at: self._bias(at).eq(0).to(torch.int32))
        is_tame, points = self._is_tame, position(group)
        columns: list[high_ir.Element] = [
            lambda row: where(is_tame, first[row], 0) * points,
            lambda row: where(is_tame, last[row] + 1, length) * points - 1,
            lambda row: is_tame & zeros[row].eq(apply("max", last[row] + 1 - first[row], 0)),
        ]
        begin, end, is_plain = side_by_side(
            *(high_ir.compute(rows.shape, torch.int32, each) for each in columns)
        )

        def ends(at: Indices) -> Ends:
            row = rows.row((at[0] if self._varies[0] else index.ZERO, index.ZERO, *at[2:]))
            return Ends(begin[row], end[row], ~is_plain[row].eq(0))

        return ends
