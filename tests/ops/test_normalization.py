"""softmax, the norms and dropout."""

import pytest
import torch
import torch.nn.functional as F

from support.helpers import FLOATS, INF, NAN, check, check_exact, each_dtype, layouts, sample


def row_ops(x):
    return {
        "softmax": x.softmax(-1),
        "layer_norm": F.layer_norm(x, x.shape[-1:]),
        "rms_norm": F.rms_norm(x, x.shape[-1:], eps=1e-6),
    }


@each_dtype(FLOATS)
def test_softmax_over_every_dimension(dtype):
    def fn(x):
        return {
            "each dimension": [x.softmax(dim) for dim in (0, 1, -1)],
            "widened": F.softmax(x, -1, dtype=torch.float32),
            "log_softmax": x.log_softmax(1),
            "0-d": x[0, 0, 0].softmax(0),
            "no rows": x[:0].softmax(-1),
        }

    check(fn, sample(5, 7, 9, dtype=dtype), terms=9)


@each_dtype(FLOATS)
def test_softmax_of_extreme_rows(dtype):
    x = sample(7, 70, dtype=dtype)
    x[0] += 30_000
    x[1] -= 30_000
    x[2, :65] = x[3] = -INF
    x[4, 3], x[5, 69] = INF, NAN
    x[6] = torch.finfo(dtype).min
    check(lambda x: x.softmax(-1), x, terms=70)


@pytest.mark.parametrize("length", [1, 3, 64, 257, 768, 1024, 4096, 5003, 70_001])
def test_row_lengths(length):
    check(row_ops, sample(3, length), in_float64=True, terms=length)


def test_many_short_rows():
    check(row_ops, sample(3001, 12), in_float64=True, terms=12)


@each_dtype(FLOATS)
def test_strided_inputs(dtype):
    def fn(inputs):
        return {name: (x.softmax(1), F.layer_norm(x, (37,))) for name, x in inputs.items()}

    check(fn, layouts(5, 37, dtype), terms=37)


@each_dtype(FLOATS)
def test_layer_norm(dtype):
    def fn(x, weight, bias):
        return {
            "affine": F.layer_norm(x, (33,), weight[0], bias[0]),
            "weight only": F.layer_norm(x, (33,), weight[1], eps=0.1),
            "two dimensions": F.layer_norm(x, (5, 33), weight, bias),
            "after a residual": F.layer_norm(x + bias, (33,), weight[0], bias[0], eps=1e-12),
            "no rows": F.layer_norm(x[:0], (33,)),
        }

    check(fn, *(sample(*shape, dtype=dtype) for shape in [(3, 5, 33), (5, 33), (5, 33)]), terms=165)


def test_layer_norm_far_from_zero():
    # The mean is known to an ulp of 1,000. E[x^2] - E[x]^2 would lose a thousand times more.
    x = sample(4, 512) + 1000
    check(lambda x: F.layer_norm(x, (512,)), x, in_float64=True, ulps=1000, terms=1)


def test_norms_of_constant_and_nan_rows():
    x = torch.tensor([[0.0] * 8, [2.0] * 8, [NAN] + [1.0] * 7, [1.0, -1.0] * 4])
    check(row_ops, x, terms=8)


def test_float16_norms_do_not_overflow():
    check(row_ops, 3000 * sample(3, 257, dtype=torch.float16), in_float64=True, terms=257)


@each_dtype(FLOATS)
def test_rms_norm(dtype):
    def fn(x, weight):
        wide = x.float()
        return {
            "weighted": F.rms_norm(x, (33,), weight[0], eps=1e-5),
            "default eps": F.rms_norm(x, (33,)),
            "two dimensions": F.rms_norm(x, (5, 33), weight, eps=0.1),
            "by hand": weight * (wide * (wide.pow(2).mean(-1, True) + 1e-6).rsqrt()).to(dtype),
        }

    check(fn, sample(3, 5, 33, dtype=dtype), sample(5, 33, dtype=dtype), terms=165)


@each_dtype(FLOATS)
def test_batch_norm_in_eval(dtype):
    def fn(x, mean, variance, weight, bias):
        channels_last = x.contiguous(memory_format=torch.channels_last)
        return {
            "affine": F.batch_norm(x, mean, variance, weight, bias),
            "plain": F.batch_norm(x, mean, variance, eps=0.1),
            "1-d": F.batch_norm(x[:, :, 0, 0], mean, variance, weight, bias),
            "channels last": F.batch_norm(channels_last, mean, variance, weight, bias),
        }

    mean, spread, weight, bias = (sample(5, dtype=dtype) for _ in range(4))
    check(fn, sample(2, 5, 7, 3, dtype=dtype), mean, spread.abs() + 0.5, weight, bias, terms=4)


def test_batch_norm_in_training_updates_its_statistics():
    check(torch.nn.BatchNorm2d(5), sample(4, 5, 7, 3) + 1, terms=84)


@each_dtype(FLOATS)
def test_dropout_is_the_identity_in_eval(dtype):
    def fn(x):
        return F.dropout(x, 0.5, training=False) * 2, F.dropout(x + 1, 0.0, training=True)

    check_exact(fn, sample(5, 7, dtype=dtype))


@pytest.mark.sweep(1)
@each_dtype(FLOATS)
@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format], ids=str)
def test_a_long_group_norm_pools_the_moments_of_its_channels(layout, dtype):
    x = (sample(2, 8, 65, 64) + 5 * sample(8, 1, 1)).to(dtype).contiguous(memory_format=layout)

    def fn(x):
        return F.group_norm(x, 2), *torch.var_mean(x.reshape(2, 2, 4, -1), (2, 3))

    check(fn, x, in_float64=True, terms=x[0].numel() // 2)
