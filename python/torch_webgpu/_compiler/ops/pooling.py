"""Max and average pooling, in two and three dimensions. ATen pools one dimension as two."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..ir import high_ir, index, scalar, sizes
from ..ir.enums import ReduceOp
from ..ir.high_ir import Tensor
from ..ir.index import Index, Indices
from ..ir.scalar import Scalar, apply, in_range, position, where
from ..ir.sizes import Shape, Size
from .common import count, per_dimension, reshaped
from .registry import Meta, aten, lowers
from .scattering import summed

#: A window of up to this many taps is written out, so that it fuses like a pointwise op.
MOST_UNROLLED_TAPS = 9

#: For an output's coordinate and a tap: the input's coordinate, and whether the window has it.
Tap = Callable[[Index, Index], tuple[Index, Scalar]]


def over_window(
    reduce_op: ReduceOp, shape: Shape, window: Shape, element: Callable[[Indices, Indices], Scalar]
) -> Callable[[Indices], Scalar]:
    """`element(at, tap)` combined over the taps of a window, as a function of `at`."""
    fixed = [size for size in window if isinstance(size, int)]
    if len(fixed) < len(window) or math.prod(fixed) > MOST_UNROLLED_TAPS:
        return high_ir.reduce(reduce_op, shape, window, element).__getitem__
    taps = [tuple(map(index.as_index, tap)) for tap in itertools.product(*map(range, fixed))]
    return lambda at: functools.reduce(
        functools.partial(apply, reduce_op), (element(at, tap) for tap in taps)
    )


class Windows:
    """The part of `x` that each element of a result pools."""

    def __init__(self, x: Tensor, shape: Shape, window: Shape, taps: Sequence[Tap]) -> None:
        self._x, self._shape, self._window, self._taps = x, shape, window, taps
        self._lead = x.rank - len(window)

    def _locate(self, at: Indices, tap: Indices) -> tuple[list[Index], Scalar]:
        place: list[Index] = []
        is_real: Scalar = scalar.TRUE
        for dim, locate in enumerate(self._taps, self._lead):
            i, is_in_window = locate(at[dim], tap[dim - self._lead])
            is_real &= is_in_window & in_range(i, self._x.shape[dim])
            place.append(i.within(self._x.shape[dim]))
        return place, is_real

    def reduce(
        self, reduce_op: ReduceOp, outside: float, of: Callable[[Indices, Scalar, Scalar], Scalar]
    ) -> Callable[[Indices], Scalar]:
        """Combines `of(at, value, its position in the plane)` over the real taps of each window."""

        def element(at: Indices, tap: Indices) -> Scalar:
            place, is_real = self._locate(at, tap)
            number = position(index.flatten(place, self._x.shape[self._lead :]))
            return where(is_real, of(at, self._x[(*at[: self._lead], *place)], number), outside)

        return over_window(reduce_op, self._shape, self._window, element)

    def total(self) -> Callable[[Indices], Scalar]:
        return self.reduce("add", 0, lambda at, value, number: value)

    def maximum(self, outs: Sequence[Meta]) -> tuple[Tensor, Tensor]:
        """Eager takes the first of equal maxima, but the last NaN."""
        dtype = self._x.dtype
        lowest = -math.inf if dtype.is_floating_point else torch.iinfo(dtype).min
        best = outs[0].of(self.reduce("max", lowest, lambda at, value, number: value))

        def rank(at: Indices, value: Scalar, number: Scalar) -> Scalar:
            return where(value.is_nan(), -1 - number, where(value.eq(best[at]), number, 2**31 - 1))

        first = self.reduce("min", 2**31 - 1, rank)
        return best, outs[1].of(lambda at: where(first(at) < 0, -1 - first(at), first(at)))


def _sliding(
    x: Tensor, out: Meta, dims: int, *geometry: Sequence[Size]
) -> tuple[Windows, list[tuple[Size, ...]]]:
    """The windows, and for each dimension its kernel size, stride, padding and dilation."""
    kernel, stride, *rest = geometry
    by_dim = list(
        zip(*(per_dimension(v, dims) for v in (kernel, stride or kernel, *rest)), strict=True)
    )

    def tap(step: Size, pad: Size, gap: Size) -> Tap:
        return lambda i, offset: (i * step + offset * gap - pad, scalar.TRUE)

    window = tuple(size for size, *_ in by_dim)
    return Windows(x, out.shape, window, [tap(*each[1:]) for each in by_dim]), by_dim


def _max_pool(
    dims: int,
    outs: Sequence[Meta],
    x: Tensor,
    kernel_size: Sequence[Size],
    stride: Sequence[Size] = (),
    padding: Sequence[Size] = (0,),
    dilation: Sequence[Size] = (1,),
    ceil_mode: bool = False,
) -> tuple[Tensor, Tensor]:
    return _sliding(x, outs[0], dims, kernel_size, stride, padding, dilation)[0].maximum(outs)


def _avg_pool(
    dims: int,
    out: Meta,
    x: Tensor,
    kernel_size: Sequence[Size],
    stride: Sequence[Size] = (),
    padding: Sequence[Size] = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    windows, by_dim = _sliding(x, out, dims, kernel_size, stride, padding, (1,))
    total = windows.total()
    divisor = _divisor(x, by_dim, count_include_pad, divisor_override)
    return out.of(lambda at: total(at) / divisor(at))


def _divisor(
    x: Tensor, by_dim: Sequence[tuple[Size, ...]], count_include_pad: bool, override: int | None
) -> Callable[[Indices], Scalar]:
    """What the sum of each window is divided by."""
    dims, wide = len(by_dim), scalar.widened(x.dtype)

    def element(at: Indices) -> Scalar:
        if override is not None:
            return scalar.as_scalar(override, wide)
        lengths = []
        for i, size, (kernel, step, pad, _) in zip(
            at[-dims:], x.shape[-dims:], by_dim, strict=True
        ):
            start, margin = position(i * step - pad), pad if count_include_pad else 0
            end = apply("min", start + position(kernel), position(size + margin))
            lengths.append(end - apply("max", start, position(-margin)))
        return math.prod(lengths[1:], start=lengths[0]).to(wide)

    return element


def _avg_pool_backward(
    dims: int,
    out: Meta,
    grad: Tensor,
    x: Tensor,
    kernel_size: Sequence[Size],
    stride: Sequence[Size],
    padding: Sequence[Size],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Tensor:
    """Each input gathers from the windows that hold it, last first, so it needs no atomics."""
    _, by_dim = _sliding(x, out, dims, kernel_size, stride, padding, (1,))
    divisor = _divisor(x, by_dim, count_include_pad, divisor_override)
    shares = high_ir.compute(grad.shape, scalar.widened(x.dtype), lambda at: grad[at] / divisor(at))

    return out.of(Windows(shares, out.shape, *_holders(by_dim)).total())


def _holders(by_dim: Sequence[tuple[Size, ...]]) -> tuple[Shape, list[Tap]]:
    """The sliding windows that hold each input, as the taps of a window over the result."""

    def tap(kernel: Size, step: Size, pad: Size) -> Tap:
        return lambda i, back: (
            (i + pad) // step - back,
            in_range((i + pad) % step + back * step, kernel),
        )

    window = tuple((kernel + step - 1) // step for kernel, step, *_ in by_dim)
    return window, [tap(*each[:3]) for each in by_dim]


def _sliding_max_pool_backward(dims: int, out: Meta, grad: Tensor, x: Tensor, *args: Any) -> Tensor:
    """If few windows hold an input, it gathers from them, which needs no atomics and fuses."""
    *geometry, _, places = args
    by_dim = _sliding(x, out, dims, *geometry)[1]
    window, taps = _holders(by_dim)
    holders = sizes.product(window)
    is_few = isinstance(holders, int) and holders <= MOST_UNROLLED_TAPS
    if not is_few or any(gap != 1 for *_, gap in by_dim):
        return _max_pool_backward(dims, out, grad, x, places)

    def share(at: Indices, value: Scalar, window: Scalar) -> Scalar:
        assert isinstance(window, scalar.Position)
        source = (*at[:-dims], *index.unflatten(window.index, grad.shape[-dims:]))
        own = position(index.flatten(at[-dims:], x.shape[-dims:]))
        return where(places[source].to(torch.int32).eq(own), value, 0)

    return out.of(Windows(grad, out.shape, window, taps).reduce("add", 0, share))


def _max_pool_backward(dims: int, out: Meta, grad: Tensor, x: Tensor, *args: Any) -> Tensor:
    """The last argument holds the place of each maximum in its plane."""
    places, plane = args[-1], sizes.product(x.shape[-dims:])
    flat = summed(
        (*x.shape[:-dims], plane),
        out.dtype,
        grad.shape,
        lambda at: (*at[:-dims], scalar.checked(places[at], plane)),
        grad.__getitem__,
    )
    return reshaped(flat, out.shape)


def _adaptive_bounds(i: Index, size: Size, count: Size) -> tuple[Index, Index]:
    return i * size // count, (i * size + (size + count - 1)) // count


def _adaptive(x: Tensor, out: Meta, dims: int) -> Windows:
    def tap(size: Size, count: Size) -> Tap:
        def locate(i: Index, offset: Index) -> tuple[Index, Scalar]:
            start, end = _adaptive_bounds(i, size, count)
            is_even = sizes.exact_quotient(size, count) is not None
            return start + offset, scalar.TRUE if is_even else position(start + offset) < position(
                end
            )

        return locate

    pairs = list(zip(x.shape[-dims:], out.shape[-dims:], strict=True))
    window = tuple(
        sizes.exact_quotient(size, count) or size // (count or 1) + 2 for size, count in pairs
    )
    return Windows(x, out.shape, window, [tap(*pair) for pair in pairs])


def _adaptive_avg_pool(dims: int, out: Meta, x: Tensor, output_size: Any) -> Tensor:
    total = _adaptive(x, out, dims).total()
    return out.of(lambda at: _averaged(total(at), at[-dims:], x.shape, out.shape))


def _averaged(value: Scalar, window: Indices, whole: Shape, pooled: Shape) -> Scalar:
    for dim in range(-len(window), 0):
        start, end = _adaptive_bounds(window[dim], whole[dim], pooled[dim])
        value = value / position(end - start).to(value.dtype)
    return value


def _adaptive_avg_pool_backward(dims: int, out: Meta, grad: Tensor, x: Tensor) -> Tensor:
    """The windows that hold an input are those that pooling in the other direction gives it."""

    def share(at: Indices) -> Scalar:
        return _averaged(grad[at], at[-dims:], x.shape, grad.shape)

    shares = high_ir.compute(grad.shape, scalar.widened(grad.dtype), share)
    return out.of(_adaptive(shares, out, dims).total())


def _fractional_max_pool(
    dims: int,
    outs: Sequence[Meta],
    x: Tensor,
    kernel: Sequence[Size],
    output_size: Any,
    samples: Tensor,
) -> tuple[Tensor, Tensor]:
    """A sample for each plane and dimension shifts the evenly spaced starts of its windows."""
    shape, lead = outs[0].shape, x.rank - dims
    window = per_dimension(kernel, dims)

    def start(at: Indices, dim: int) -> Index:
        # Two dimensions list their samples last first.
        column = index.as_index(1 - dim if dims == 2 else dim)
        sample = samples[(index.ZERO,) * (2 - lead) + (*at[:lead], column)]
        room, last, i = x.shape[lead + dim] - window[dim], shape[lead + dim] - 1, at[lead + dim]
        pace = (count(room, sample.dtype) / count(last, sample.dtype)).to(x.dtype)
        moved = ((position(i).to(sample.dtype) + sample).to(x.dtype) * pace).to(x.dtype)
        first = moved.to(torch.int32) - (sample * pace).to(x.dtype).to(torch.int32)
        return scalar.indirect(
            where(position(i).eq(position(last)), position(room), first), room + 1
        )

    class Shifted(Windows):
        def _locate(self, at: Indices, tap: Indices) -> tuple[list[Index], Scalar]:
            return [start(at, dim) + tap[dim] for dim in range(dims)], scalar.TRUE

    return Shifted(x, shape, window, ()).maximum(outs)


def _adaptive_max_pool(
    dims: int, outs: Sequence[Meta], x: Tensor, output_size: Any
) -> tuple[Tensor, Tensor]:
    return _adaptive(x, outs[0], dims).maximum(outs)


_BY_NAME: dict[str, Callable[..., Any]] = {
    "max_pool{}d_with_indices": _max_pool,
    "max_pool{}d_with_indices_backward": _sliding_max_pool_backward,
    "avg_pool{}d": _avg_pool,
    "avg_pool{}d_backward": _avg_pool_backward,
    "_adaptive_avg_pool{}d": _adaptive_avg_pool,
    "_adaptive_avg_pool{}d_backward": _adaptive_avg_pool_backward,
    "adaptive_max_pool{}d": _adaptive_max_pool,
    "adaptive_max_pool{}d_backward": _max_pool_backward,
    "fractional_max_pool{}d": _fractional_max_pool,
    "fractional_max_pool{}d_backward": _max_pool_backward,
}
for (_name, _lower), _dims in itertools.product(_BY_NAME.items(), (2, 3)):
    lowers(getattr(aten, _name.format(_dims)))(functools.partial(_lower, _dims))
