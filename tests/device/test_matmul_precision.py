"""`torch.set_float32_matmul_precision`, compiled and on the device."""

import pytest
import torch

from support.helpers import INF, NAN, compile_whole, matmul_precision
from support.on_device import DEVICE


def relative_error(got, a, b):
    a, b = a.double(), b.double()
    return ((got.cpu() - a @ b).abs() / (a.abs() @ b.abs())).max()


@pytest.mark.parametrize("prepare", [lambda fn: fn, compile_whole], ids=["eager", "compiled"])
def test_high_keeps_range_and_infinities_and_highest_is_exact_again(prepare):
    multiply = prepare(lambda a, b: a @ b)
    scales = 2.0 ** torch.randint(-90, 90, (40,))
    a, b = torch.randn(70, 40) * scales, torch.randn(40, 72) / scales[:, None]
    odd, ones = torch.ones(70, 40), torch.ones(40, 72)
    odd[0, 0], odd[1, 1], odd[2, 2], odd[3, 3], ones[1, 1], ones[0, 2] = (
        INF,
        -INF,
        NAN,
        3.4e38,
        INF,
        0,
    )
    with matmul_precision("high"):
        # Each operand keeps 15 bits or more.
        assert relative_error(multiply(a.to(DEVICE), b.to(DEVICE)), a, b) < 2**-13
        special = multiply(odd.to(DEVICE), ones.to(DEVICE)).cpu()
    torch.testing.assert_close(special, odd @ ones, rtol=2**-13, atol=0, equal_nan=True)
    assert relative_error(multiply(a.to(DEVICE), b.to(DEVICE)), a, b) < 40 * 2**-24
