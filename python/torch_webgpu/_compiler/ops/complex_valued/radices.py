"""How the length of a Fourier transform is split into stages."""

import functools

from ...ir import sizes
from ...ir.sizes import Size

#: A prime up to this is one stage. A length with a larger factor takes Bluestein's algorithm.
LARGEST_RADIX = 127
#: A dynamic length that is traced below the first is one stage, and may grow up to the second.
SHORT, LONGEST_STAGE = 64, 256
#: A stage's pass over memory takes about as long as the arithmetic of this radix.
_PASS_COST = 48


#: A thread holds a butterfly of at most this many complex64 numbers, with no larger prime factor.
LARGEST_BUTTERFLY, LARGEST_PRIME = 32, 13


@functools.lru_cache(4096)
def _cheapest(length: int, largest: int = LARGEST_RADIX) -> tuple[int, ...] | None:
    if length == 1:
        return ()
    factors = (r for r in range(2, min(length, largest) + 1) if length % r == 0)
    splits = ((r, *rest) for r in factors if (rest := _cheapest(length // r, largest)) is not None)
    return min(splits, key=lambda split: sum(split) + _PASS_COST * len(split), default=None)


def _ordered(split: tuple[int, ...] | None) -> list[Size] | None:
    """With an even one last, the Nyquist term of a real signal is exactly real."""
    return None if split is None else sorted(split, key=lambda radix: (radix % 2 == 0, -radix))


def butterfly_radices(length: Size, bytes_a_real: int) -> list[Size] | None:
    """It is `None` for a length that cannot be done in butterflies."""
    if not isinstance(length, int) or _cheapest(length, LARGEST_PRIME) is None:
        return None
    return _ordered(_cheapest(length, LARGEST_BUTTERFLY * 4 // bytes_a_real))


def radices(length: Size) -> list[Size] | None:
    """It is `None` for a length that takes Bluestein's algorithm."""
    if not isinstance(length, int):
        return [length] if sizes.example(length) < SHORT else None
    return _ordered(_cheapest(length))


def radices_covering(least: Size) -> list[Size]:
    """Those of some length from `least` to twice that. A dynamic radix may turn out to be 1."""
    if isinstance(least, int):
        unit = 1 << max(least.bit_length() - 4, 0)
        return radices(-(-least // unit) * unit) or [least]
    *capped, last = ((least + unit - 1) // unit for unit in (1, SHORT, SHORT**2, SHORT**3))
    return [*(sizes.minimum(each, SHORT) for each in capped), last]
