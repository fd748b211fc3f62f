"""The gradient of `interpolate`, which a compiled graph derives but eager autograd dispatches."""

import pytest
import torch
import torch.nn.functional as F

from support.helpers import sample
from support.on_device import check_on_device

MODES = [
    ("nearest", 1, None),
    ("nearest", 2, None),
    ("nearest-exact", 3, None),
    ("linear", 1, True),
    ("bilinear", 2, False),
    ("trilinear", 3, False),
    ("bicubic", 2, False),
    ("bicubic", 2, True),
]


@pytest.mark.parametrize(("mode", "rank", "aligned"), MODES)
def test_the_gradient_of_interpolate(mode, rank, aligned):
    def gradient(x, weights, **how):
        x = x.detach().requires_grad_()
        y = F.interpolate(x, mode=mode, align_corners=aligned, **how)
        return torch.autograd.grad(y, x, weights[tuple(map(slice, y.shape))].contiguous())

    x, weights = sample(2, 3, *(5, 4, 3)[:rank]), sample(2, 3, *[10] * rank)
    for how in ({"scale_factor": 2}, {"scale_factor": 1.7}, {"size": (3, 9, 1)[:rank]}):
        # A pixel's place is rounded at its own size, up to 5, and that error is a weight's too.
        rise = check_on_device(lambda *args, how=how: gradient(*args, **how), x, weights, terms=64)
        assert rise["dispatches"] > 0
