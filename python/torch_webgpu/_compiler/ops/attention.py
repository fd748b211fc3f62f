"""Scaled dot-product attention and its gradients, none of which stores the scores."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import torch

from ..ir import index, scalar
from ..ir.enums import Op
from ..ir.high_ir import Map, Tensor
from ..ir.index import Indices
from ..ir.scalar import Read, Scalar, apply, position, where
from ..ir.sizes import Shape, Size
from .common import Rows, broadcast, count, side_by_side
from .flash import Flash, Mask
from .mask_bounds import KEY, QUERY, Bounds
from .matmul import GemmOperand
from .registry import Meta, aten, lowers


class MaskMode(IntEnum):
    """How a mask meets the scores. The op has no dropout here, so this travels as `dropout_p`.

    Under all but the first, a row whose logits are all -inf gives NaN, as a softmax does.
    """

    BUILT_IN = 0
    ADDED = -1
    #: Any number but zero takes the place of the score, even of a NaN.
    FILLED = -2
    #: The mask is added, but a NaN in it stands for a fill with -inf.
    MIXED = -3
    #: Any number but zero stands for a fill with -inf.
    HIDDEN = -4


class Heads:
    """Coordinates in which the query heads that share keys and values lie in one batch."""

    def __init__(self, query: Tensor, key: Tensor) -> None:
        self.sharers = query.shape[1] // key.shape[1] if key.shape[1] != 0 else 1
        self.batch, self.depth = key.shape[:2], query.shape[3:]
        self.queries, self.keys = (self.sharers, query.shape[2]), key.shape[2:3]

    def query(self, batch: Indices, query: Indices) -> Indices:
        return batch[0], batch[1] * self.sharers + query[0], query[1]

    def by_query(self, tensor: Tensor) -> GemmOperand:
        return lambda batch, query, depth: tensor[(*self.query(batch, query), *depth)]

    def for_queries(self, out: Meta, sums: GemmOperand) -> Tensor:
        sharers = self.sharers
        return out.of(lambda at: sums((at[0], at[1] // sharers), (at[1] % sharers, at[2]), at[3:]))


def _by_key(tensor: Tensor) -> GemmOperand:
    return lambda batch, key, depth: tensor[(*batch, *key, *depth)]


def _transposed(operand: GemmOperand) -> GemmOperand:
    return lambda batch, column, key: operand(batch, key, column)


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


@dataclass(frozen=True)
class _Bias:
    """The op's `attn_mask`, by the coordinates of batch, head, query and key."""

    tensor: Tensor | None
    mask_mode: float

    def _element(self, at: Indices) -> Scalar:
        assert self.tensor is not None
        return scalar.rewrite([broadcast(self.tensor, at)], read=_from_bools)[0]

    def keeps(self, at: Indices) -> Scalar:
        """False where it fills with -inf. Adding -inf hides no key, since a NaN score shows."""
        if self.tensor is None:
            return scalar.TRUE
        if self.mask_mode == MaskMode.HIDDEN:
            return self._element(at).eq(0)
        return ~self._element(at).is_nan() if self.mask_mode == MaskMode.MIXED else scalar.TRUE

    def replaces(self, at: Indices) -> Scalar:
        """Whether the score has no part in the logit."""
        if self.tensor is not None and self.mask_mode == MaskMode.FILLED:
            return ~self._element(at).eq(0)
        return scalar.FALSE

    def logit(self, at: Indices, score: Scalar) -> Scalar:
        """From the scaled score of a key that it keeps."""
        if self.tensor is None or self.mask_mode == MaskMode.HIDDEN:
            return score
        bias = self._element(at).to(score.dtype)
        is_filled = self.mask_mode == MaskMode.FILLED
        return where(self.replaces(at), bias, score) if is_filled else score + bias

    def within(self, ends: Callable[[Indices], Mask]) -> Callable[[Indices], Mask]:
        return lambda at: ends(at)._replace(keep=self.keeps(at))

    def masks(
        self, shape: Shape, is_causal: bool, sharers: Size, operands: Sequence[Tensor]
    ) -> tuple[Callable[[Indices], Mask], Callable[[Indices], Mask]]:
        """The ends of the keys that a query may see, and of the queries that may see a key."""
        if is_causal:
            return lambda at: Mask(last=position(at[2])), lambda at: Mask(position(at[3] * sharers))
        if self.tensor is not None and self.mask_mode == MaskMode.BUILT_IN:
            bounds = Bounds(shape, lambda at: ~self._element(at).eq(-math.inf), operands)
            if bounds.pay:
                return bounds.along(KEY), bounds.along(QUERY, sharers)
        return lambda _: Mask(), lambda _: Mask()


def forward(
    heads: Heads,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    logit: Callable[[Indices, Scalar], Scalar],
    mask: Callable[[Indices], Mask],
) -> Flash:
    """Both functions take the coordinates of batch, head, query and key."""
    return Flash(
        [heads.batch, heads.queries, value.shape[3:], heads.depth, heads.keys],
        [(heads.by_query(query), _by_key(key))],
        lambda batch, row, key, score: logit((*heads.query(batch, row), *key), score),
        lambda batch, row, key: mask((*heads.query(batch, row), *key)),
        _transposed(_by_key(value)),
        query.dtype,
    )


def backward(
    outs: Sequence[Meta],
    tensors: Sequence[Tensor],
    probability: Callable[[Indices, Scalar], Scalar],
    score_gradient: Callable[[Indices, Scalar, Scalar], Scalar],
    key_mask: Callable[[Indices], Mask],
    query_mask: Callable[[Indices], Mask],
) -> tuple[Tensor, Tensor, Tensor]:
    """From the result's gradient, the query, the key and the value, to the last three's gradients.

    The ends of `query_mask` count queries with the heads that share a key innermost, so that a
    causal mask is one bound for all of them.
    """
    grad, query, key, value = tensors
    heads = Heads(query, key)

    def place(batch: Indices, row: Indices, inner: Indices) -> Indices:
        return *heads.query(batch, inner[::-1]), *row

    def by_query(tensor: Tensor) -> GemmOperand:
        return lambda batch, inner, depth: heads.by_query(tensor)(batch, inner[::-1], depth)

    def over_queries(out: Meta, weight: Callable[..., Scalar], count: int, rows: Tensor) -> Tensor:
        """For each key, a sum of the queries' `rows`, whose weights read `count` scores."""
        pairs = [(_by_key(key), by_query(query)), (_by_key(value), by_query(grad))]
        sums = Flash(
            [heads.batch, heads.keys, heads.depth, heads.depth, heads.queries[::-1]],
            pairs[:count],
            lambda batch, row, inner, *found: weight(place(batch, row, inner), *found),
            lambda *at: query_mask(place(*at)),
            _transposed(by_query(rows)),
            query.dtype,
        ).summed()
        return out.of(lambda at: sums(at[:2], at[2:3], at[3:]))

    query_gradient = Flash(
        [heads.batch, heads.queries, heads.depth, heads.depth, heads.keys],
        [(heads.by_query(query), _by_key(key)), (heads.by_query(grad), _by_key(value))],
        lambda batch, row, key, *found: score_gradient((*heads.query(batch, row), *key), *found),
        lambda batch, row, key: key_mask((*heads.query(batch, row), *key)),
        _transposed(_by_key(key)),
        query.dtype,
    ).summed()
    return (
        heads.for_queries(outs[0], query_gradient),
        over_queries(outs[1], score_gradient, 2, query),
        over_queries(outs[2], probability, 1, grad),
    )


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
    """Attention with dropout is another op, so `dropout_p` is a `MaskMode`."""
    heads, bias = Heads(query, key), _Bias(attn_mask, dropout_p)

    def logit(at: Indices, score: Scalar) -> Scalar:
        return bias.logit(at, score * _scale(query, scale))

    shape = (*query.shape[:3], key.shape[2])
    ends, _ = bias.masks(shape, is_causal, heads.sharers, (query, key, value))
    flash = forward(heads, query, key, value, logit, bias.within(ends))
    masked = 0.0 if dropout_p == MaskMode.BUILT_IN else math.nan
    means, logsumexp = flash.under_softmax(query.shape[:3], masked)
    return heads.for_queries(outs[0], means), outs[1].of(logsumexp.__getitem__)


@lowers(aten._scaled_dot_product_flash_attention_for_cpu_backward)
def attention_backward(
    outs: Sequence[Meta],
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    result: Tensor,
    logsumexp: Tensor,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: Any = None,
) -> tuple[Tensor, Tensor, Tensor]:
    if logsumexp.dtype != (wide := scalar.widened(query.dtype)):
        # PyTorch 2.11 traces it as float32 even for float64, so it is computed again.
        metas = [Meta(result.shape, result.dtype), Meta(logsumexp.shape, wide)]
        options = {"attn_mask": attn_mask, "scale": scale}
        _, logsumexp = attention(metas, query, key, value, dropout_p, is_causal, **options)
    weights = Weights(query, key, logsumexp, attn_mask, dropout_p, is_causal, scale)
    return weights.gradients(outs, grad, value, result)


class Dropout(NamedTuple):
    #: One for each query.
    seeds: Tensor
    #: From a seed, a key's number and a number that belongs to their weight, to that after dropout.
    apply: Callable[[Scalar, Scalar, Scalar], Scalar]


class Weights:
    """Those of an attention, which are computed again from each row's saved logsumexp."""

    def __init__(
        self,
        query: Tensor,
        key: Tensor,
        logsumexp: Tensor,
        mask: Tensor | None,
        mask_mode: float,
        is_causal: bool,
        scale: Any,
        dropout: Dropout | None = None,
    ) -> None:
        self._query, self._key, self._logsumexp, self._dropout = query, key, logsumexp, dropout
        self._heads, self._bias = Heads(query, key), _Bias(mask, mask_mode)
        self._scale, shape = _scale(query, scale), (*query.shape[:3], key.shape[2])
        self._masks = functools.partial(self._bias.masks, shape, is_causal, self._heads.sharers)

    def _probability(self, at: Indices, score: Scalar) -> Scalar:
        logit = where(self._bias.keeps(at), self._bias.logit(at, score * self._scale), -math.inf)
        exp: Op = "rough_exp" if self._query.dtype in scalar.PRECISIONS else "exp"
        return apply(exp, logit - self._logsumexp[at[:3]])

    def _dropped(self, at: Indices, number: Scalar) -> Scalar:
        if self._dropout is None:
            return number
        return self._dropout.apply(self._dropout.seeds[at[:3]], position(at[3]), number)

    def _weight(self, at: Indices, score: Scalar) -> Scalar:
        return self._dropped(at, self._probability(at, score))

    def times(self, out: Meta, value: Tensor) -> Tensor:
        operands = self._query, self._key, value
        ends, _ = self._masks(operands)
        flash = forward(self._heads, *operands, self._weight, self._bias.within(ends))
        return self._heads.for_queries(out, flash.summed())

    def gradients(
        self, outs: Sequence[Meta], grad: Tensor, value: Tensor, result: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        bias, tensors = self._bias, (grad, self._query, self._key, value)
        mean = Rows(grad.shape, -1).reduce("add", lambda at: grad[at] * result[at])
        key_ends, query_ends = self._masks((*tensors, self._logsumexp))
        # WebGPU's baseline has eight bindings, which a plain mask already fills.
        if bias.tensor is not None and mean.dtype == torch.float32:
            if self._dropout is not None:
                self._logsumexp, mean, seeds = side_by_side(
                    self._logsumexp, mean, self._dropout.seeds
                )
                self._dropout = self._dropout._replace(seeds=seeds)
            elif key_ends((index.ZERO,) * 4).first is not None:
                self._logsumexp, mean = side_by_side(self._logsumexp, mean)

        def score_gradient(at: Indices, score: Scalar, weight_gradient: Scalar) -> Scalar:
            spread = self._dropped(at, weight_gradient) - mean[at[:3]]
            found = self._probability(at, score) * spread * self._scale
            return where(bias.keeps(at), where(bias.replaces(at), 0, found), 0)

        def query_mask(at: Indices) -> Mask:
            """A NaN in a query's softmax spreads to the probabilities of its hidden keys too."""
            if (keep := bias.keeps(at)) is not scalar.TRUE:
                keep |= self._logsumexp[at[:3]].is_nan()
            return query_ends(at)._replace(keep=keep)

        return backward(
            outs, tensors, self._weight, score_gradient, bias.within(key_ends), query_mask
        )
