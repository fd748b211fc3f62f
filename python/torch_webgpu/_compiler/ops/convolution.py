"""Convolution in any number of dimensions, as an implicit GEMM: its loads gather patches."""

from collections.abc import Sequence

from ..ir import scalar
from ..ir.high_ir import Tensor
from ..ir.index import Indices
from ..ir.scalar import Scalar, in_range, where
from ..ir.sizes import Size
from .common import Rows, converted, per_dimension
from .matmul import Contraction
from .registry import Meta, aten, lowers
from .views import padded


@lowers(aten.convolution.default)
def convolution(
    out: Meta,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[Size],
    padding: Sequence[Size],
    dilation: Sequence[Size],
    transposed: bool,
    output_padding: Sequence[Size],
    groups: Size,
) -> Tensor:
    """Groups are the batch, output channels the rows, and samples with positions the columns."""
    geometry = list(
        zip(*(per_dimension(v, x.rank - 2) for v in (stride, padding, dilation)), strict=True)
    )
    inputs, outputs = x.shape[1] // groups, out.shape[1] // groups

    def kernel(group: Indices, row: Indices, depth: Indices) -> Scalar:
        if transposed:
            return weight[(group[0] * inputs + depth[0], row[0], *depth[1:])]
        return weight[(group[0] * outputs + row[0], *depth)]

    def patch(group: Indices, column: Indices, depth: Indices) -> Scalar:
        place = [column[0], group[0] * inputs + depth[0]]
        is_hit: Scalar = scalar.TRUE
        for i, tap, size, (step, pad, gap) in zip(
            column[1:], depth[1:], x.shape[2:], geometry, strict=True
        ):
            if not transposed:
                place.append(i * step + tap * gap - pad)
                continue
            # The input as if spread out by the stride, with zeros between.
            spread, reach = i + pad - tap * gap, (size - 1) * step + 1
            is_hit &= in_range(spread, reach)
            if step != 1:
                is_hit &= scalar.position(spread.within(reach) % step).eq(0)
            place.append(spread.within(reach) // step)
        return where(is_hit, padded(x, place, 0), 0)

    shapes = [(groups,), (outputs,), (out.shape[0], *out.shape[2:]), (inputs, *weight.shape[2:])]
    gemm = Contraction(shapes, kernel, patch)

    def element(at: Indices) -> Scalar:
        value = gemm([at[1] // outputs], [at[1] % outputs], (at[0], *at[2:]))
        return value if bias is None else value + bias[at[1:2]].to(value.dtype)

    return out.of(element)


def _kernel_gradient(
    out: Meta, coarse: Tensor, fine: Tensor, geometry: Sequence[Sequence[Size]], groups: Size
) -> Tensor:
    """Each position of `coarse` meets a patch of `fine`. Samples with positions are summed."""
    rows, columns = coarse.shape[1] // groups, fine.shape[1] // groups
    by_dim = list(zip(*(per_dimension(v, fine.rank - 2) for v in geometry), strict=True))

    def patch(group: Indices, column: Indices, depth: Indices) -> Scalar:
        steps = zip(depth[1:], column[1:], by_dim, strict=True)
        place = [i * step + tap * gap - pad for i, tap, (step, pad, gap) in steps]
        return padded(fine, [depth[0], group[0] * columns + column[0], *place], 0)

    gemm = Contraction(
        [(groups,), (rows,), out.shape[1:], (coarse.shape[0], *coarse.shape[2:])],
        lambda group, row, depth: coarse[(depth[0], group[0] * rows + row[0], *depth[1:])],
        patch,
    )
    return out.of(lambda at: gemm([at[0] // rows], [at[0] % rows], at[1:]))


@lowers(aten.convolution_backward.default)
def convolution_backward(
    outs: Sequence[Meta | None],
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    bias_sizes: Sequence[Size] | None,
    stride: Sequence[Size],
    padding: Sequence[Size],
    dilation: Sequence[Size],
    transposed: bool,
    output_padding: Sequence[Size],
    groups: Size,
    output_mask: Sequence[bool],
) -> tuple[Tensor, Tensor, Tensor]:
    """A convolution and its transpose are each other's gradient. Unread results cost nothing."""
    like_x = Meta(x.shape, x.dtype)
    coarse, fine = (x, grad) if transposed else (grad, x)
    by_channel = Rows(grad.shape, [0, *range(2, grad.rank)]).reduce("add", grad.__getitem__)
    geometry = (stride, padding, dilation)
    return (
        convolution(like_x, grad, weight, None, *geometry, not transposed, (), groups),
        _kernel_gradient(Meta(weight.shape, weight.dtype), coarse, fine, geometry, groups),
        converted(by_channel, grad.dtype),
    )
