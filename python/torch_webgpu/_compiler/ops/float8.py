"""Converts between float32 and the 8-bit floats, which differ in digits and special values."""

import functools
import math
from dataclasses import dataclass

import torch

from ..._torch import private
from ..ir.scalar import Scalar, apply, as_scalar, bitcast, where

_DIGITS, _BIAS = 23, 127


@dataclass(frozen=True)
class Format:
    """It is read off eager's own conversions, since releases disagree on what an overflow gives."""

    #: The value of each byte.
    values: tuple[float, ...]
    #: The bytes for a NaN, for too large a number, for infinity and for a negative zero.
    nan: int
    overflow: int
    infinity: int
    negative_zero: int

    @staticmethod
    @functools.cache
    def of(dtype: torch.dtype) -> "Format":
        with private.unset_fake_temporarily():
            values = torch.arange(256, device="cpu").byte().view(dtype).float().tolist()
            edges = [math.nan, torch.finfo(torch.float32).max, math.inf, -0.0]
            codes = torch.tensor(edges, dtype=torch.float32, device="cpu").to(dtype)
            return Format(tuple(values), *codes.view(torch.uint8).tolist())

    @property
    def _magnitude_mask(self) -> int:
        return 0x7F if self.values[0xC0] < 0 else 0xFF

    @property
    def _digits(self) -> int:
        return (self.values.index(2) - self.values.index(1)).bit_length() - 1

    @property
    def _rebias(self) -> int:
        """What a normal number's byte lacks of the leading bits of its float32."""
        return (_BIAS << self._digits) - self.values.index(1)

    @property
    def _largest(self) -> int:
        return self.values.index(max(filter(math.isfinite, self.values)))

    def decode(self, byte: Scalar) -> Scalar:
        """The byte may come with its sign extended."""
        size = byte & self._magnitude_mask
        value = bitcast((size + self._rebias) << (_DIGITS - self._digits))
        if self.values[0] == 0:
            subnormal = size.to(torch.float32) * self.values[1]
            value = where(size < 1 << self._digits, subnormal, value)
        else:
            value = where(size.eq(0), self.values[0], value)
        if math.inf in self.values:
            value = where(size.eq(self.values.index(math.inf)), math.inf, value)
        if self._magnitude_mask == 0x7F:
            value = where(byte < 0, -value, value)
        if math.isnan(self.values[0x80]):
            return where(byte.eq(-0x80), math.nan, value)
        return where(size > self._largest + (math.inf in self.values), math.nan, value)

    def encode(self, x: Scalar) -> Scalar:
        """Rounds to the nearest, and a tie to the even byte."""
        bits, dropped = bitcast(x) & 0x7FFFFFFF, _DIGITS - self._digits
        # With no digits after the point, the leading one is always odd, so ties go up.
        is_odd = (bits >> dropped) & 1 if self._digits else as_scalar(1, torch.int32)
        size = ((bits + (is_odd + (1 << dropped - 1) - 1)) >> dropped) - self._rebias
        if self.values[0] == 0:
            steps = apply("round", abs(x) * (1 / self.values[1])).to(torch.int32)
            size = where(abs(x) < self.values[1 << self._digits], steps, size)
        else:
            size = where(bits.eq(1 << dropped - 1), 0, size)
        size = where(size > self._largest, self.overflow, size)
        size = where(x.is_nan(), self.nan, where(abs(x).eq(math.inf), self.infinity, size))
        if self._magnitude_mask == 0xFF:
            return size
        signed = where(size.eq(0), self.negative_zero, size | 0x80)
        return where(bitcast(x) < 0, signed, size)
