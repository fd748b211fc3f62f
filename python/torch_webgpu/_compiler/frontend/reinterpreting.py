"""Views that read their base's memory in another way: as parts, as pairs, conjugated or negated."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..._torch.private import flip_sign_bit


@dataclass(frozen=True)
class Reading:
    """How a tensor gets its values from its memory."""

    dtype: torch.dtype
    is_conj: bool
    is_neg: bool

    @staticmethod
    def of(x: Tensor) -> "Reading":
        return Reading(x.dtype, x.is_conj(), x.is_neg())

    @property
    def width(self) -> int:
        """The reals in an element."""
        return 2 if self.dtype.is_complex else 1

    def reals(self, x: Tensor) -> Tensor:
        """The memory of a tensor that was traced with this reading.

        A gradient may come conjugated or negated where the trace had a plain one.
        """
        plain = self._flipped(x).resolve_conj().resolve_neg()
        return torch.view_as_real(plain) if plain.is_complex() else plain

    def view(self, reals: Tensor, shape: list[int], strides: list[int], start: int) -> Tensor:
        """`start` counts reals from the first of `reals`."""
        offset = int(reals.storage_offset()) + start
        if not self.dtype.is_complex:
            return self._flipped(reals.as_strided(shape, strides, offset))
        pairs = reals.as_strided([*shape, 2], [*(2 * step for step in strides), 1], offset)
        return self._flipped(torch.view_as_complex(pairs))

    def _flipped(self, x: Tensor) -> Tensor:
        x = x.conj() if self.is_conj else x
        return flip_sign_bit(x) if self.is_neg else x
