"""The grouped matmul of a mixture of experts, with the groups' sizes left on the GPU.

Each group's rows are padded to whole blocks. The product is then one batched GEMM, in which a block
reads the matrix of its own expert.
"""

from collections.abc import Callable
from typing import Any

import torch

from ..ir import high_ir, index, scalar, sizes
from ..ir.high_ir import Materialized, Tensor
from ..ir.index import Index, Indices
from ..ir.scalar import Scalar, apply, indirect, position, where
from ..ir.sizes import Shape, Size
from .matmul import Contraction, matmul
from .registry import Meta, aten, lowers
from .unsupported import Unsupported
from .views import permute

#: The heights of a block. With no more rows than experts, each row is a block and a GEMV.
BLOCK_ROWS = (16, 32, 64, 128)


@lowers(aten._grouped_mm.default, "transformers.grouped_mm_fallback.default")
def grouped_mm(
    out: Meta,
    left: Tensor,
    right: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: Any = None,
) -> Tensor:
    if bias is not None:
        raise Unsupported("it has a bias", "add the bias afterwards")
    if offs is None:
        return matmul(out, left, right)
    if 0 in (*left.shape, *right.shape, *offs.shape):
        return out.of(lambda _: 0)
    if left.rank == right.rank:
        return _grouped_along_k(out, left, right, offs)
    if left.rank == 2:
        return _grouped_rows(out, left, right, offs)
    turned = Meta(out.shape[::-1], out.dtype)
    return _transposed(_grouped_rows(turned, _transposed(right), _transposed(left), offs))


def _transposed(x: Tensor) -> Tensor:
    dims = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    return permute(Meta(tuple(x.shape[dim] for dim in dims), x.dtype), x, dims)


def _group(offs: Tensor, expert: Index) -> tuple[Scalar, Scalar]:
    """Where the expert's group starts and ends."""
    before = offs[((expert - 1).within(offs.shape[0]),)].to(torch.int32)
    return where(position(expert) > 0, before, 0), offs[expert,].to(torch.int32)


def _stored(shape: Shape, dtype: torch.dtype, element: Callable[[Indices], Scalar]) -> Tensor:
    return Materialized(shape, dtype, element(index.axes(shape)).to(dtype))


def _last_expert(count: Size, experts: Size, holds: Callable[[Index, Index], Scalar]) -> Tensor:
    """For each of `count` items, the last expert for which it `holds`, or else 0."""
    return high_ir.reduce(
        "max", (count,), (experts,), lambda at, e: where(holds(at[0], e[0]), position(e[0]), 0)
    )


def _grouped_rows(out: Meta, x: Tensor, weights: Tensor, offs: Tensor) -> Tensor:
    """Rows after the last group give zeros."""
    (rows, depth), (experts, _, columns) = x.shape, weights.shape

    def takes_from(row: Index, expert: Index) -> Scalar:
        start, end = _group(offs, expert)
        return (start <= position(row)) & (start < end)

    owners = _last_expert(rows, experts, takes_from)
    if sizes.example(rows) <= sizes.example(experts):
        product = Contraction(
            [(rows,), (), (columns,), (depth,)],
            lambda row, _, k: x[(*row, *k)],
            lambda row, column, k: weights[(indirect(owners[row], experts), *k, *column)],
        )
        result = high_ir.compute(out.shape, out.dtype, lambda at: product(at[:1], (), at[1:]))
    else:
        result = _by_blocks(out, x, weights, offs, owners)
    end = _group(offs, index.as_index(experts - 1))[1]
    return out.of(
        lambda at: where(position(at[0]) < end, result[at], scalar.as_scalar(0, out.dtype))
    )


def _by_blocks(out: Meta, x: Tensor, weights: Tensor, offs: Tensor, owners: Tensor) -> Tensor:
    (rows, depth), (experts, _, columns) = x.shape, weights.shape
    mean = sizes.example(rows) / sizes.example(experts)
    height = next((each for each in BLOCK_ROWS if each >= mean), BLOCK_ROWS[-1])
    # Each group may end in a block that it does not fill.
    blocks, shift = rows // height + experts, height.bit_length() - 1

    def padded_rows(expert: Index) -> Scalar:
        start, end = _group(offs, expert)
        return (apply("max", end - start, 0) + (height - 1)) >> shift << shift

    def earlier(at: Indices, other: Indices) -> Scalar:
        return where(position(other[0]) < position(at[0]), padded_rows(other[0]), 0)

    firsts = high_ir.reduce("add", (experts,), (experts,), earlier)
    chosen = _last_expert(
        blocks,
        experts,
        lambda block, e: (firsts[e,] <= position(block * height)) & (padded_rows(e) > 0),
    )

    def padding_before(expert: Scalar) -> Scalar:
        at = indirect(expert, experts)
        return firsts[at,] - _group(offs, at)[0]

    def gathered(at: Indices) -> Scalar:
        row = position(at[0] * height + at[1]) - padding_before(chosen[at[:1]])
        return x[indirect(row, rows), at[2]]

    padded = _stored((blocks, height, depth), x.dtype, gathered)
    product = Contraction(
        [(blocks,), (height,), (columns,), (depth,)],
        lambda block, row, k: padded[(*block, *row, *k)],
        lambda block, column, k: weights[(indirect(chosen[block], experts), *k, *column)],
    )
    sums = _stored(
        (blocks * height, columns),
        out.dtype,
        lambda at: product((at[0] // height,), (at[0] % height,), at[1:]),
    )
    return out.of(
        lambda at: sums[
            indirect(position(at[0]) + padding_before(owners[at[:1]]), blocks * height), at[1]
        ]
    )


def _grouped_along_k(out: Meta, left: Tensor, right: Tensor, offs: Tensor) -> Tensor:
    """The gradient of the experts' matrices. Each sweeps over all of K, with the others' masked."""

    def own(value: Scalar, expert: Indices, k: Indices) -> Scalar:
        start, end = _group(offs, expert[0])
        is_own = (start <= position(k[0])) & (position(k[0]) < end)
        return where(is_own, value, scalar.as_scalar(0, left.dtype))

    product = Contraction(
        [offs.shape, left.shape[:1], right.shape[1:], left.shape[1:]],
        lambda expert, row, k: own(left[(*row, *k)], expert, k),
        lambda expert, column, k: own(right[(*k, *column)], expert, k),
    )
    return out.of(lambda at: product(at[:1], at[1:2], at[2:]))
