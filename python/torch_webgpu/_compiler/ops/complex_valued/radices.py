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


@functools.lru_cache(4096)
def _cheapest(length: int) -> tuple[int, ...] | None:
    if length == 1:
        return ()
    factors = (r for r in range(2, min(length, LARGEST_RADIX) + 1) if length % r == 0)
    splits = ((r, *rest) for r in factors if (rest := _cheapest(length // r)) is not None)
    return min(splits, key=lambda split: sum(split) + _PASS_COST * len(split), default=None)


def is_smooth(length: Size) -> bool:
    """Whether the Low IR has a transform of this length, which takes prime factors up to 13."""
    return (
        isinstance(length, int)
        and 2 < length <= 2**28
        and pow(2 * 3 * 5 * 7 * 11 * 13, 28, length) == 0
    )


def radices(length: Size) -> list[Size] | None:
    """It is `None` for a length that takes Bluestein's algorithm."""
    if not isinstance(length, int):
        return [length] if sizes.example(length) < SHORT else None
    split = _cheapest(length)
    # With an even one last, the Nyquist term of a real signal is exactly real.
    return None if split is None else sorted(split, key=lambda radix: (radix % 2 == 0, -radix))


def radices_covering(least: Size) -> list[Size]:
    """Those of some length from `least` to twice that. A dynamic radix may turn out to be 1."""
    if isinstance(least, int):
        unit = 1 << max(least.bit_length() - 4, 0)
        return radices(-(-least // unit) * unit) or [least]
    *capped, last = ((least + unit - 1) // unit for unit in (1, SHORT, SHORT**2, SHORT**3))
    return [*(sizes.minimum(each, SHORT) for each in capped), last]
