"""The windows of short-time Fourier transforms."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..registry import overloads_in
from .registry import aten, decomposes

Shape = Callable[..., Tensor]


def _window(packet: Any) -> Callable[[Shape], Shape]:
    """Registers a function of the place in the window, which runs from 0 to 1."""

    def register(shape: Shape) -> Shape:
        @decomposes(*overloads_in([packet]))
        def rule(length: int, periodic: bool = True, *parameters: float, **options: Any) -> Tensor:
            dtype = options.get("dtype") or torch.get_default_dtype()
            if length < 0 or not dtype.is_floating_point:
                raise RuntimeError(
                    f"{packet} got a length of {length} and {dtype}. "
                    "Fix: pass a length that is not negative, and a floating-point dtype."
                )
            if length < 2:
                return torch.ones(length, dtype=dtype, device=options.get("device"))
            wide = torch.promote_types(dtype, torch.float32)
            steps = torch.arange(length, dtype=wide, device=options.get("device"))
            return shape(steps / (length if periodic else length - 1), *parameters).to(dtype)

        return shape

    return register


@_window(aten.hamming_window)
def hamming(place: Tensor, alpha: float = 0.54, beta: float = 0.46) -> Tensor:
    return alpha - beta * torch.cos(2 * math.pi * place)


@_window(aten.hann_window)
def hann(place: Tensor) -> Tensor:
    return hamming(place, 0.5, 0.5)


@_window(aten.blackman_window)
def blackman(place: Tensor) -> Tensor:
    return hamming(place, 0.42, 0.5) + 0.08 * torch.cos(4 * math.pi * place)


@_window(aten.bartlett_window)
def bartlett(place: Tensor) -> Tensor:
    return 2 * torch.minimum(place, 1 - place)


@_window(aten.kaiser_window)
def kaiser(place: Tensor, beta: float = 12.0) -> Tensor:
    return torch.i0(2 * beta * (place * (1 - place)).sqrt()) / place.new_full((), beta).i0()
