"""A file gets the rewrites that `torch.compile` makes, and gives eager's results with them."""

import math

import pytest
import torch
import torch.nn.functional as F
from damage import document
from torch.export import Dim

import torch_webgpu
from support.helpers import assert_close

LENGTH, WIDTH = 6, 4


class Holding(torch.nn.Module):
    def __init__(self, fn, **buffers):
        super().__init__()
        self.fn = fn
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor)

    def forward(self, q, k, v):
        return self.fn(self, q, k, v)


def qkv(length=LENGTH):
    return tuple(torch.randn(2, 3, length, WIDTH) for _ in range(3))


def future(length):
    return torch.ones(length, length, dtype=torch.bool).triu(1)


def attention_kernels(path):
    kernels = document(path.read_bytes(), "low_ir")["kernels"]
    return sum(kernel["bodies"][0]["family"] == "attention" for kernel in kernels)


def assert_as_eager(actual, expected):
    # Each value is a sum over keys of weights whose logits are sums over the width.
    assert_close(actual, expected.contiguous(), terms=LENGTH * WIDTH)


def causal(_, q, k, v):
    scores = (q @ k.transpose(-1, -2) * 0.5).masked_fill(future(q.shape[2]), -math.inf)
    weights = F.softmax(scores, -1, dtype=torch.float32).to(q.dtype)
    return F.dropout(weights, 0.1, training=False) @ v


def in_place(module, q, k, v):
    scores = q @ k.mT
    scores /= 2
    scores += module.bias
    return scores.softmax(3) @ v


def selected(module, q, k, v):
    lowest = torch.full((), torch.finfo(q.dtype).min)
    return torch.where(module.bias > 0, q @ k.mT, lowest).softmax(-1) @ v


def weights_too(_, q, k, v):
    weights = (q @ k.mT).softmax(-1)
    return weights @ v + weights.amax()


def mask_changes_between(module, q, k, v):
    mask = module.bias[None]
    first = (q @ k.mT + mask).softmax(-1) @ v
    module.bias.neg_()
    return (first @ k.mT + mask).softmax(-1) @ v


@pytest.mark.parametrize(
    ("fn", "fused"),
    [(causal, 1), (in_place, 1), (selected, 1), (weights_too, 0), (mask_changes_between, 2)],
)
def test_handwritten_attention(path, fn, fused):
    model, args = Holding(fn, bias=torch.randn(LENGTH, LENGTH)), qkv()
    torch_webgpu.export(model, args, path)
    assert attention_kernels(path) == fused
    assert_as_eager(torch_webgpu.load(path)(*args), model(*args))


def test_handwritten_attention_of_any_length(chromium, site):
    model, path = Holding(causal), site / "handwritten.safetensors"
    torch_webgpu.export(model, qkv(), path, ({2: Dim("length", max=LENGTH)},) * 3)
    assert attention_kernels(path) == 1
    loaded = torch_webgpu.load(path)
    chromium.load(path.name)
    for args in qkv(1), qkv(5):
        assert_as_eager(loaded(*args), model(*args))
        (played,) = chromium.run(dict(zip("qkv", args, strict=True))).values()
        assert_as_eager(played, model(*args))


def test_attention_is_no_random_draw(path):
    """A model that sets the seed is refused only if it draws."""

    def seeding(module, q, k, v):
        torch.manual_seed(1)
        return causal(module, q, k, v)

    torch_webgpu.export(Holding(seeding), qkv(), path)
    assert attention_kernels(path) == 1


def test_a_sum_is_computed_in_the_dtype_of_its_out(path):
    model = Holding(lambda _, q, k, v: torch.sum(q, -1, out=torch.empty(1)))
    args = (torch.tensor([[2048, 1]], dtype=torch.float16), torch.ones(1), torch.ones(1))
    torch_webgpu.export(model, args, path)
    assert torch_webgpu.load(path)(*args).tolist() == model(*args).tolist() == [2049]
