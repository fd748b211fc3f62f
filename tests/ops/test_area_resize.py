"""Resizing by pixel area."""

import pytest
import torch
import torch.nn.functional as F

from support.helpers import NAN, check, sample


@pytest.mark.skipif(
    not hasattr(torch.ops.aten, "_upsample_inter_area2d"), reason="an older PyTorch"
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_shrinking_growing_and_both(dynamic):
    def fn(x):
        sizes = [(3, 4), (7, 3), (14, 1), (20, 31), (6, 20), (28, 5), (58, 9)]
        factors = [0.3, 0.5, 1.7, (0.6, 2.0)]
        return [
            *(F.interpolate(x, size, mode="inter-area") for size in sizes),
            *(F.interpolate(x, scale_factor=factor, mode="inter-area") for factor in factors),
        ]

    x = sample(2, 3, 14, 9)
    x[0, 0, 4, 3] = NAN
    check(fn, x.contiguous(memory_format=torch.channels_last), terms=16, dynamic=dynamic)
