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
        "A view of storage outside its input is refused, since only the input is uploaded.",
        "as_strided.partial_views",
        is_partial=True,
    ),
    Known(
        "In place, a target that is smaller than the result is refused, where the CPU resizes it.",
        "addbmm",
        is_partial=True,
        modes="eager-inplace",
    ),
    Known(
        "Of the ops on CSR matrices, only conversions and plain products are supported.",
        "sparse.mm.reduce sparse.sampled_addmm",
    ),
    Known(
        "These have no form for complex numbers.",
        "linalg.ldl_factor linalg.ldl_factor_ex linalg.ldl_solve logcumsumexp",
        is_partial=True,
        modes=".*complex64",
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
