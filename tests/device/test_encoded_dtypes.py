"""The 8-bit floats and the wider unsigned integers, and fake quantization."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_webgpu
from support.helpers import INF, NAN, check, check_exact, compile_whole, each_dtype, wide_integers
from support.on_device import check_on_device

pytestmark = pytest.mark.sweep(0)

FLOAT8 = [
    pytest.param(torch.float8_e4m3fn, marks=pytest.mark.slice),
    torch.float8_e4m3fnuz,
    torch.float8_e5m2,
    torch.float8_e5m2fnuz,
    torch.float8_e8m0fnu,
]
UNSIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


@each_dtype(FLOAT8)
def test_every_float8_and_every_tie_between_two(dtype):
    every = torch.arange(256).byte().view(dtype)
    values = every.float()
    ties = values[1:] / 2 + values[:-1] / 2
    x = torch.cat([values, ties, *(ties.nextafter(ties * scale) for scale in (0, 2))])
    x = torch.cat([x[x.abs() > 1e-37], torch.tensor([0, -0.0, 1e-20, -1e9, INF, -INF, NAN])])
    wide, narrow = compile_whole(lambda every, x: (every.float(), x.to(dtype)))(every, x)
    torch.testing.assert_close(wide, values, rtol=0, atol=0, equal_nan=True)
    assert narrow.view(torch.uint8).tolist() == x.to(dtype).view(torch.uint8).tolist()


def test_float8_moves_as_bits():
    def fn(x, ids):
        moved = torch.cat([x.t()[1:], x.t()[ids]]).clone()
        return moved.view(torch.int8), torch.full_like(x, 3).float(), (x == 0.3), x.isnan()

    x = torch.arange(256).byte().view(16, 16).view(torch.float8_e5m2)
    check_exact(
        lambda x, ids: fn(x.view(torch.float8_e5m2), ids), x.view(torch.uint8), torch.arange(3)
    )
    check_on_device(
        lambda x, ids: fn(x.view(torch.float8_e5m2), ids), x.view(torch.uint8), torch.arange(3)
    )


class Float8Linear(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(24, 64).to(torch.float8_e4m3fn), requires_grad=False)
        self.register_buffer("scale", torch.rand(24, 1))

    def forward(self, x):
        return F.linear(x, self.weight.float() * self.scale)


def test_a_float8_weight_is_never_stored_wide(tmp_path):
    model, x = Float8Linear(), torch.randn(1, 64)
    torch.testing.assert_close(compile_whole(model)(x), model(x))
    assert torch_webgpu.compiler.log.last_log["kernels"] == 1
    torch_webgpu.export(model, (x,), tmp_path / "model")
    torch.testing.assert_close(torch_webgpu.load(tmp_path / "model")(x), model(x))
    with pytest.raises(NotImplementedError, match=r"float8_e5m2\. Fix:"):
        torch_webgpu.export(nn.Flatten(0), (x.to(torch.float8_e5m2),), tmp_path / "other")


def test_a_scaled_product():
    def fn(a, b, *scales):
        a, b = (each.to(torch.float8_e4m3fn) for each in (a, b))
        return torch._scaled_mm(a, b.t(), *scales, out_dtype=torch.float32)

    check(fn, torch.randn(16, 32), torch.randn(16, 32), torch.rand(()), torch.rand(()), terms=32)


@each_dtype(UNSIGNED)
def test_unsigned(dtype):
    def fn(bits):
        x, y = bits.view(dtype), bits.flip(0).view(dtype)
        kept = x * y, x & y, x.sort(stable=True)[0], torch.cat([x[1:], y])
        kept = *kept, bits.long().to(dtype), torch.full_like(x, 7)
        return x.float(), x.long(), x.sum(), x == 1, [each.view(bits.dtype) for each in kept]

    bits = wide_integers(50, UNSIGNED[dtype])
    check_exact(fn, bits)
    check_on_device(fn, bits, ulps=0)


def fake_quantized(x, scale, zero):
    x, learnt = x.detach().requires_grad_(), [e.float().requires_grad_() for e in (scale * 1, zero)]
    results = (
        torch.fake_quantize_per_tensor_affine(x, 0.1, 3, 0, 15),
        torch.fake_quantize_per_tensor_affine(x, scale[:1], zero[:1], -8, 7),
        torch.fake_quantize_per_channel_affine(x, scale, zero, 1, -8, 7),
        torch._fake_quantize_learnable_per_tensor_affine(x, *(e[:1] for e in learnt), -8, 7, 0.5),
        torch._fake_quantize_learnable_per_channel_affine(x, *learnt, 1, -8, 7, 0.5),
    )
    return results, torch.autograd.grad(sum((each * each).sum() for each in results), (x, *learnt))


def test_fake_quantization():
    x, scale = torch.randn(4, 3, 5), torch.rand(3) / 4 + 0.1
    zero = torch.tensor([1, -2, 0], dtype=torch.int32)
    check_on_device(fake_quantized, x, scale, zero, terms=60)
    check_exact(lambda x: torch.fake_quantize_per_tensor_affine(x, 0.1, 3, 0, 15), x)
    check_exact(
        lambda *each: torch.fake_quantize_per_channel_affine(*each, 1, -8, 7), x, scale, zero
    )


@pytest.mark.parametrize("is_symmetric", [False, True])
@pytest.mark.parametrize("channels", [1, 3])
def test_an_observer_tracks_its_range(channels, is_symmetric):
    def fn(batches):
        on, count = batches.new_ones(1, dtype=torch.int64), int(channels == 1)
        least, most = (batches.new_full((count,), each) for each in (INF, -INF))
        state = least, most, batches.new_ones(1), batches.new_zeros(1, dtype=torch.int32)
        options = 0.25, -128, 127, 0, channels > 1, is_symmetric
        return [
            torch.fused_moving_avg_obs_fake_quant(x, on, on, *state, *options) for x in batches
        ], state

    check_on_device(fn, torch.randn(3, 3, 7), ulps=8)
