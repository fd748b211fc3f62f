"""Which input positions and taps make each output position of a convolution, along one dimension.

A transposed convolution of stride `s` is `s` plain convolutions, one for each remainder of the
output position. Each such phase has its own subset of the taps, so no product meets the zeros that
the textbook form puts between the inputs.
"""

import math
from dataclasses import dataclass

from ..ir import index, scalar
from ..ir.index import Index
from ..ir.scalar import Scalar, in_range, position
from ..ir.sizes import Size


@dataclass(frozen=True)
class Window:
    """A plain convolution's. It has one phase."""

    stride: Size
    padding: Size
    dilation: Size
    #: Of each phase.
    taps: Size
    outputs: Size
    phases: int = 1

    def tap(self, phase: Index, step: Index) -> Index:
        """The place in the weight of a phase's tap number `step`."""
        return step

    def source(self, phase: Index, at: Index, step: Index) -> tuple[Index, Scalar]:
        """The input position that the tap meets, which may be out of range, and whether it does."""
        return at * self.stride + step * self.dilation - self.padding, scalar.TRUE

    def locate(self, at: Index) -> tuple[Index, Index, Scalar]:
        """The phase of an output position, its place in that, and whether the phase is here."""
        return index.ZERO, at, scalar.TRUE


class _Spread(Window):
    """A transposed convolution's in one phase, as if the input were spread out by the stride."""

    def source(self, phase: Index, at: Index, step: Index) -> tuple[Index, Scalar]:
        spread = at + self.padding - step * self.dilation
        if self.stride == 1:
            return spread, scalar.TRUE
        # Whole strides are added, since only an index that is not negative can be divided.
        lead = self.taps * self.dilation
        spread = spread + lead * self.stride
        return spread // self.stride - lead, position(spread % self.stride).eq(0)


@dataclass(frozen=True)
class Phases(Window):
    """Those of a transposed convolution that start at the taps from `first` on."""

    stride: int
    padding: int
    dilation: int
    first: int = 0

    @property
    def _common(self) -> int:
        return math.gcd(self.stride, self.dilation)

    def tap(self, phase: Index, step: Index) -> Index:
        return phase + self.first + step * (self.stride // self._common)

    def source(self, phase: Index, at: Index, step: Index) -> tuple[Index, Scalar]:
        lead = -(-self.padding // self.stride)
        reach = (phase + self.first) * self.dilation - self.padding + lead * self.stride
        shift = reach // self.stride - lead + step * (self.dilation // self._common)
        return at - shift, scalar.TRUE

    def locate(self, at: Index) -> tuple[Index, Index, Scalar]:
        common, rest = self._common, (at + self.padding) % self.stride
        period = self.stride // common
        # The tap that solves `tap · dilation = rest`, modulo the stride.
        tap = rest // common * pow(self.dilation // common, -1, period) % period
        is_here = in_range(tap - self.first, self.phases) & in_range(rest % common, 1)
        phase = index.ZERO if self.phases == 1 else (tap - self.first).within(self.phases)
        return phase, at // self.stride, is_here


def transposed_windows(
    stride: Size, padding: Size, dilation: Size, taps: Size, outputs: Size
) -> list[Window]:
    """One or two, since phases differ by at most one tap. Some positions may be in neither."""
    if stride == 1 or not (
        isinstance(stride, int)
        and isinstance(padding, int)
        and isinstance(dilation, int)
        and isinstance(taps, int)
    ):
        return [_Spread(stride, padding, dilation, taps, outputs)]
    period = stride // math.gcd(stride, dilation)
    each, longer = divmod(taps, period)
    length = (outputs + stride - 1) // stride
    return [
        Phases(stride, padding, dilation, count, length, phases, first)
        for count, phases, first in [(each + 1, longer, 0), (each, period - longer, longer)]
        if count and phases
    ]
