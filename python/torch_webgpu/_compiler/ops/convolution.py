"""Convolution in any number of dimensions, as an implicit GEMM: its loads gather patches.

Tensor cores outrun such loads. So in a half type the operands have their channels fastest, in
memory and along K, and each load takes a vector of them.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch

from ..ir import high_ir, index, scalar, sizes
from ..ir.high_ir import Map, Materialized, Reordered, Tensor
from ..ir.index import Index, Indices
from ..ir.scalar import Scalar, where
from ..ir.sizes import Size
from .common import Rows, converted, per_dimension
from .matmul import Contraction
from .precision import of_products
from .registry import Meta, aten, lowers
from .views import padded
from .windows import Phases, Window, transposed_windows

_T = TypeVar("_T")
#: An element of a result, from its sample, its channel, its phases and its places in those.
Phased = Callable[[Index, Index, Indices, Indices], Scalar]

#: The fewest neighbours that a kernel loads at once.
VECTOR = 4
#: A depthwise convolution of up to this many taps is written out as a map.
MOST_UNROLLED_TAPS = 49
#: A term of a depthwise weight gradient holds up to this many positions.
LONGEST_RUN = 8
_HALVES = (torch.float16, torch.bfloat16)


def _takes_channels_last(x: Tensor, groups: Size) -> bool:
    return x.dtype in _HALVES and _has_vectors([x.shape[1] // groups])


def _is_unrolled(x: Tensor, groups: Size, taps: Sequence[Size]) -> bool:
    """Unlike a GEMM of one row, a map can walk along the channels, and stores whole words."""
    count = sizes.product(taps)
    is_short = isinstance(count, int) and count <= MOST_UNROLLED_TAPS
    return x.dtype in _HALVES and groups != 1 and x.shape[1] == groups and is_short


def _has_vectors(dims: Sequence[Size]) -> bool:
    size = sizes.product(dims)
    return not isinstance(size, int) or size % VECTOR == 0


def _reordered(x: Tensor, dim: int, is_optional: bool) -> Tensor:
    if x.shape[dim] == 1:
        return x
    return Reordered(x.shape, x.dtype, x[index.axes(x.shape)], dim, is_optional)


def _channels_last(x: Tensor, windows: Sequence[Window]) -> Tensor:
    """Where the windows take the positions as they come, those make vectors too."""
    is_plain = all((w.taps, w.stride, w.padding) == (1, 1, 0) for w in windows)
    return _reordered(x, 1, is_optional=is_plain and _has_vectors(x.shape[2:]))


def _ordered(items: Sequence[_T], has_channels_last: bool) -> tuple[_T, ...]:
    """Moves the channel from before the taps to after them."""
    return (*items[1:], items[0]) if has_channels_last else tuple(items)


def _channel_first(at: Indices, has_channels_last: bool) -> Indices:
    return (at[-1], *at[:-1]) if has_channels_last else at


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
    geometry = (per_dimension(v, x.rank - 2) for v in (stride, padding, dilation))
    windows = [
        transposed_windows(*each) if transposed else [Window(*each)]
        for each in zip(*geometry, weight.shape[2:], out.shape[2:], strict=True)
    ]

    has_channels_last = _takes_channels_last(x, groups)
    if is_unrolled := _is_unrolled(x, groups, weight.shape[2:]):
        weight = _reordered(weight, 0, is_optional=False)
    elif has_channels_last:
        x = _channels_last(x, [each[0] for each in windows])
        weight = _reordered(weight, 0 if transposed else 1, sizes.product(weight.shape[2:]) == 1)

    def biased(value: Scalar, channel: Index) -> Scalar:
        return value if bias is None else value + bias[(channel,)].to(value.dtype)

    def part(chosen: Sequence[Window]) -> Phased:
        total = _products(x, weight, out.shape[1], chosen, transposed, groups, has_channels_last)
        return lambda n, channel, *rest: biased(total(n, channel, *rest), channel)

    if not any(isinstance(each[0], Phases) for each in windows):
        whole, phase = part([each[0] for each in windows]), (index.ZERO,) * len(windows)
        result = out.of(lambda at: whole(at[0], at[1], phase, at[2:]))
        if is_unrolled and isinstance(result, Map):
            return Materialized(result.shape, result.dtype, result.body)
        return result
    zero = scalar.as_scalar(0, out.dtype)
    return _interleaved(out, windows, part, lambda channel: biased(zero, channel))


def _interleaved(
    out: Meta,
    windows: Sequence[Sequence[Window]],
    part: Callable[[Sequence[Window]], Phased],
    untouched: Callable[[Index], Scalar],
) -> Tensor:
    """Stores each part phase by phase, as its GEMM gives it, and picks from those."""
    rank = len(windows)

    def stored(chosen: Sequence[Window]) -> Tensor:
        shape = (*out.shape[:2], *(w.phases for w in chosen), *(w.outputs for w in chosen))
        at = index.axes(shape)
        value = part(chosen)(at[0], at[1], at[2 : 2 + rank], at[2 + rank :])
        return Materialized(shape, out.dtype, value.to(out.dtype))

    parts = {chosen: stored(chosen) for chosen in itertools.product(*windows)}

    def picked(chosen: tuple[Window, ...]) -> Tensor:
        """Right where those windows are. One map of all parts could run out of bindings."""
        dim = len(chosen)
        if dim == rank:

            def read(at: Indices) -> Scalar:
                located = (window.locate(i) for window, i in zip(chosen, at[2:], strict=True))
                phases, places, _ = zip(*located, strict=True)
                return parts[chosen][(*at[:2], *phases, *places)]

            return out.of(read)
        options = {window: picked((*chosen, window)) for window in windows[dim]}

        def element(at: Indices) -> Scalar:
            found = untouched(at[1]).to(out.dtype)
            for window, option in options.items():
                found = where(window.locate(at[2 + dim])[2], option[at], found)
            return found

        return out.of(element)

    return picked(())


def _products(
    x: Tensor,
    weight: Tensor,
    channels: Size,
    windows: Sequence[Window],
    transposed: bool,
    groups: Size,
    has_channels_last: bool,
) -> Phased:
    """Groups and phases are the batch, output channels the rows, and the rest the columns."""
    inputs, outputs = x.shape[1] // groups, channels // groups

    def kernel(batch: Indices, row: Indices, k: Indices) -> Scalar:
        k = _channel_first(k, has_channels_last)
        taps = (w.tap(*at) for w, *at in zip(windows, batch[1:], k[1:], strict=True))
        if transposed:
            return weight[(batch[0] * inputs + k[0], row[0], *taps)]
        return weight[(batch[0] * outputs + row[0], k[0], *taps)]

    def patch(batch: Indices, column: Indices, k: Indices) -> Scalar:
        k = _channel_first(k, has_channels_last)
        place = [column[0], batch[0] * inputs + k[0]]
        is_hit: Scalar = scalar.TRUE
        for window, *at in zip(windows, batch[1:], column[1:], k[1:], strict=True):
            source, meets = window.source(*at)
            place.append(source)
            is_hit &= meets
        return where(is_hit, padded(x, place, 0), 0)

    shapes = [
        (groups, *(window.phases for window in windows)),
        (outputs,),
        (x.shape[0], *(window.outputs for window in windows)),
        _ordered((inputs, *(window.taps for window in windows)), has_channels_last),
    ]
    if _is_unrolled(x, groups, weight.shape[2:]):

        def unrolled(n: Index, c: Index, phases: Indices, at: Indices) -> Scalar:
            batch, taps = (c // outputs, *phases), (range(sizes.example(w.taps)) for w in windows)
            ks = (tuple(map(index.as_index, k)) for k in itertools.product([0], *taps))
            return _dot([(kernel(batch, (c % outputs,), k), patch(batch, (n, *at), k)) for k in ks])

        return unrolled
    gemm = Contraction(shapes, kernel, patch, of_products())
    return lambda n, c, phases, at: gemm((c // outputs, *phases), [c % outputs], (n, *at))


def _dot(pairs: Sequence[tuple[Scalar, Scalar]], counts: Sequence[Scalar] = ()) -> Scalar:
    """The sum of the pairs' products. After the first, only of those that `counts` holds for."""
    total = pairs[0][0] * pairs[0][1]
    for number, pair in enumerate(pairs[1:], 1):
        added = scalar.apply("add_product", total, *pair)
        total = where(counts[number], added, total) if counts else added
    return total


def _depthwise_gradient(
    out: Meta, coarse: Tensor, fine: Tensor, windows: Sequence[Window]
) -> Tensor:
    """A sum for each tap and channel, whose terms are runs of positions along the last dimension.

    The taps along that dimension then read nearly the same elements, and can share the loads.
    """
    if fine.dtype in _HALVES:
        coarse, fine = (_reordered(each, 1, is_optional=False) for each in (coarse, fine))
    *others, width = coarse.shape[2:]
    run, multiplier = sizes.run_length(width, LONGEST_RUN), coarse.shape[1] // fine.shape[1]

    def element(row: Indices, inner: Indices) -> Scalar:
        (*taps, channel), (n, *lead, number) = row, inner
        places = [(*lead, number * run + offset) for offset in range(run)]

        def pair(at: Indices) -> tuple[Scalar, Scalar]:
            met = (
                w.source(index.ZERO, *each)[0] for w, *each in zip(windows, at, taps, strict=True)
            )
            return (
                coarse[(n, channel, *lead, at[-1].within(width))],
                padded(fine, [n, channel // multiplier, *met], 0),
            )

        return _dot(list(map(pair, places)), [scalar.in_range(at[-1], width) for at in places])

    runs = (coarse.shape[0], *others, (width + run - 1) // run)
    total = high_ir.reduce("add", (*out.shape[2:], out.shape[0]), runs, element)
    return out.of(lambda at: total[(*at[2:], at[0])])


def _kernel_gradient(
    out: Meta, coarse: Tensor, fine: Tensor, geometry: Sequence[Sequence[Size]], groups: Size
) -> Tensor:
    """Each position of `coarse` meets a patch of `fine`. Samples with positions are summed."""
    rows, columns = coarse.shape[1] // groups, fine.shape[1] // groups
    by_dim = (per_dimension(v, fine.rank - 2) for v in geometry)
    windows = [Window(*each) for each in zip(*by_dim, out.shape[2:], coarse.shape[2:], strict=True)]
    is_depthwise = groups != 1 and fine.shape[1] == groups and 0 not in coarse.shape
    if is_depthwise and scalar.widened(fine.dtype) == torch.float32:
        return _depthwise_gradient(out, coarse, fine, windows)
    if has_channels_last := _takes_channels_last(fine, groups):
        fine = _channels_last(fine, windows)
    if _takes_channels_last(coarse, groups):
        coarse = _channels_last(coarse, ())

    def patch(group: Indices, column: Indices, k: Indices) -> Scalar:
        channel, *taps = _channel_first(column, has_channels_last)
        steps = zip(windows, k[1:], taps, strict=True)
        place = (window.source(index.ZERO, at, tap)[0] for window, at, tap in steps)
        return padded(fine, [k[0], group[0] * columns + channel, *place], 0)

    positions = (coarse.shape[0], *coarse.shape[2:])
    gemm = Contraction(
        [(groups,), (rows,), _ordered(out.shape[1:], has_channels_last), positions],
        lambda group, row, k: coarse[(k[0], group[0] * rows + row[0], *k[1:])],
        patch,
        of_products(),
    )
    return out.of(
        lambda at: gemm([at[0] // rows], [at[0] % rows], _ordered(at[1:], has_channels_last))
    )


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
