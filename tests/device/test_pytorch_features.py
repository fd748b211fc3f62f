"""Parts of PyTorch that ask more of a device than its ops."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.profiler import ProfilerActivity, profile

from support.helpers import compile_whole, counted, whole
from support.on_device import DEVICE, assert_same, check_on_device


def test_lazy_modules_are_moved_before_they_have_a_shape():
    model = nn.Sequential(nn.LazyConv1d(3, 2), nn.LazyBatchNorm1d(), nn.LazyLinear(2)).to(DEVICE)
    x = torch.randn(4, 2, 5)
    with counted() as rise:
        result = model(x.to(DEVICE))
    assert rise["dispatches"] > 0
    assert_same(result, model.cpu()(x), terms=16, ulps=16)


class Packed(torch.Tensor):
    """Says that it has two values to a byte."""

    @property
    def shape(self):
        return torch.Size((self.size(0), 2 * self.size(1)))


def test_a_subclass_that_redefines_its_shape():
    def run(device):
        x = torch.arange(12, dtype=torch.uint8).view(3, 4).as_subclass(Packed).to(device)
        x[1:].add_(x[0])
        results = [x.t().clone(), x >> 1, torch.cat([x] * 5), x.zero_()]
        assert {type(each) for each in results} == {Packed}
        return [each.cpu().tolist() for each in results]

    with counted() as rise:
        assert run(DEVICE) == run("cpu")
    assert rise["dispatches"] > 0


def test_a_subclass_that_wraps_tensors():
    from torch.testing._internal.two_tensor import TwoTensor

    def run(x, y):
        pair = TwoTensor(x, y).requires_grad_()
        (gradient,) = torch.autograd.grad(pair.square().sum(), pair)
        return gradient.a, gradient.b

    assert check_on_device(run, whole(3), whole(3))["dispatches"] > 0


IMAGE_OPS = {
    "conv": lambda x, w: F.conv2d(x, w),
    "conv of a plain input": lambda x, w: F.conv2d(x.contiguous(), w),
    "transposed conv": lambda x, w: F.conv_transpose2d(x, w.contiguous()),
    "compiled conv": lambda x, w: compile_whole(lambda: F.conv2d(x, w))(),
    "conv backward": lambda x, w: torch.nn.grad.conv2d_input(x.shape, w, F.conv2d(x, w)),
    "batch norm": lambda x, w: F.batch_norm(x, None, None, training=True),
    "max pool": lambda x, w: F.max_pool2d(x, 2),
    "average pool": lambda x, w: F.adaptive_avg_pool2d(F.avg_pool2d(x, 2, 1), 2),
    "nearest": lambda x, w: F.interpolate(x, scale_factor=2),
    "bilinear": lambda x, w: F.interpolate(x, scale_factor=2, mode="bilinear"),
    "pad": lambda x, w: F.pad(x, (1, 1, 1, 1)),
    "group norm": lambda x, w: F.group_norm(x, 2),
}


@pytest.mark.parametrize("name", IMAGE_OPS)
def test_channels_last_results(name):
    inputs = [
        whole(*shape).contiguous(memory_format=torch.channels_last)
        for shape in [(2, 8, 5, 6), (8, 8, 3, 3)]
    ]
    expected = IMAGE_OPS[name](*inputs)
    with counted() as rise:
        result = IMAGE_OPS[name](*(each.to(DEVICE) for each in inputs))
    assert_same(result, expected, terms=60)
    assert result.stride() == expected.stride() and rise["dispatches"] > 0


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("mask_check", [True, False])
@torch.no_grad()
def test_an_encoder_with_padding(mask_check):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    model, x = nn.TransformerEncoder(layer, 2, mask_check=mask_check).eval(), torch.randn(2, 5, 8)
    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    expected = model(x, src_key_padding_mask=padding)[~padding]
    for form in (model.to(DEVICE), compile_whole(model)):
        with counted() as rise:
            result = form(x.to(DEVICE), src_key_padding_mask=padding.to(DEVICE))
        assert_same(result[~padding], expected, terms=16, ulps=16)
        assert rise["dispatches"] > 0
    assert model.cpu().use_nested_tensor


@pytest.mark.sweep(2)
@pytest.mark.parametrize(
    ("padded", "has_norm", "grad"),
    [([3, 4], False, False), ([3, 4], True, False), ([1], True, False), ([4], False, True)],
)
def test_an_encoder_s_padded_positions(padded, has_norm, grad):
    """The CPU's are zeros before the norm, unless the mask has gaps or a gradient is wanted."""
    layer, norm = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), nn.LayerNorm(8)
    nn.init.normal_(norm.bias)
    model = nn.TransformerEncoder(layer, 2, norm if has_norm else None).eval()
    x, padding = torch.randn(2, 5, 8), torch.zeros(2, 5, dtype=torch.bool)
    padding[1, padded] = True
    with torch.set_grad_enabled(grad):
        expected = model(x, None, padding)
        result = model.to(DEVICE)(x.to(DEVICE), None, padding.to(DEVICE))
    assert_same(result.detach(), expected.detach(), terms=16, ulps=16)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (torch.optim.SGD, {}),
        (torch.optim.SGD, {"momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}),
        (torch.optim.SGD, {"momentum": 0.9, "nesterov": True, "maximize": True}),
        (torch.optim.Adagrad, {"lr_decay": 0.1, "weight_decay": 0.1}),
    ],
)
def test_fused_optimizers_with_a_gradient_scaler(kind, options):
    def train(*weights):
        weights = [nn.Parameter(each.clone()) for each in weights]
        optimizer = kind(weights, lr=0.1, fused=True, **options)
        scaler = torch.amp.GradScaler(weights[0].device.type, init_scale=4.0)
        for factor in (1.0, torch.inf, 2.0, 3.0):
            optimizer.zero_grad()
            scaler.scale(sum(each.square().sum() for each in weights) * factor).backward()
            scaler.step(optimizer)
            scaler.update()
        return weights

    assert check_on_device(train, torch.randn(3, 2), torch.randn(5), terms=8)["dispatches"] > 0


@pytest.mark.filterwarnings("ignore:.*Profiler clears events")
@pytest.mark.parametrize("activities", [None, [ProfilerActivity.CPU, ProfilerActivity.PrivateUse1]])
def test_the_profiler_shows_the_gpu_time_of_each_op(activities):
    x, count = torch.ones(128, 128, device=DEVICE), torch.zeros((), device=DEVICE)
    compiled = compile_whole(lambda x: x.cumsum(0))
    compiled(x)
    with profile(activities=activities) as profiled, torch.profiler.record_function("step"):
        F.linear(x, x), count.add_(1), compiled(x), torch.ones(2).sin()
    rows = {row.key: row for row in profiled.key_averages()}
    assert rows["aten::mm"].self_device_time_total > 0 == rows["aten::sin"].device_time_total
    assert rows["aten::linear"].device_time_total == rows["aten::mm"].device_time_total
    eager = rows["aten::mm"].device_time_total + rows["aten::add_"].device_time_total
    assert rows["step"].device_time_total > eager
    assert "Self WEBGPU" in profiled.key_averages().table(sort_by="self_device_time_total")
    with counted() as rise, profile(activities=[ProfilerActivity.CPU]):
        count.add_(1)
    assert (count.item(), rise["dispatches"]) == (2, 1)
