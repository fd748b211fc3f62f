"""Scaled dot-product attention and its gradients, none of which stores the scores."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, NamedTuple

import torch

from ..ir import scalar
from ..ir.enums import Op
from ..ir.high_ir import Map, Tensor
from ..ir.index import Indices
from ..ir.scalar import Read, Scalar, apply, position, where
from .common import Rows, broadcast, count, side_by_side
from .flash import Flash, Mask
from .mask_bounds import KEY, QUERY, Bounds, Ends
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
    #: Of the row that a point is in.
    ends: Callable[[Indices], Ends] = lambda _: Ends()
    #: Whether those come from a buffer.
    loads_ends: bool = False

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
        bias = where(self.ends(at).is_plain, 0, self._element(at).to(score.dtype))
        is_filled = self.mask_mode == MaskMode.FILLED
        return where(self.replaces(at), bias, score) if is_filled else score + bias

    def mask(self, at: Indices) -> Mask:
        first, last, _ = self.ends(at)
        return Mask(first, last, self.keeps(at))

    def bounded(
        self, is_causal: bool, query: Tensor, key: Tensor, *others: Tensor
    ) -> tuple["_Bias", "_Bias"]:
        """With the ends of the keys that a query may see, and of the queries that may see a key."""
        sharers = Heads(query, key).sharers
        if is_causal:
            return (
                replace(self, ends=lambda at: Ends(last=position(at[QUERY]))),
                replace(self, ends=lambda at: Ends(position(at[KEY] * sharers))),
            )
        if self.tensor is not None and self.mask_mode == MaskMode.BUILT_IN:
            bounds = Bounds((*query.shape[:3], key.shape[2]), self._element, (query, key, *others))
            if bounds.pay:
                by_query, by_key = bounds.along(KEY), bounds.along(QUERY, sharers)
                loading = replace(self, loads_ends=True)
                return replace(loading, ends=by_query), replace(loading, ends=by_key)
        return self, self


class Terms(NamedTuple):
    """What a kernel of the gradients computes at the coordinates of batch, head, query and key."""

    #: From the score.
    probability: Callable[[Indices, Scalar], Scalar]
    #: From the score and the weight's gradient.
    score_gradient: Callable[[Indices, Scalar, Scalar], Scalar]
    mask: Callable[[Indices], Mask]


def forward(
    heads: Heads,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    logit: Callable[[Indices, Scalar], Scalar],
    mask: Callable[[Indices], Mask],
    factor: Callable[[Indices], Scalar] | None = None,
) -> Flash:
    """The functions take the coordinates of batch, head, query and key."""

    def placed(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda batch, row, key, *rest: function((*heads.query(batch, row), *key), *rest)

    return Flash(
        [heads.batch, heads.queries, value.shape[3:], heads.depth, heads.keys],
        [(heads.by_query(query), _by_key(key))],
        placed(logit),
        placed(mask),
        _transposed(_by_key(value)),
        query.dtype,
        placed(factor) if factor else None,
    )


def backward(
    outs: Sequence[Meta], tensors: Sequence[Tensor], along_keys: Terms, along_queries: Terms
) -> tuple[Tensor, Tensor, Tensor]:
    """From the result's gradient, the query, the key and the value, to the last three's gradients.

    The ends `along_queries` count queries with the heads that share a key innermost, so that a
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
            lambda *at: along_queries.mask(place(*at)),
            _transposed(by_query(rows)),
            query.dtype,
        ).summed()
        return out.of(lambda at: sums(at[:2], at[2:3], at[3:]))

    query_gradient = Flash(
        [heads.batch, heads.queries, heads.depth, heads.depth, heads.keys],
        [(heads.by_query(query), _by_key(key)), (heads.by_query(grad), _by_key(value))],
        lambda batch, row, key, *found: along_keys.score_gradient(
            (*heads.query(batch, row), *key), *found
        ),
        lambda batch, row, key: along_keys.mask((*heads.query(batch, row), *key)),
        _transposed(_by_key(key)),
        query.dtype,
    ).summed()
    return (
        heads.for_queries(outs[0], query_gradient),
        over_queries(outs[1], along_queries.score_gradient, 2, query),
        over_queries(outs[2], along_queries.probability, 1, grad),
    )


def scaled_dot_product(
    operands: Sequence[Tensor],
    mask: Tensor | None,
    mask_mode: float,
    is_causal: bool,
    scale: Any,
    factor: Callable[[Indices], Scalar] | None = None,
) -> Flash:
    """Of the query, the key and the value."""
    query, key, value = operands
    bias, _ = _Bias(mask, mask_mode).bounded(is_causal, query, key, value)

    def logit(at: Indices, score: Scalar) -> Scalar:
        return bias.logit(at, score * _scale(query, scale))

    return forward(Heads(query, key), query, key, value, logit, bias.mask, factor)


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
    flash = scaled_dot_product((query, key, value), attn_mask, dropout_p, is_causal, scale)
    masked = 0.0 if dropout_p == MaskMode.BUILT_IN else math.nan
    means, logsumexp = flash.under_softmax(query.shape[:3], masked)
    return Heads(query, key).for_queries(outs[0], means), outs[1].of(logsumexp.__getitem__)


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
    #: From a seed and a key's number.
    is_dropped: Callable[[Scalar, Scalar], Scalar]
    #: What the other weights grow by.
    gain: float

    def factor(self, at: Indices, kept: Scalar) -> Scalar:
        """At the coordinates of batch, head, query and key."""
        return where(self.is_dropped(self.seeds[at[:3]], position(at[KEY])), 0, kept)


@dataclass(frozen=True)
class Weights:
    """Those of an attention, which are computed again from each row's saved logsumexp."""

    query: Tensor
    key: Tensor
    logsumexp: Tensor
    mask: Tensor | None
    mask_mode: float
    is_causal: bool
    scale: Any
    dropout: Dropout | None = None
    #: What the rounding of `logsumexp` lost.
    remainder: Tensor | None = None

    def _probability(self, bias: _Bias, at: Indices, score: Scalar) -> Scalar:
        logit = bias.logit(at, score * _scale(self.query, self.scale))
        exp: Op = "rough_exp" if self.query.dtype in scalar.PRECISIONS else "exp"
        shifted = where(bias.keeps(at), logit, -math.inf) - self.logsumexp[at[:3]]
        return apply(exp, shifted if self.remainder is None else shifted - self.remainder[at[:3]])

    def _dropped(self, at: Indices, number: Scalar) -> Scalar:
        if self.dropout is None:
            return number
        return number * self.dropout.factor(at, scalar.as_scalar(self.dropout.gain, number.dtype))

    def _weight(self, bias: _Bias, at: Indices, score: Scalar) -> Scalar:
        return self._dropped(at, self._probability(bias, at, score))

    def _sharing_a_binding(self, mean: Tensor, bias: _Bias) -> tuple["Weights", Tensor]:
        """WebGPU's baseline has eight bindings, which a plain mask already fills."""
        if self.mask is None or mean.dtype != torch.float32:
            return self, mean
        if self.dropout is not None and self.remainder is not None:
            rows = side_by_side(self.logsumexp, self.remainder, self.dropout.seeds, mean)
            dropout = self.dropout._replace(seeds=rows[2])
            return replace(self, logsumexp=rows[0], remainder=rows[1], dropout=dropout), rows[3]
        if not bias.loads_ends:
            return self, mean
        logsumexp, mean = side_by_side(self.logsumexp, mean)
        return replace(self, logsumexp=logsumexp), mean

    def _terms(self, bias: _Bias, mean: Tensor) -> Terms:
        def score_gradient(at: Indices, score: Scalar, weight_gradient: Scalar) -> Scalar:
            spread = self._dropped(at, weight_gradient) - mean[at[:3]]
            found = self._probability(bias, at, score) * spread * _scale(self.query, self.scale)
            return where(bias.keeps(at), where(bias.replaces(at), 0, found), 0)

        return Terms(functools.partial(self._weight, bias), score_gradient, bias.mask)

    def gradients(
        self, outs: Sequence[Meta], grad: Tensor, value: Tensor, result: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        mean = Rows(grad.shape, -1).reduce("add", lambda at: grad[at] * result[at])
        operands = self.query, self.key, value, grad, self.logsumexp
        by_query, by_key = _Bias(self.mask, self.mask_mode).bounded(self.is_causal, *operands)
        weights, mean = self._sharing_a_binding(mean, by_query)

        def query_mask(at: Indices) -> Mask:
            """A NaN in a query's softmax spreads to the probabilities of its hidden keys too."""
            mask = by_key.mask(at)
            if mask.keep is scalar.TRUE:
                return mask
            return mask._replace(keep=mask.keep | weights.logsumexp[at[:3]].is_nan())

        along_queries = weights._terms(by_key, mean)._replace(mask=query_mask)
        tensors = grad, self.query, self.key, value
        return backward(outs, tensors, weights._terms(by_query, mean), along_queries)
