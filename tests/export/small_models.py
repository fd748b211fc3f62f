"""Small models of each kind that a file must carry, each with calls at several sizes."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import torch_webgpu


@dataclass
class Case:
    model: nn.Module
    example: tuple
    dynamic_shapes: Any
    #: Made in order, so that a model's state carries over.
    calls: Sequence[dict]

    def export(self, path):
        torch_webgpu.export(self.model.eval(), self.example, path, self.dynamic_shapes)
        return path

    def expected(self):
        model = copy.deepcopy(self.model).eval()
        with torch.no_grad():
            return [copy.deepcopy(model(**call)) for call in self.calls]


class Function(nn.Module):
    def __init__(self, function, **buffers):
        super().__init__()
        self.function, self.names = function, list(buffers)
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor)

    def forward(self, x):
        return self.function(x, *(getattr(self, name) for name in self.names))


def of_function(function, inputs, dims=None, **buffers):
    """The first input is the example."""
    model = Function(function, **buffers)
    return Case(model, (inputs[0],), dims and (dims,), [{"x": x} for x in inputs])


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(50, 32), nn.Embedding(300, 32)
        self.layer = nn.TransformerEncoderLayer(32, 2, 64, activation="gelu", batch_first=True)

    def forward(self, ids, padding):
        x = self.words(ids) + self.places(torch.arange(ids.shape[1]))
        x = self.layer(x, src_key_padding_mask=padding)
        return {"tokens": x, "pooled": x.mean(1)}


def transformer():
    def call(batch, length):
        padding = torch.arange(length) > torch.randint(length, (batch, 1))
        return {"ids": torch.randint(50, (batch, length)), "padding": padding}

    dims = {0: Dim("batch", max=4), 1: Dim("tokens", max=300)}
    calls = [call(2, 7), call(3, 1), call(2, 32), call(2, 300), call(1, 1)]
    return Case(Encoder(), tuple(call(2, 9).values()), (dims, dims), calls)


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
        )
        self.block, self.head = nn.Conv2d(8, 8, 3, padding=1), nn.Linear(8, 5)
        self.stem[1].running_mean.normal_()
        self.stem[1].running_var.uniform_(0.5, 2)

    def forward(self, image):
        x = self.stem(image)
        return self.head(F.relu(x + self.block(x)).mean((2, 3))).softmax(1)


def cnn():
    calls = [{"image": torch.randn(2, 3, 20, 24)} for _ in range(2)]
    model = Cnn().to(memory_format=torch.channels_last)
    return Case(model, (calls[0]["image"],), None, calls)


class Decoder(nn.Module):
    """Its output layer is tied to its embedding, and it counts its own position."""

    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(50, 32), nn.Linear(32, 50, bias=False)
        self.head.weight = self.words.weight
        self.norm, self.qkv = nn.RMSNorm(32), nn.Linear(32, 96)
        self.register_buffer("keys", torch.zeros(1, 2, 64, 16))
        self.register_buffer("values", torch.zeros(1, 2, 64, 16))
        self.register_buffer("position", torch.tensor(2))

    def forward(self, ids):
        places = self.position + torch.arange(ids.shape[1])
        x = self.words(ids)
        q, k, v = self.qkv(self.norm(x)).view(1, -1, 3, 2, 16).permute(2, 0, 3, 1, 4)
        self.keys.index_copy_(2, places, k)
        self.values.index_copy_(2, places, v)
        self.position += ids.shape[1]
        mask = torch.arange(64) <= places[:, None]
        mixed = F.scaled_dot_product_attention(q, self.keys, self.values, mask)
        return self.head(x + mixed.transpose(1, 2).flatten(2))


def decoder():
    calls = [{"ids": torch.randint(50, (1, length))} for length in (5, 1, 1, 9, 1)]
    return Case(Decoder(), (calls[0]["ids"],), ({1: Dim("tokens", max=32)},), calls)


def families():
    """A sort, a scan, a long fold that is cut into segments, and numbers made from a size."""

    def function(x):
        n = x.shape[0]
        long = (x[:, None] * torch.arange(4096)).amax()
        return x.sort().values, x.cumsum(0), long, x * n + (n + 1) ** -0.5, x[1:] > 0

    inputs = [torch.randint(-9, 9, (n,)).float() for n in (40, 257, 33, 1500)]
    return of_function(function, inputs, {0: Dim("n", min=33, max=1500)})


def half():
    weight = torch.cat([torch.randn(6, 16), torch.tensor([[6e-8], [65504]]).expand(2, 16)]).half()
    inputs = [torch.randint(8, (5,)), torch.arange(5) + 3]
    return of_function(lambda x, w: (w[x], w[x].float() * 3), inputs, weight=weight)


def paged():
    """With pages of 4 KiB, the table, the product and the result each take several."""

    def function(x, table):
        rows = table[x]
        return rows.cumsum(1), rows @ table.T

    inputs = [torch.randint(300, (n,)) for n in (5, 1, 27, 16)]
    table = torch.randint(-3, 4, (300, 32)).float()
    return of_function(function, inputs, {0: Dim("n", max=27)}, table=table)


def integers():
    """None of these fits a float64. The last overflows an int64 from a size of 9."""

    def function(x, weight):
        n = x.shape[0]
        return (
            x + n * (2**53 + 1),
            x * weight - (2**62 + 1),
            x + (n * 6364136223846793005 + 1) % (2**61 - 1),
            x - (-(2**60 + 3) * n) // 7,
            torch.full_like(x, (n + 1500) ** 5),
            torch.arange(n) * (2**40 + 1) + n * 2**33,
            torch.arange(n * 2**55, n * 2**55 + n),
            x.clamp(max=n * 2**54 + 1),
            x ^ (n**21 + 1),
        )

    inputs = [torch.randint(-(2**62), 2**62, (n,)) for n in (3, 7, 2)]
    return of_function(function, inputs, {0: Dim("n", max=9)}, weight=torch.tensor(2**53 + 3))


def factorizations():
    """The larger size takes a dispatch for each step."""

    def factor(x):
        a = x + 40 * torch.eye(x.shape[0])
        return (
            torch.linalg.solve(a, x),
            torch.linalg.cholesky(a + a.T),
            torch.linalg.svdvals(x[:, :4]),
        )

    size = Dim("size", min=5, max=70)
    return of_function(factor, [torch.randn(n, n) for n in (9, 5, 70)], {0: size, 1: size})


CASES = {
    case.__name__: case
    for case in (transformer, cnn, decoder, families, half, paged, factorizations)
}
