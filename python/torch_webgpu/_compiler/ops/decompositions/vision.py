"""The arguments that torchvision's kernels refuse, and that tracing lets through."""

import sys
from typing import Any

import torch
from torch import Tensor

from ...._torch.private import keep_outcome
from .arguments import Check


def is_loaded() -> bool:
    # A miss in `torch.ops` is slow.
    return "torchvision" in sys.modules and hasattr(torch.ops.torchvision, "deform_conv2d")


def checks() -> dict[Any, Check]:
    """For the ops that exist only once torchvision has been imported."""
    ops = torch.ops.torchvision
    return {
        ops.deform_conv2d.default: _deform_conv2d,
        ops.nms.default: lambda boxes, scores, threshold: _one_dtype("nms", boxes, scores),
        ops.roi_align.default: _regions,
        ops.roi_pool.default: _regions,
    }


def _one_dtype(op: str, *tensors: Tensor) -> None:
    if len(dtypes := {each.dtype for each in tensors}) > 1 or not tensors[0].is_floating_point():
        raise RuntimeError(
            f"{op} takes tensors of one floating dtype, but got {sorted(map(str, dtypes))}. "
            "Fix: convert them with .to()."
        )


def _regions(x: Tensor, rois: Tensor, *_: Any) -> None:
    _one_dtype("Pooling over regions", x, rois)
    if x.dim() != 4 or rois.dim() != 2:
        raise RuntimeError(
            f"Expected images as [N, C, H, W] and regions as [K, 5], but got {list(x.shape)} and "
            f"{list(rois.shape)}. Fix: add the missing dimensions."
        )


def _deform_conv2d(
    x: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *options: Any
) -> None:
    *geometry, groups, offset_groups, use_mask = options
    _one_dtype("deform_conv2d", x, weight, offset, *[mask] * use_mask)
    counts = *geometry[:2], *geometry[4:], groups, offset_groups
    if (x.dim(), weight.dim()) != (4, 4) or any(
        keep_outcome(each < 0) for each in (*geometry[2:4], *(n - 1 for n in counts))
    ):
        raise RuntimeError(
            "deform_conv2d takes an input and a weight of 4 dimensions, positive strides, "
            "dilations and groups, and no negative padding. Fix: correct its arguments."
        )
    places = [
        (size + 2 * padding - dilation * (taps - 1) - 1) // stride + 1
        for size, taps, (stride, padding, dilation) in zip(
            x.shape[2:], weight.shape[2:], (geometry[::2], geometry[1::2]), strict=True
        )
    ]
    taps = offset_groups * weight.shape[2] * weight.shape[3]
    outputs, inputs = weight.shape[0] // groups * groups, weight.shape[1] * groups
    expected = {
        "input": (x, [x.shape[0], inputs // offset_groups * offset_groups, *x.shape[2:]]),
        "weight": (weight, [outputs, x.shape[1] // groups, *weight.shape[2:]]),
        "offset": (offset, [x.shape[0], 2 * taps, *places]),
        "mask": (mask, [x.shape[0], taps, *places] if use_mask else mask.shape),
        "bias": (bias, [outputs]),
    }
    for name, (tensor, shape) in expected.items():
        pairs = zip(tensor.shape, shape, strict=False)
        if tensor.dim() != len(shape) or any(keep_outcome(a != b) for a, b in pairs):
            raise RuntimeError(
                f"deform_conv2d got {name} of shape {list(map(int, tensor.shape))}, where the "
                f"other arguments need {list(map(int, shape))}. Fix: make the shapes agree."
            )
