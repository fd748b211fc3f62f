"""Chooses how temporaries lie in memory.

A convolution's GEMM runs over channels, and within one over all samples' positions. Stored in
that order, its result is a plain matrix for its own stores and for the next convolution's loads.
"""

from collections.abc import Iterable

from ..ir import sizes
from ..ir.enums import Family
from ..ir.high_ir import Tensor
from .group import Group


def gemm_layouts(groups: Iterable[Group]) -> dict[Tensor, sizes.Shape]:
    """The strides at which GEMMs walk their results, where those keep each row whole.

    Other readers then find the same neighbours as in a contiguous tensor.
    """
    return {
        tensor: member.strides
        for group in groups
        if group.family == Family.GEMM
        for tensor, member in group.members.items()
        if member.strides[-1:] == (1,)
    }
