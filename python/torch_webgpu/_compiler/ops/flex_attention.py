"""`flex_attention` as flash attention, whose logit and mask are the user's scalar programs.

Those come as 0-d tensors that are computed from variables. Putting a kernel's own score and
coordinates in the place of the variables makes them part of its scalar program.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ..ir import high_ir, index, scalar, sizes
from ..ir.enums import Op
from ..ir.high_ir import Map, Tensor
from ..ir.index import Axis, Index, Indices, Indirect, as_index
from ..ir.scalar import Read, Scalar, apply, position, where
from ..ir.sizes import Size
from . import attention
from .common import broadcast
from .flash import Mask
from .registry import Meta, lowers
from .unsupported import Unsupported

VARIABLES = ("score", "batch", "head", "query", "key", "score gradient")
#: A block table has a bit for each block, in words of this many.
BLOCKS_A_WORD = 32

_MASK = "Tensor keep, Tensor? table, SymInt[] block_size"
_library = torch.library.Library("torch_webgpu", "FRAGMENT")
# Reading `after` keeps a variable in the same program as the op that gives it a value.
_library.define("flex_variable(Tensor[] after, int number, ScalarType dtype) -> Tensor")
_library.define(
    f"flex_attention(Tensor query, Tensor key, Tensor value, Tensor logit, {_MASK})"
    " -> (Tensor, Tensor)"
)
# `rows` holds each query's logsumexp, and the mean of its weights' gradients.
_library.define(
    "flex_attention_backward(Tensor grad, Tensor query, Tensor key, Tensor value, Tensor rows, "
    f"Tensor logit, Tensor score_gradient, Tensor? transposed, {_MASK}) -> (Tensor, Tensor, Tensor)"
)
# A function's value for every query and key. `stored` are the scores, and maybe their gradients.
_library.define(
    f"flex_everywhere(Tensor function, Tensor[] stored, Scalar masked, {_MASK}) -> Tensor"
)
flex = torch.ops.torch_webgpu


def _traced_attention(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *_: Any) -> Any:
    rows, wide = query.shape[:3], scalar.widened(query.dtype)
    return query.new_empty(*rows, value.shape[3]), query.new_empty(rows, dtype=wide)


for _name, _traced in {
    "flex_variable": lambda after, number, dtype: after[0].new_empty((), dtype=dtype),
    "flex_attention": _traced_attention,
    "flex_attention_backward": lambda *args: tuple(x.new_empty(x.shape) for x in args[1:4]),
    "flex_everywhere": lambda function, stored, *_: function.new_empty(stored[0].shape),
}.items():
    torch.library.register_fake(getattr(flex, _name).default, _traced, lib=_library)


@dataclass(frozen=True, eq=False, repr=False)
class _Variable(Tensor):
    number: int


@lowers(flex.flex_variable.default)
def variable(out: Meta, after: Any, number: int, dtype: torch.dtype) -> Tensor:
    return _Variable((), dtype, number)


def _applied(function: Tensor, at: Indices, *scores: Scalar) -> Scalar:
    """With the score, and maybe its gradient, at the coordinates of batch, head, query and key."""
    values = *scores[:1], *map(position, at), *scores[1:]
    varying: set[Tensor] = set()
    for tensor in high_ir.ancestry([function]):
        reads = high_ir.reads(tensor.expressions())
        if isinstance(tensor, _Variable) or any(read.tensor in varying for read in reads):
            varying.add(tensor)

    @functools.cache
    def expanded(read: Read) -> Scalar:
        tensor = read.tensor
        if isinstance(tensor, _Variable):
            return values[tensor.number - (not scores)]
        if tensor not in varying:
            return tensor[[each.substitute(_direct) for each in read.indices]]
        if not isinstance(tensor, Map):
            raise Unsupported(
                "a score_mod or mask_mod reduces or scatters",
                "compute that beforehand, and index the result",
            )
        return scalar.rewrite([tensor.body], read.indices, expanded)[0].to(tensor.dtype)

    return scalar.rewrite([function[()]], read=expanded)[0]


def _direct(term: Axis | Indirect) -> Index:
    """A coordinate that indexes a captured tensor needs no check, and loads as a GEMM's does."""
    if isinstance(term, Indirect) and isinstance(term.value, scalar.Checked):
        value = term.value.value
        # An index that may count from the end is such a selection.
        if isinstance(value, scalar.Select) and value.condition is (value.no < 0):
            value = value.no
        while isinstance(value, scalar.Cast) and value.exact in (torch.int32, torch.int64):
            value = value.value
        if isinstance(value, scalar.Position) and value.index.lies_in(term.extent):
            return value.index
    return index.of_term(term)


def _mask(keep: Tensor, table: Tensor | None, block_size: Sequence[Size], at: Indices) -> Mask:
    """For a kernel whose rows are queries."""
    return _with_mask_mod(_blocks(table, block_size, at), keep, at)


def _with_mask_mod(blocks: Mask, keep: Tensor, at: Indices) -> Mask:
    """Looking for empty steps between the ends makes a kernel a third slower.

    So it is done only where gaps are likely: with block lists alone, or a union or a period.
    """
    kept = _applied(keep, at).to(torch.bool)
    ops = {value.op for value in scalar.walk([kept]) if isinstance(value, scalar.Apply)}
    has_gaps = kept is scalar.TRUE or not ops.isdisjoint(("or", "xor", "rem"))
    return blocks._replace(keep=blocks.keep & kept, skips=has_gaps)


def _blocks(table: Tensor | None, block_size: Sequence[Size], at: Indices) -> Mask:
    if table is None:
        return Mask()
    size, block = block_size[1], at[3] // block_size[1]

    def entry(number: Index) -> Scalar:
        return broadcast(table, (*at[:2], at[2] // block_size[0], number))

    first, last = (entry(as_index(number)) * position(size) for number in (0, 1))
    word = entry(block // BLOCKS_A_WORD + 2)
    return Mask(
        first, last + position(size - 1), ((word >> position(block % BLOCKS_A_WORD)) & 1).eq(1)
    )


@lowers(flex.flex_attention.default)
def flex_attention(
    outs: Sequence[Meta], query: Tensor, key: Tensor, value: Tensor, logit: Tensor, *mask: Any
) -> tuple[Tensor, Tensor]:
    heads = attention.Heads(query, key)
    functions = functools.partial(_applied, logit), functools.partial(_mask, *mask)
    flash = attention.forward(heads, query, key, value, *functions)
    means, logsumexp = flash.under_softmax(query.shape[:3], 0.0, -math.inf)
    return heads.for_queries(outs[0], means), outs[1].of(logsumexp.__getitem__)


def _extreme(op: Op, values: Iterable[Any]) -> Scalar:
    found: Scalar = functools.reduce(functools.partial(apply, op), dict.fromkeys(values))
    return found


@lowers(flex.flex_attention_backward.default)
def flex_attention_backward(outs: Sequence[Meta], *args: Any) -> tuple[Tensor, Tensor, Tensor]:
    tensors, (rows, logit, outgoing, transposed, keep, table, block_size) = args[:4], args[4:]
    sharers = attention.Heads(*tensors[1:3]).sharers

    def probability(at: Indices, score: Scalar) -> Scalar:
        return apply("exp", _applied(logit, at, score) - rows[(*at[:3], index.ZERO)])

    def score_gradient(at: Indices, score: Scalar, weight_gradient: Scalar) -> Scalar:
        incoming = probability(at, score) * (weight_gradient - rows[(*at[:3], as_index(1))])
        return _applied(outgoing, at, score, incoming)

    def query_mask(at: Indices) -> Mask:
        def blocks(head: Index) -> Mask:
            return _blocks(transposed, block_size[::-1], (at[0], head, at[3], at[2]))

        first, last, is_listed, _ = blocks(at[1])
        if transposed is not None:
            # The ends cover all the heads that share this key.
            ends = [blocks(at[1] // sharers * sharers + n) for n in range(sizes.example(sharers))]
            first = _extreme("min", (each.first for each in ends)) * position(sharers)
            last = (_extreme("max", (each.last for each in ends)) + 1) * position(sharers) - 1
        return _with_mask_mod(Mask(first, last, is_listed), keep, at)

    key_mask = functools.partial(_mask, keep, table, block_size)
    terms = (attention.Terms(probability, score_gradient, each) for each in (key_mask, query_mask))
    return attention.backward(outs, tensors, *terms)


@lowers(flex.flex_everywhere.default)
def everywhere(
    out: Meta, function: Tensor, stored: Sequence[Tensor], masked: float, *mask: Any
) -> Tensor:
    keep, table, block_size = mask

    def element(at: Indices) -> Scalar:
        value = _applied(function, at, *(each[at] for each in stored))
        return where(_mask(keep, table, block_size, at).keep, value, masked)

    return out.of(element)
