"""Guards on the dynamic lengths of Fourier transforms. Only their speed rests on these."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ...._torch import private
from ..complex_valued.radices import LONGEST_STAGE, SHORT
from .registry import aten


def guards(*, may_fix: bool) -> dict[Any, Callable[..., Any]]:
    """Rules that leave the ops whole. With `may_fix` a power of two gets a program of its own."""

    def guard(x: Tensor, dims: Sequence[int], *rest: Any, gives_real: bool = False) -> Any:
        lengths = [x.shape[dim] for dim in dims]
        for length in [*lengths[:-1], rest[-1]] if gives_real else lengths:
            example = private.example_value(length) if isinstance(length, torch.SymInt) else None
            if example is not None and example < SHORT:
                private.keep_outcome(length <= LONGEST_STAGE)
            elif example is not None and may_fix and example.bit_count() == 1:
                int(length)
        return NotImplemented

    return {
        aten._fft_c2c.default: guard,
        aten._fft_r2c.default: guard,
        aten._fft_c2r.default: functools.partial(guard, gives_real=True),
    }
