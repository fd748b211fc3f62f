"""Ops whose result has a known size, but whose loops are as long as their data asks.

Each function here is PyTorch code. From an op's arguments it gives the lengths of those loops, and
the lowering gets the longest as `bound`. It gives `None` if the arguments settle that without data.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..ops.special.polynomials import RECURRENCES


def _bin_sizes(rois: Tensor, scale: float, height: int, width: int, margin: int = 0) -> Tensor:
    edges = rois.to(torch.promote_types(rois.dtype, torch.float32)) * scale
    down, across = (edges[:, side + 2] - edges[:, side] + margin for side in (2, 1))
    return torch.maximum(down / height, across / width).ceil()


def _samples(_: Tensor, rois: Tensor, scale: float, height: int, width: int, *rest: Any) -> Any:
    return None if rest[-2] > 0 else _bin_sizes(rois, scale, height, width)


def _window(x: Tensor, rois: Tensor, scale: float, height: int, width: int) -> Tensor:
    """Rounding may widen a region by two pixels, and a bin may straddle one more."""
    sizes = _bin_sizes(rois, scale, height, width, margin=2).clamp(min=1) + 1
    return sizes.clamp(max=torch.sym_max(*x.shape[2:]))


def _degrees(x: Any, n: Any) -> Tensor | None:
    return n if isinstance(n, Tensor) else None


LOOP_LENGTHS: dict[str, Callable[..., Tensor | None]] = {
    "torchvision.roi_align": _samples,
    "torchvision._roi_align_backward": _samples,
    "torchvision.roi_pool": _window,
    **{f"aten.special_{name}": _degrees for name in RECURRENCES},
}


def longest(lengths: Tensor) -> Tensor:
    """It is at least one, even of no lengths."""
    finite = lengths.flatten().float().nan_to_num(0, 0, 0).clamp(max=2**30)
    return torch.constant_pad_nd(finite.int(), (0, 1), 1).amax()
