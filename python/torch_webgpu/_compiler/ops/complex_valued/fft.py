"""Fourier transforms of any length.

In float32, a fixed length with small prime factors is a node of its own. Any other transform is a
few GEMMs. Its length is split into radices, and each stage multiplies by the DFT matrix of one
radix. After stages whose radices multiply to L, with M = n / L, the state is

    Y[k, j] = Σₜ x[t·M + j] · w_L^(t·k)        for k < L and j < M,

and a stage of radix r, with M' = M / r, gives

    Y'[q·L + k, j] = Σₛ w_r^(s·q) · (w_Lr^(s·k) · Y[k, s·M' + j]).

This is Stockham's order, which needs no bit reversal. The twiddle in brackets is applied as the
GEMM loads, and a complex product is a real one with twice the rows and twice the K. A length with a
large prime factor, or a dynamic one, becomes a convolution by Bluestein's algorithm.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

import torch

from ...ir import complex_ir, high_ir, index, scalar, sizes
from ...ir.complex_ir import IMAG, REAL, Complex, ComplexScalar
from ...ir.high_ir import Tensor
from ...ir.index import Index, Indices
from ...ir.scalar import Scalar, apply, in_range, position, where
from ...ir.sizes import Shape, Size
from ..common import Rows, count
from ..matmul import Contraction
from ..registry import Meta, aten
from .radices import is_smooth, radices, radices_covering
from .registry import lowers_complex
from .twiddles import root_of_unity

#: From the coordinates of a row, a place along it, and `REAL` or `IMAG`, to that part.
Signal: TypeAlias = Callable[[Indices, Index, Index], Scalar]
#: The same for the state between stages, with the two digits of k and with j.
_State: TypeAlias = Callable[[Indices, Index, Index, Index, Index], Scalar]
_Number = TypeVar("_Number", Scalar, ComplexScalar)


def _table(shape: Shape, element: Callable[[Indices], ComplexScalar]) -> Tensor:
    """Complex factors as the three planes -imag, real and imag, so that a product needs no sign."""

    def plane(at: Indices) -> Scalar:
        z, number = element(at[1:]), position(at[0])
        return where(number.eq(1), z.real, where(number.eq(0), -z.imag, z.imag))

    body = plane(index.axes((3, *shape)))
    return high_ir.compute((3, *shape), body.dtype, lambda _: body)


def _times(value: Callable[[Index], Scalar], table: Tensor, at: Indices, part: Index) -> Scalar:
    """One part of a product with an entry of a table."""
    return value(REAL) * table[(part + 1, *at)] + value(IMAG) * table[(part, *at)]


def _conjugated(value: Scalar, part: Index) -> Scalar:
    if part.terms:
        return where(position(part).eq(0), value, -value)
    return value if part is REAL else -value


def _only_real(value: Scalar, part: Index, condition: Scalar) -> Scalar:
    return value if part is REAL else where(condition & position(part).eq(1), 0, value)


def _is_own_mirror(k: Index, length: Size) -> Scalar:
    return position(k).eq(0) | position(k).eq(position(length - k))


@dataclass(frozen=True)
class _Transform:
    """Along one dimension."""

    rows: Shape
    length: Size
    dtype: torch.dtype
    is_forward: bool
    #: The result is divided by the length to this power.
    power: float = 0
    takes_real: bool = False
    gives_real: bool = False

    def __call__(self, x: Signal) -> Signal:
        if self.length == 1:
            return x
        if self._has_node(self.length):
            if self.length % 2 != 0 or not (self.takes_real or self.gives_real):
                return self._node(x)
            return self._of_reals(x) if self.takes_real else self._to_reals(x)
        split = radices(self.length)
        return self._bluestein(x) if split is None else self._stockham(x, split)

    def _has_node(self, length: Size) -> bool:
        return self.dtype == torch.float32 and is_smooth(length)

    def _directed(self, value: Scalar, part: Index) -> Scalar:
        """The inverse is the conjugate of the transform of the conjugate."""
        return value if self.is_forward else _conjugated(value, part)

    def _finished(self, pairs: Tensor) -> Signal:
        """From a node of the forward transform."""
        if self.power or self.takes_real or not self.is_forward:
            *_, place = axes = index.axes(pairs.shape)
            body = self._scaled(self._directed(pairs[axes], place % 2))
            if self.takes_real:
                body = _only_real(body, place % 2, _is_own_mirror(place // 2, self.length))
            pairs = high_ir.Map(pairs.shape, self.dtype, body)
        return lambda row, k, part: pairs[(*row, k * 2 + part)]

    def _node(self, x: Signal) -> Signal:
        shape = (*self.rows, 2 * self.length)
        *row, place = index.axes(shape)
        signal = self._directed(x(tuple(row), place // 2, place % 2), place % 2)
        return self._finished(high_ir.Fourier(shape, self.dtype, signal, takes_real=False))

    def _of_reals(self, x: Signal) -> Signal:
        """The node gives half of the transform, which mirrors itself."""
        shape, given = (*self.rows, self.length + 2), self.length // 2 + 1
        *row, place = index.axes(shape)
        signal = x(tuple(row), place % self.length, REAL)
        found = self._finished(high_ir.Fourier(shape, self.dtype, signal, takes_real=True))

        def result(row: Indices, k: Index, part: Index) -> Scalar:
            own = found(row, k.within(given), part)
            if k.lies_in(given):
                return own
            mirrored = found(row, (self.length - k).within(given), part)
            return where(in_range(k, given), own, _conjugated(mirrored, part))

        return result

    def _to_reals(self, x: Signal) -> Signal:
        """Neighbours in the result pair up as complex numbers, in a transform of half the length.

        That mirrors itself for the even ones, and does so with the other sign for the odd ones.
        """
        half = self.length // 2
        roots = _table((half,), lambda at: self._root(position(at[0]), self.length).times_i())

        def packed(row: Indices, k: Index, part: Index) -> Scalar:
            own, mirrored = (
                ComplexScalar(*(x(row, each, p) for p in (REAL, IMAG))) for each in (k, half - k)
            )
            even, odd = own + mirrored.conj(), own - mirrored.conj()
            return self._scaled(even.part(part) + _times(odd.part, roots, (k,), part))

        found = _Transform(self.rows, half, self.dtype, self.is_forward)._node(packed)
        return lambda row, j, _: found(row, j // 2, j % 2)

    def _root(self, step: Scalar, order: Size) -> ComplexScalar:
        root = root_of_unity(step, order, self.dtype)
        return root.conj() if self.is_forward else root

    def _roots(self, rows: Sequence[Index], order: Size) -> ComplexScalar:
        """The root to the power of the product of two coordinates."""
        dtype = torch.int32 if sizes.at_most(order, 2**28) else torch.int64
        return self._root(position(rows[0]).to(dtype) * position(rows[1]).to(dtype), order)

    def _scaled(self, z: _Number) -> _Number:
        if not self.power:
            return z
        if isinstance(self.length, int):
            return z * float(self.length**-self.power)
        size = count(self.length, self.dtype)
        return z * (1 / (size if self.power == 1 else apply("sqrt", size)))

    def _matrix(self, shape: Shape, is_last: bool) -> Tensor:
        """The DFT matrix by q, the part that it gives, s, and the part that it takes."""

        def element(at: Indices) -> Scalar:
            q, gives, s, takes = at
            root = self._roots((q, s), shape[2])
            root, turn = self._scaled(root) if is_last else root, position(gives - takes)
            return where(turn.eq(0), root.real, where(turn.eq(1), root.imag, -root.imag))

        return high_ir.compute(shape, self.dtype, element)

    def _stockham(self, x: Signal, split: Sequence[Size]) -> Signal:
        """k has two digits: `low` from the first stage, and `high` from all later ones.

        The transform of a real signal mirrors itself, so only half of the low digits are computed.
        """
        first = split[0]
        lows = first // 2 + 1 if self.takes_real else first
        state = self._first_stage(x, first, lows, sizes.product(split[1:]))
        highs: Size = 1
        for number, radix in enumerate(split[1:], 2):
            left = sizes.product(split[number:])
            state = self._stage(state, radix, (left, highs, lows), first)
            highs *= radix

        def result(row: Indices, k: Index, part: Index) -> Scalar:
            high, low = (index.ZERO, k) if highs == 1 else (k // first, k % first)
            own = state(row, index.ZERO, high, low.within(lows), part)
            if low.lies_in(lows):
                return own
            mirrored = state(row, index.ZERO, highs - 1 - high, (first - low).within(lows), part)
            return where(in_range(low, lows), own, _conjugated(mirrored, part))

        return result

    def _first_stage(self, x: Signal, radix: Size, lows: Size, left: Size) -> _State:
        gives, takes = 1 if left == 1 and self.gives_real else 2, 1 if self.takes_real else 2
        matrix = self._matrix((lows, gives, radix, takes), left == 1)
        product = Contraction(
            [(), (*self.rows, left), (lows, gives), (radix, takes)],
            lambda _, row, k: x(row[:-1], k[0] * left + row[-1], k[1]),
            lambda _, column, k: matrix[(*column, *k)],
        )
        return lambda row, j, high, low, part: product((), (*row, j), (low, part))

    def _stage(self, before: _State, radix: Size, shape: Shape, first: Size) -> _State:
        """`shape` counts j after this stage, and the digits of k before it."""
        left, highs, lows = shape
        gives = 1 if left == 1 and self.gives_real else 2
        matrix = self._matrix((radix, gives, radix, 2), left == 1)
        twiddles = _table(
            (radix, highs, lows),
            lambda at: self._roots((at[0], at[1] * first + at[2]), first * highs * radix),
        )

        def twiddled(_: Indices, column: Indices, k: Indices) -> Scalar:
            (*row, j, high, low), (s, part) = column, k
            value = functools.partial(before, tuple(row), s * left + j, high, low)
            return _times(value, twiddles, (s, high, low), part)

        product = Contraction(
            [(), (radix, gives), (*self.rows, *shape), (radix, 2)],
            lambda _, row, k: matrix[(*row, *k)],
            twiddled,
        )
        if left != 1 or self.takes_real:
            return lambda row, j, high, low, part: product(
                (), (high // highs, part), (*row, j, high % highs, low)
            )
        # In the order of a result's memory. As a map and no view, it can be the GEMM's epilogue.
        in_order = (*self.rows, radix, highs, lows, gives)
        *row, q, high, low, part = index.axes(in_order)
        body = product((), (q, part), (*row, index.ZERO, high, low))
        found = high_ir.Map(in_order, self.dtype, body)
        return lambda row, j, high, low, part: found[(*row, high // highs, high % highs, low, part)]

    def _bluestein(self, x: Signal) -> Signal:
        """With c[j] = w^(j²/2), the transform is c · ((c · x) convolved with conj c)."""
        length, split = self.length, radices_covering(2 * self.length - 1)
        padded = sizes.product(split)

        def transformed(x: Signal, rows: Shape, is_forward: bool) -> Signal:
            power = 0 if is_forward else 1
            transform = _Transform(rows, padded, self.dtype, is_forward, power)
            return transform._node(x) if self._has_node(padded) else transform._stockham(x, split)

        def chirp(j: Scalar) -> ComplexScalar:
            return self._root(j.to(torch.int64) * j.to(torch.int64), 2 * length)

        def tap(at: Indices) -> Scalar:
            distance = apply("min", position(at[0]), position(padded - at[0]))
            return where(distance < position(length), chirp(distance).conj().part(at[1]), 0)

        taps = high_ir.compute((padded, 2), self.dtype, tap)
        response = transformed(lambda _, j, part: taps[j, part], (), is_forward=True)
        gains = _table(
            (padded,),
            lambda at: self._scaled(ComplexScalar(*(response((), at[0], p) for p in (REAL, IMAG)))),
        )
        chirps = _table((length,), lambda at: chirp(position(at[0])))

        def modulated(row: Indices, j: Index, part: Index) -> Scalar:
            inside = j.within(length)
            value = _times(functools.partial(x, row, inside), chirps, (inside,), part)
            return where(in_range(j, length), value, 0)

        def filtered(row: Indices, k: Index, part: Index) -> Scalar:
            return _times(functools.partial(spectrum, row, k), gains, (k,), part)

        spectrum = transformed(modulated, self.rows, is_forward=True)
        convolved = transformed(filtered, self.rows, is_forward=False)

        def result(row: Indices, k: Index, part: Index) -> Scalar:
            value = _times(functools.partial(convolved, row, k), chirps, (k,), part)
            return _only_real(value, part, _is_own_mirror(k, length)) if self.takes_real else value

        return result


def _along(x: Tensor, dim: int, out: Meta, normalization: int, is_forward: bool) -> Tensor:
    """Between two complex tensors, from a real one, or to one. `out` may hold half a spectrum."""
    rows, dtype = Rows(x.shape, dim), scalar.widened(out.dtype.to_real())
    gives_real = not out.dtype.is_complex
    length, given = (out if gives_real else x).shape[dim], x.shape[dim]

    def signal(row: Indices, j: Index, part: Index) -> Scalar:
        at = rows.element(row, [j])
        if isinstance(x, Complex):
            return x.at(at).part(part)
        return _only_real(x[at], part, scalar.TRUE)

    def whole_spectrum(row: Indices, k: Index, part: Index) -> Scalar:
        own, mirrored = (signal(row, each.within(given), part) for each in (k, length - k))
        value = where(position(k) <= position(length - k), own, _conjugated(mirrored, part))
        return _only_real(value, part, _is_own_mirror(k, length))

    takes_real = not isinstance(x, Complex)
    transform = _Transform(
        rows.shape, length, dtype, is_forward, normalization / 2, takes_real, gives_real
    )
    found = transform(whole_spectrum if gives_real else signal)

    def part(which: Index) -> Tensor:
        return high_ir.compute(
            out.shape, out.dtype.to_real(), lambda at: found(rows.row(at), at[dim], which)
        )

    return part(REAL) if gives_real else complex_ir.of_parts(part(REAL), part(IMAG))


@lowers_complex(aten._fft_c2c.default)
def complex_to_complex(
    out: Meta, x: Tensor, dims: Sequence[int], normalization: int, is_forward: bool
) -> Tensor:
    """`normalization` is 0, 1 or 2, to divide by nothing, by the length's root or by the length."""
    if 0 in out.shape:
        return complex_ir.zeros(out.shape, out.dtype)
    for dim in dims:
        x = _along(x, dim, out, normalization, is_forward)
    return x


@lowers_complex(aten._fft_r2c.default)
def real_to_complex(
    out: Meta, x: Tensor, dims: Sequence[int], normalization: int, is_onesided: bool
) -> Tensor:
    if 0 in out.shape:
        return complex_ir.zeros(out.shape, out.dtype)
    spectrum = _along(x, dims[-1], out, normalization, True)
    return complex_to_complex(out, spectrum, dims[:-1], normalization, True)


@lowers_complex(aten._fft_c2r.default)
def complex_to_real(
    out: Meta, x: Tensor, dims: Sequence[int], normalization: int, last_length: Size
) -> Tensor:
    if 0 in out.shape:
        return complex_ir.zeros(out.shape, out.dtype)
    half = complex_to_complex(Meta(x.shape, x.dtype), x, dims[:-1], normalization, False)
    return _along(half, dims[-1], out, normalization, False)
