"""Convolutions whose sizes and channel counts are symbols, as they are on the device."""

import pytest
import torch
import torch.nn.functional as F

from support.helpers import whole
from support.on_device import check_on_device


@pytest.mark.sweep(1)
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("is_depthwise", [False, True])
def test_a_strided_convolution_and_its_gradients(is_depthwise, dtype):
    def fn(x, weight):
        x, weight = x.detach().requires_grad_(), weight.detach().requires_grad_()
        with torch.enable_grad():
            y = F.conv2d(x, weight, stride=2, padding=1, groups=x.shape[1] // weight.shape[1])
        return y.detach(), *torch.autograd.grad(y, (x, weight), y.detach().sign())

    for channels, height, width in (8, 6, 7), (8 if is_depthwise else 3, 5, 4):
        x = whole(2, channels, height, width, dtype=dtype, bound=1)
        weight = whole(8, 1 if is_depthwise else channels, 3, 3, dtype=dtype, bound=1)
        check_on_device(fn, x, weight, ulps=0)
