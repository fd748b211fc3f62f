"""The OpInfo ops that are refused, and why. No op may crash or give a wrong answer."""

import re
from dataclasses import dataclass

from support.sweeping import Status


@dataclass(frozen=True)
class Known:
    reason: str
    #: Full names, separated by white space.
    names: str
    #: Whether only some samples are refused, so that a run which picks others passes.
    is_partial: bool = False
    #: Matches the names of the modes in which they are refused.
    modes: str = ".*"


KNOWN = [
    Known(
        "These rarer special functions have no lowering.",
        """
        igamma igammac special.airy_ai special.bessel_j0 special.bessel_j1 special.bessel_y0
        special.bessel_y1 special.chebyshev_polynomial_t special.chebyshev_polynomial_u
        special.chebyshev_polynomial_v special.chebyshev_polynomial_w special.hermite_polynomial_h
        special.hermite_polynomial_he special.laguerre_polynomial_l special.legendre_polynomial_p
        special.modified_bessel_k0 special.modified_bessel_k1 special.scaled_modified_bessel_k0
        special.scaled_modified_bessel_k1 special.shifted_chebyshev_polynomial_t
        special.shifted_chebyshev_polynomial_u special.shifted_chebyshev_polynomial_v
        special.shifted_chebyshev_polynomial_w special.spherical_bessel_j0 special.zeta
        """,
    ),
    Known(
        "A view of storage outside its input is refused, since only the input is uploaded.",
        "as_strided.partial_views",
        is_partial=True,
    ),
    Known("The result is uint64, which is not supported.", "hash_tensor"),
    Known(
        "The chunked form is a custom op of `torch.nn`, which has no lowering.",
        """
        nn.functional.linear_cross_entropy.chunked nn.functional.linear_cross_entropy.chunked_none
        """,
        is_partial=True,
    ),
]


def find(name, mode):
    return next((k for k in KNOWN if name in k.names.split() and re.fullmatch(k.modes, mode)), None)


def is_surprise(verdict):
    known = find(verdict.name, verdict.mode)
    if verdict.status is Status.REFUSED:
        return known is None
    if verdict.status is Status.PASS:
        return known is not None and not known.is_partial
    return verdict.status is not Status.UNTESTED
