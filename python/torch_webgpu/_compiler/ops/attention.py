"""Scaled dot-product attention and its gradients, none of which stores the scores."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import torch

from ..ir import high_ir, index, scalar, sizes
from ..ir.high_ir import Attention, LogTotal, Map, Tensor
from ..ir.index import Indices
from ..ir.scalar import Attend, Read, Scalar, apply, where
from ..ir.sizes import Shape
from .common import Rows, broadcast, count
from .matmul import Factor, Product
from .norms import Softmax
from .registry import Meta, aten, lowers

#: From the coordinates of batch, row and key, and then from each dot there.
Weight = Callable[..., Scalar]


class Spelling(IntEnum):
    """How a mask meets the scores. The op has no dropout here, so this travels as `dropout_p`.

    Under all but the first, a row whose logits are all -inf gives NaN, as a softmax does.
    """

    BUILT_IN = 0
    ADDED = -1
    #: Any number but zero takes the place of the score, even of a NaN.
    FILLED = -2
    #: The mask is added, but a NaN in it stands for a fill with -inf.
    MIXED = -3


@dataclass(frozen=True)
class _Mixture:
    """For each row, a weighted sum of the keys' vectors. The weights come from dot products."""

    #: The dimensions of batch, rows, columns, depth and keys.
    shapes: Sequence[Shape]
    dots: Sequence[tuple[Factor, Factor]]
    weight: Weight
    #: From the coordinates of batch, column and key.
    value: Factor
    dtype: torch.dtype

    def summed(self) -> Factor:
        if self._fits_one_kernel():
            return self._elements(self._kernel(lambda w, v: Attend(w.dtype, "weighted", (w, v))))
        return self._stored_product(self._stored_weights())

    def softened(self, row_shape: Shape, masked: float) -> tuple[Factor, Tensor]:
        """The sums under a softmax, and the log of each row's total, in a shape of that size.

        In one kernel, a row that is masked throughout gives `masked`.
        """
        if self._fits_one_kernel():
            result = self._kernel(functools.partial(high_ir.softmax_mean, masked=masked))
            anchor = result[(index.ZERO,) * result.rank]
            return self._elements(result), LogTotal(row_shape, result.dtype, anchor)
        logits = self._stored_weights()
        softmax = Softmax(Rows(logits.shape, -1), logits.__getitem__)

        def log_total(at: Indices) -> Scalar:
            return softmax.log_total(
                index.unflatten(index.flatten(at, row_shape), logits.shape[:2])
            )

        weights = high_ir.compute(logits.shape, self.dtype, softmax.weight)
        return self._stored_product(weights), high_ir.compute(row_shape, self.dtype, log_total)

    @property
    def _sizes(self) -> Shape:
        return tuple(map(sizes.product, self.shapes))

    def _fits_one_kernel(self) -> bool:
        return self.dtype == torch.float32 and 0 not in self._sizes

    def _kernel(self, total: Callable[[Scalar, Scalar], Scalar]) -> Tensor:
        batch, row, column, depth, key = map(index.unflatten, index.axes(self._sizes), self.shapes)
        dots = (
            Attend(self.dtype, "dot", (left(batch, row, depth), right(batch, key, depth)))
            for left, right in self.dots
        )
        body = total(self.weight(batch, row, key, *dots), self.value(batch, column, key))
        return Attention(self._sizes[:3], self.dtype, body, self._sizes[3:], "add")

    def _elements(self, result: Tensor) -> Factor:
        return lambda *at: result[list(map(index.flatten, at, self.shapes))]

    def _stored_weights(self) -> Tensor:
        batch, rows, _, depth, keys = self.shapes
        products = [Product([batch, rows, keys, depth], *factors) for factors in self.dots]

        def element(flat: Indices) -> Scalar:
            at = list(map(index.unflatten, flat, (batch, rows, keys)))
            return self.weight(*at, *(product(*at) for product in products))

        return high_ir.compute(list(map(sizes.product, (batch, rows, keys))), self.dtype, element)

    def _stored_product(self, weights: Tensor) -> Factor:
        batch, rows, columns, _, keys = self.shapes

        def weight(*at: Indices) -> Scalar:
            return weights[list(map(index.flatten, at, (batch, rows, keys)))]

        return Product([batch, rows, columns, keys], weight, self.value)


class _Heads:
    """Coordinates in which the query heads that share keys and values lie in one batch."""

    def __init__(self, query: Tensor, key: Tensor) -> None:
        self.sharers = query.shape[1] // key.shape[1] if key.shape[1] != 0 else 1
        self.batch, self.depth = key.shape[:2], query.shape[3:]
        self.queries, self.keys = (self.sharers, query.shape[2]), key.shape[2:3]

    def query(self, batch: Indices, query: Indices) -> Indices:
        return batch[0], batch[1] * self.sharers + query[0], query[1]

    def by_query(self, tensor: Tensor) -> Factor:
        return lambda batch, query, depth: tensor[(*self.query(batch, query), *depth)]

    def for_queries(self, out: Meta, sums: Factor) -> Tensor:
        sharers = self.sharers
        return out.of(lambda at: sums((at[0], at[1] // sharers), (at[1] % sharers, at[2]), at[3:]))


def _by_key(tensor: Tensor) -> Factor:
    return lambda batch, key, depth: tensor[(*batch, *key, *depth)]


def _transposed(factor: Factor) -> Factor:
    return lambda batch, column, key: factor(batch, key, column)


def _scale(query: Tensor, given: Any) -> Any:
    width = query.shape[-1]
    if given is not None:
        return given
    if isinstance(width, int):
        return 1 / math.sqrt(width or 1)
    return apply("rsqrt", count(width, scalar.widened(query.dtype)))


def _from_bools(read: Read, depth: int = 8) -> Scalar:
    """Each layer turns the same bools into a mask of floats, which is not worth a kernel."""
    source = read.tensor
    if not (depth and isinstance(source, Map)):
        return read
    values = list(scalar.walk([source.body]))
    if not all(isinstance(v, Read | scalar.Const | scalar.Select | scalar.Cast) for v in values):
        return read
    is_cheap = sum(isinstance(value, Read) for value in values) == 1
    further = functools.partial(_from_bools, depth=depth - 1)
    return scalar.rewrite([source.body], read.indices, further)[0] if is_cheap else read


def _logit(
    at: Indices, score: Scalar, mask: Tensor | None, spelling: float
) -> tuple[Scalar, Scalar]:
    """From the scaled score. Also whether the score has no part in it."""
    if mask is None:
        return score, scalar.FALSE
    bias = scalar.rewrite([broadcast(mask, at)], read=_from_bools)[0].to(score.dtype)
    if spelling == Spelling.FILLED:
        is_filled = ~bias.eq(0)
        return where(is_filled, bias, score), is_filled
    is_filled = bias.is_nan() if spelling == Spelling.MIXED else scalar.FALSE
    return where(is_filled, -math.inf, apply("add", score, bias)), is_filled


def _if_visible(is_causal: bool, at: Indices, value: Scalar, otherwise: float) -> Scalar:
    """As the outermost step of a weight, this lets the kernel skip hidden tiles."""
    is_visible = scalar.position(at[3]) <= scalar.position(at[2])
    return where(is_visible, value, otherwise) if is_causal else value


@lowers(aten._scaled_dot_product_flash_attention_for_cpu)
def attention(
    outs: Sequence[Meta],
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: Any = None,
) -> tuple[Tensor, Tensor]:
    """PyTorch sends attention with dropout down another path, so `dropout_p` is a `Spelling`."""
    heads = _Heads(query, key)

    def logit(batch: Indices, row: Indices, column: Indices, score: Scalar) -> Scalar:
        at = (*heads.query(batch, row), *column)
        found, _ = _logit(at, score * _scale(query, scale), attn_mask, dropout_p)
        return _if_visible(is_causal, at, found, -math.inf)

    means, log_totals = _Mixture(
        [heads.batch, heads.queries, value.shape[3:], heads.depth, heads.keys],
        [(heads.by_query(query), _by_key(key))],
        logit,
        _transposed(_by_key(value)),
        scalar.widened(query.dtype),
    ).softened(query.shape[:3], 0.0 if dropout_p == Spelling.BUILT_IN else math.nan)
    return heads.for_queries(outs[0], means), outs[1].of(log_totals.__getitem__)


@lowers(aten._scaled_dot_product_flash_attention_for_cpu_backward)
def attention_backward(
    outs: Sequence[Meta],
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    result: Tensor,
    log_total: Tensor,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: Any = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The weights are computed again from the logits and the saved log of each row's total."""
    heads, wide, scale = _Heads(query, key), scalar.widened(query.dtype), _scale(query, scale)
    mean = Rows(grad.shape, -1).reduce("add", lambda at: grad[at] * result[at])

    def weight(batch: Indices, row: Indices, column: Indices, *dots: Scalar) -> Scalar:
        """Given the gradient of the weight as a second dot, it is the gradient of the score."""
        at = (*heads.query(batch, row), *column)
        logit, is_filled = _logit(at, dots[0] * scale, attn_mask, dropout_p)
        found = apply("exp", logit - log_total[at[:3]])
        if dots[1:]:
            found = where(is_filled, 0, found * (dots[1] - mean[at[:3]]) * scale)
        return _if_visible(is_causal, at, found, 0)

    dots = [(heads.by_query(query), _by_key(key)), (heads.by_query(grad), _by_key(value))]

    def for_keys(out: Meta, count: int, vectors: Tensor) -> Tensor:
        sums = _Mixture(
            [heads.batch, heads.keys, heads.depth, heads.depth, heads.queries],
            [(by_key, by_query) for by_query, by_key in dots[:count]],
            lambda batch, column, row, *found: weight(batch, row, column, *found),
            _transposed(heads.by_query(vectors)),
            wide,
        ).summed()
        return out.of(lambda at: sums(at[:2], at[2:3], at[3:]))

    shapes = [heads.batch, heads.queries, heads.depth, heads.depth, heads.keys]
    by_query = _Mixture(shapes, dots, weight, _transposed(_by_key(key)), wide).summed()
    return (
        heads.for_queries(outs[0], by_query),
        for_keys(outs[1], 2, query),
        for_keys(outs[2], 1, grad),
    )
