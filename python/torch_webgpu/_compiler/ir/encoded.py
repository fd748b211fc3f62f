"""Tensors of a dtype that no kernel stores: the 8-bit floats, and the wider unsigned integers.

Each is a tensor of the signed integers with the same bytes, so the passes never see one.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import torch

from .high_ir import Source, Tensor


@dataclass(frozen=True, eq=False, repr=False)
class Encoded(Tensor):
    bits: Tensor


@dataclass(frozen=True, eq=False, repr=False)
class Bits(Source):
    """The buffer of an encoded argument."""

    stands_for: torch.dtype = field(kw_only=True)
