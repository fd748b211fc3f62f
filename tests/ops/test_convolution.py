"""conv2d and pooling."""

import pytest
import torch
import torch.nn.functional as F

from support.helpers import FLOATS, INF, NAN, NUMBERS, check, check_exact, each_dtype, sample, whole

# The shape of the input, the shape of the weight, and the options.
CONVOLUTIONS = {
    "plain": ((2, 3, 9, 11), (5, 3, 3, 3), {}),
    "pointwise": ((2, 16, 7, 7), (24, 16, 1, 1), {}),
    "pointwise with a stride": ((1, 8, 9, 9), (16, 8, 1, 1), {"stride": 2}),
    "stem": ((1, 3, 33, 31), (16, 3, 7, 7), {"stride": 2, "padding": 3}),
    "uneven": ((2, 3, 9, 11), (4, 3, 2, 5), {"stride": (1, 3), "padding": (2, 1)}),
    "dilated": ((1, 4, 13, 12), (6, 4, 3, 3), {"dilation": (2, 3), "padding": 2}),
    "same": ((1, 3, 8, 9), (4, 3, 3, 5), {"padding": "same"}),
    "more padding than kernel": ((1, 2, 3, 3), (3, 2, 2, 2), {"padding": 3}),
    "groups": ((2, 6, 7, 7), (9, 2, 3, 3), {"groups": 3, "padding": 1}),
    "depthwise": ((2, 5, 9, 9), (5, 1, 3, 3), {"groups": 5, "stride": 2, "padding": 1}),
    "depthwise, doubled": ((1, 4, 6, 6), (8, 1, 3, 3), {"groups": 4}),
    "patches": ((1, 3, 32, 32), (20, 3, 16, 16), {"stride": 16}),
    "one output pixel": ((1, 7, 5, 5), (3, 7, 5, 5), {}),
    "many channels": ((2, 130, 7, 7), (67, 130, 3, 3), {"padding": 1}),
    "no batch dimension": ((3, 6, 7), (4, 3, 3, 3), {}),
}


@pytest.mark.parametrize(("shape", "kernel", "options"), CONVOLUTIONS.values(), ids=CONVOLUTIONS)
def test_conv2d(shape, kernel, options):
    def fn(x, weight, bias):
        return F.conv2d(x, weight, bias, **options)

    check_exact(fn, whole(*shape), whole(*kernel), whole(kernel[0]))


@each_dtype(NUMBERS)
def test_conv2d_dtypes(dtype):
    def fn(x, weight):
        return F.conv2d(x, weight, padding=1), F.conv2d(x, weight[:, :1], stride=2, groups=3)

    check_exact(fn, whole(2, 3, 7, 5, dtype=dtype), whole(3, 3, 3, 3, dtype=dtype))


def test_conv2d_layouts():
    def fn(x, channels_last, weight):
        return {
            "channels last": F.conv2d(channels_last, weight, padding=1),
            "sliced": F.conv2d(x[:, :, 1:, ::2], weight[1:]),
            "no images": F.conv2d(x[:0], weight),
        }

    x = whole(2, 4, 7, 9)
    check_exact(fn, x, x.contiguous(memory_format=torch.channels_last), whole(5, 4, 3, 3))


def test_padding_is_zero_after_fused_work():
    def fn(x, weight):
        return F.conv2d(x + 1, weight, padding=1), F.avg_pool2d(x + 1, 2, padding=1)

    check_exact(fn, whole(1, 2, 5, 5), whole(3, 2, 3, 3))


@each_dtype(FLOATS)
def test_residual_block(dtype):
    def fn(x, weight, mean, variance):
        return (F.batch_norm(F.conv2d(x, weight, padding=1), mean, variance) + x).relu()

    x, weight, mean = (sample(*shape, dtype=dtype) for shape in [(2, 8, 9, 9), (8, 8, 3, 3), (8,)])
    check(fn, x, weight, mean, mean.abs() + 1, in_float64=True, terms=72)


@each_dtype(NUMBERS)
def test_max_pool2d(dtype):
    def fn(x):
        return {
            "plain": F.max_pool2d(x, 2),
            "overlapping, padded": F.max_pool2d(x, 3, stride=2, padding=1),
            "uneven": F.max_pool2d(x, (2, 3), stride=(1, 2)),
            "dilated": F.max_pool2d(x, 3, stride=1, dilation=2),
            "ceil_mode": F.max_pool2d(x, 2, ceil_mode=True),
            "no batch dimension": F.max_pool2d(x[0], 3),
        }

    # All negative, so that padding with zeros would show.
    check_exact(fn, whole(2, 3, 9, 11, dtype=dtype, bound=50) - 60)


def test_max_pool2d_indices_nan_and_infinity():
    def fn(x):
        return F.max_pool2d(x, 3, stride=2, padding=1, return_indices=True)

    x = whole(2, 2, 9, 8)
    x[0, 0, 3, 3], x[0, 1, 0, 0], x[1, 0] = NAN, INF, -INF
    check_exact(fn, x)


@each_dtype(FLOATS)
def test_avg_pool2d(dtype):
    def fn(x):
        return {
            "plain": F.avg_pool2d(x, 2),
            "padded": F.avg_pool2d(x, 3, stride=2, padding=1),
            "padding not counted": F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
            "ceil_mode": F.avg_pool2d(x, (2, 3), ceil_mode=True),
            "ceil_mode, padded": F.avg_pool2d(x, 4, 3, 1, ceil_mode=True),
            "divisor": F.avg_pool2d(x, 2, divisor_override=3),
        }

    check(fn, whole(2, 3, 9, 11, dtype=dtype))


@each_dtype(FLOATS)
def test_adaptive_pooling(dtype):
    def fn(x):
        return {
            "global": F.adaptive_avg_pool2d(x, 1),
            "even": F.adaptive_avg_pool2d(x, (3, 5)),
            "uneven": F.adaptive_avg_pool2d(x, (4, 3)),
            "max": F.adaptive_max_pool2d(x, (3, 2)),
        }

    check(fn, whole(2, 3, 9, 10, dtype=dtype), terms=90)


def test_pooling_keeps_channels_last():
    x = whole(2, 5, 8, 6).contiguous(memory_format=torch.channels_last)
    check_exact(lambda x: (F.max_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 2)), x)
