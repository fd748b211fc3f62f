"""Sums over keys whose weights come from dot products: the shape of all attention kernels."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from ..ir import high_ir, index, scalar, sizes
from ..ir.enums import Over, Precision
from ..ir.high_ir import Attention, LogSumExp, Tensor
from ..ir.index import Indices
from ..ir.scalar import Contract, Scalar
from ..ir.sizes import Shape
from .common import Rows, chosen
from .matmul import Contraction, GemmOperand
from .norms import Softmax


class Mask(NamedTuple):
    """A key counts for a row if its number lies in `first..=last`, and `keep` holds."""

    first: Scalar | None = None
    last: Scalar | None = None
    keep: Scalar = scalar.TRUE
    #: Whether blocks in which `keep` never holds are skipped, with any NaN among their values.
    skips: bool = False

    def counts(self, key: Scalar) -> Scalar:
        after = scalar.TRUE if self.first is None else self.first <= key
        before = scalar.TRUE if self.last is None else key <= self.last
        return after & before & self.keep


@dataclass(frozen=True)
class Flash:
    """For each row, a weighted sum of the keys' vectors. Only float64 stores the weights."""

    #: The dimensions of batch, rows, columns, depth and keys.
    shapes: Sequence[Shape]
    #: The operands of each dot product over the depth: a row's, and a key's.
    scores: Sequence[tuple[GemmOperand, GemmOperand]]
    #: From the coordinates of batch, row and key, and then from each score there.
    weight: Callable[..., Scalar]
    mask: Callable[[Indices, Indices, Indices], Mask]
    #: From the coordinates of batch, column and key.
    value: GemmOperand
    #: That of the operands. The weights may be rounded to it, as they are on CUDA.
    dtype: torch.dtype
    #: From the coordinates of batch, row and key: what a softmax's weights are multiplied by.
    factor: Callable[[Indices, Indices, Indices], Scalar] | None = None

    def summed(self) -> GemmOperand:
        if self._fits_one_kernel():
            return self._elements(self._kernel(functools.partial(self._contract, Over.KEY), 0))
        return self._stored_gemm(self._stored_weights(0))

    def under_softmax(
        self, row_shape: Shape, masked: float, empty: float = 0, in_parts: bool = False
    ) -> tuple[GemmOperand, Tensor]:
        """The sums if the weights are logits, and each row's logsumexp in a shape of that size.

        A row that is masked throughout has the logsumexp `empty`, and in one kernel gives `masked`.
        `in_parts` is as for `LogSumExp`.
        """
        shape = (*row_shape, 2) if in_parts else row_shape
        if self._fits_one_kernel():
            batch, row, _, _, key = self._coordinates
            factor = self.factor(batch, row, key) if self.factor else None
            result = self._kernel(
                lambda w, v: high_ir.softmax_mean(w, v, self._precision, masked, factor), -math.inf
            )
            anchor = result[(index.ZERO,) * result.rank]
            return self._elements(result), LogSumExp(shape, result.dtype, anchor, empty, in_parts)
        logits = self._stored_weights(-math.inf)
        softmax = Softmax(Rows(logits.shape, -1), logits.__getitem__)

        def logsumexp(at: Indices) -> Scalar:
            row = index.flatten(at[: len(row_shape)], row_shape)
            parts = softmax.logsumexp(index.unflatten(row, logits.shape[:2]), empty)
            return chosen(at[-1], parts) if in_parts else parts[0]

        def weight(flat: Indices) -> Scalar:
            found = softmax.weight(flat)
            return found * self.factor(*self._of_weight(flat)) if self.factor else found

        weights = high_ir.compute(logits.shape, self._wide, weight)
        return self._stored_gemm(weights), high_ir.compute(shape, self._wide, logsumexp)

    @property
    def _coordinates(self) -> list[Indices]:
        return list(map(index.unflatten, index.axes(self._sizes), self.shapes))

    def _of_weight(self, flat: Indices) -> list[Indices]:
        """The coordinates of batch, row and key, from those among the stored weights."""
        batch, rows, _, _, keys = self.shapes
        return list(map(index.unflatten, flat, (batch, rows, keys)))

    @property
    def _sizes(self) -> Shape:
        return tuple(map(sizes.product, self.shapes))

    @property
    def _wide(self) -> torch.dtype:
        return scalar.widened(self.dtype)

    @property
    def _precision(self) -> Precision:
        return scalar.PRECISIONS.get(self.dtype, "exact")

    def _fits_one_kernel(self) -> bool:
        return self._wide == torch.float32 and 0 not in self._sizes

    def _contract(self, axis: Over, a: Scalar, b: Scalar) -> Scalar:
        return Contract(self._wide, axis, a, b, self._precision)

    def _kernel(self, total: Callable[[Scalar, Scalar], Scalar], hidden: float) -> Tensor:
        batch, row, column, depth, key = self._coordinates
        scores = (
            self._contract(Over.DEPTH, left(batch, row, depth), right(batch, key, depth))
            for left, right in self.scores
        )
        weight = self.weight(batch, row, key, *scores)
        first, last, keep, skips = self.mask(batch, row, key)
        if not skips:
            weight, keep = scalar.where(keep, weight, hidden), scalar.TRUE
        masked = scalar.Masked(
            self._wide, weight, first, last, None if keep is scalar.TRUE else keep
        )
        body = total(masked, self.value(batch, column, key))
        return Attention(self._sizes[:3], self._wide, body, self._sizes[3:], "add")

    def _elements(self, result: Tensor) -> GemmOperand:
        return lambda *at: result[list(map(index.flatten, at, self.shapes))]

    def _stored_weights(self, hidden: float) -> Tensor:
        batch, rows, _, depth, keys = self.shapes
        scores = [Contraction([batch, rows, keys, depth], *operands) for operands in self.scores]

        def element(flat: Indices) -> Scalar:
            at = self._of_weight(flat)
            weight = self.weight(*at, *(score(*at) for score in scores))
            return scalar.where(self.mask(*at).counts(scalar.position(flat[2])), weight, hidden)

        return high_ir.compute(list(map(sizes.product, (batch, rows, keys))), self._wide, element)

    def _stored_gemm(self, weights: Tensor) -> GemmOperand:
        batch, rows, columns, _, keys = self.shapes

        def weight(*at: Indices) -> Scalar:
            return weights[list(map(index.flatten, at, (batch, rows, keys)))]

        return Contraction([batch, rows, columns, keys], weight, self.value)
