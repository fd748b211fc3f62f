"""Writes the frozen files of one format version, with the torch-webgpu that Python imports.

`python tests/compat/freeze.py FOLDER` is run once for each version, and never again. Beside each
model file or program it stores some calls, with the answers that this build gave. It checks those
against eager PyTorch first.
"""

import copy
import ctypes
import json
import sys
from pathlib import Path
from unittest import mock

import torch
import torch.nn.functional as F
import torchvision
from safetensors.torch import save_file
from torch import nn
from torch.export import Dim
from torchao.quantization import Int8WeightOnlyConfig, IntxWeightOnlyConfig, PerGroup, quantize_

import torch_webgpu
from torch_webgpu import _native
from torch_webgpu._compiler.ops.attention_dropout import DROPOUT_ATTENTION, stored_dropout_attention
from torch_webgpu._packed.formats import format_named
from torch_webgpu.packed import PackedLinear

attend = F.scaled_dot_product_attention
DTYPES = {"bool": torch.bool, "u8": torch.uint8, "i8": torch.int8, "i32": torch.int32}
DTYPES |= {"i64": torch.int64, "f16": torch.half, "bf16": torch.bfloat16, "f32": torch.float}


class Attention(nn.Module):
    def forward(self, q, k, v, keep):
        return {
            "causal": attend(q, k, v, is_causal=True, enable_gqa=True),
            "masked": attend(q, k, v, keep, enable_gqa=True),
            "decoding": attend(q[:, :1, -1:], k, v),
        }


def attention_inputs(dtype):
    q, k, v = (torch.randn(1, heads, 20, 16).to(dtype) for heads in (2, 1, 1))
    keep = torch.rand(20, 20) < 0.6
    keep[3] = False
    return {"q": q, "k": k, "v": v, "keep": keep}


class Convolutions(nn.Module):
    def __init__(self):
        super().__init__()
        self.strided = nn.Conv2d(3, 8, 3, 2, 1)
        self.depthwise = nn.Conv2d(8, 8, 3, padding=1, groups=8)
        self.transposed = nn.ConvTranspose2d(8, 5, 2, 2)

    def forward(self, image):
        return {"image": self.transposed(self.depthwise(self.strided(image).relu()))}


class ScanSortScatter(nn.Module):
    def forward(self, x, places):
        values, order = x.sort(stable=True)
        return {
            "sums": x.cumsum(1),
            "values": values,
            "order": order,
            "added": torch.zeros(3, 5).scatter_add(1, places, x),
            "largest": torch.zeros(3, 5).scatter_reduce(1, places, x, "amax"),
        }


class Spectrum(nn.Module):
    def forward(self, x):
        return {"pairs": torch.view_as_real(torch.fft.rfft(x))}


class Decoder(nn.Module):
    """It has a KV cache, three GEMMs of one input, and a GEMM of weights alone."""

    def __init__(self):
        super().__init__()
        self.norm = nn.RMSNorm(16)
        self.q, self.k, self.v = (nn.Linear(16, 16) for _ in range(3))
        self.down, self.up = nn.Parameter(torch.randn(16, 2)), nn.Parameter(torch.randn(2, 16))
        self.register_buffer("keys", torch.zeros(1, 1, 16, 16))
        self.register_buffer("values", torch.zeros(1, 1, 16, 16))
        self.register_buffer("position", torch.tensor(0))

    def forward(self, x):
        places = self.position + torch.arange(x.shape[0])
        q, k, v = (linear(self.norm(x))[None, None] for linear in (self.q, self.k, self.v))
        self.keys.index_copy_(2, places, k)
        self.values.index_copy_(2, places, v)
        self.position += x.shape[0]
        mixed = attend(q, self.keys, self.values, torch.arange(16) <= places[:, None])
        return {"y": mixed[0, 0] @ (self.down @ self.up)}


class Quantized(nn.Module):
    def __init__(self):
        super().__init__()
        self.int8, self.int4 = nn.Sequential(nn.Linear(32, 64)), nn.Sequential(nn.Linear(64, 8))
        quantize_(self.int8, Int8WeightOnlyConfig())
        quantize_(self.int4, IntxWeightOnlyConfig(torch.int4, granularity=PerGroup(32)))

    def forward(self, x):
        return {"y": self.int4(self.int8(x))}


class LaterRoutines(nn.Module):
    """Those that version 2 gained after its first files."""

    def forward(self, x, boxes):
        z = torch.complex(x, x.t().cos())
        if torch.compiler.is_exporting():
            survives = torch.ops.torch_webgpu.survivors(boxes, 0.3)
        else:
            kept = torchvision.ops.nms(boxes, -torch.arange(float(len(boxes))), 0.3)
            survives = torch.isin(torch.arange(len(boxes)), kept)
        return {
            "q": torch.linalg.qr(z).Q.real,
            "singular": torch.linalg.svdvals(z),
            "eigen": torch.linalg.eigvalsh(z),
            "legendre": torch.special.legendre_polynomial_p(x.tanh(), 5),
            "survives": survives,
        }


def freeze_later_routines(folder):
    corners = torch.randint(20, (30, 2)).float()
    calls = [{"x": torch.randn(3, 3), "boxes": torch.cat([corners, corners + 8], 1)}]
    freeze_model(folder / "later_routines.safetensors", LaterRoutines(), calls, 16 * 16)


class Projections(nn.ModuleDict):
    def forward(self, x):
        return {name: layer(x) for name, layer in self.items()}


def freeze_fused(folder):
    """Its one kernel has a form with ten bindings."""
    model = Projections({name: nn.Linear(8, 4) for name in "qkv"})
    freeze_model(folder / "fused.safetensors", model, [{"x": torch.randn(3, 8)}], 8)


def assert_like_eager(actual, expected):
    within = 1e-2 if actual.dtype == torch.half else 1e-4
    torch.testing.assert_close(actual, expected, rtol=within, atol=within)


def save_calls(path, calls, terms):
    """Each call is its inputs and its outputs by name. No output sums more than `terms` terms."""
    tensors = {
        f"{number}.{side}.{name}": tensor.contiguous().clone()
        for number, call in enumerate(calls)
        for side, named in zip(("input", "output"), call, strict=True)
        for name, tensor in named.items()
    }
    save_file(tensors, path.with_suffix(".calls"), {"terms": str(terms)})


@torch.no_grad()
def freeze_model(path, model, calls, terms, sizes=None):
    torch_webgpu.export(model.eval(), tuple(calls[0].values()), path, sizes)
    loaded, eager = torch_webgpu.load(path), copy.deepcopy(model)
    answers = [loaded(**call) for call in calls]
    for call, answer in zip(calls, answers, strict=True):
        for name, expected in eager(**call).items():
            assert_like_eager(answer[name], expected)
    save_calls(path, zip(calls, answers, strict=True), terms)


def freeze_program(path, function, eager, terms):
    """Stores the last program that `function` runs. Its tensors are named by argument number."""
    native, runs = _native.Program, []

    class Recording:
        """Keeps every buffer in host memory, where it can be read."""

        def __init__(self, low_ir, *options):
            self.low_ir, self.native = low_ir, native(low_ir, *options)

        def run(self, symbols, scalars, buffers):
            assert not symbols and not scalars
            spans = [b if isinstance(b, tuple) else (ctypes.addressof(b), len(b)) for b in buffers]
            self.native.run(symbols, scalars, spans)
            runs.append((self.low_ir, [ctypes.string_at(*span) for span in spans]))

    def upload(address, nbytes):
        return ctypes.create_string_buffer(ctypes.string_at(address, nbytes), nbytes)

    allocate = ctypes.create_string_buffer
    with mock.patch.multiple(_native, Program=Recording, upload=upload, allocate=allocate):
        for actual, expected in zip(function(), eager(), strict=True):
            assert_like_eager(actual, expected)
    low_ir, contents = runs[-1]
    arguments = [each for each in json.loads(low_ir)["buffers"] if each["role"] != "temporary"]
    inputs, outputs = {}, {}
    for number, (buffer, content) in enumerate(zip(arguments, contents, strict=True)):
        tensor = torch.frombuffer(bytearray(content), dtype=DTYPES[buffer["dtype"]])
        (outputs if buffer["role"] == "output" else inputs)[number] = tensor
    path.write_bytes(low_ir)
    save_calls(path, [(inputs, outputs)], terms)


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, backend="webgpu", fullgraph=True, dynamic=False)


def freeze_backward(path, dtype, mask):
    q, k, v, keep = attention_inputs(dtype).values()
    leaves, grad = [each.requires_grad_() for each in (q, k, v)], torch.randn_like(q)

    def forward(q, k, v):
        if mask == "filled":
            hidden = ~keep & ~torch.eye(20, dtype=torch.bool)
            return (q @ k.mT / 4).masked_fill(hidden, -torch.inf).softmax(-1) @ v
        added = keep if mask == "masked" else None
        return attend(q, k, v, added, is_causal=mask == "causal", enable_gqa=True)

    def gradients(function):
        return lambda: torch.autograd.grad(function(*leaves), leaves, grad)

    freeze_program(path, gradients(compiled(forward)), gradients(forward), 40 * 16)


def freeze_depthwise(path):
    """Its taps use `add_product`."""
    x, weight = torch.randn(1, 4, 5, 6).half(), torch.randn(4, 1, 3, 3).half()

    def forward(x, weight):
        return [F.conv2d(x, weight, padding=1, groups=4)]

    freeze_program(path, lambda: compiled(forward)(x, weight), lambda: forward(x, weight), 9)


def freeze_rough(path):
    """It uses the precision `tf32` and `rough_sigmoid`. Two more use the other rough ops."""
    a = torch.randint(-3, 4, (1, 1, 8, 8)).float()
    x = torch.randn(1, 1, 8, 8).half()

    def forward(x):
        return x.sigmoid(), a @ a

    torch.set_float32_matmul_precision("high")
    with torch.no_grad():
        freeze_program(path, lambda: compiled(forward)(x), lambda: forward(x), 64)
    torch.set_float32_matmul_precision("highest")
    freeze_backward(path.with_stem("rough_backward"), torch.half, "causal")
    freeze_rough_gelu(path.with_stem("rough_gelu"))


def freeze_rough_gelu(path):
    def forward(x):
        return [F.gelu(x)]

    x = torch.randn(64).half()
    freeze_program(path, lambda: compiled(forward)(x), lambda: forward(x), 1)


def freeze_packed(path):
    """It uses `dequantize` with and without an offset, and each kind of field in `unpack`."""
    x, layers = torch.randn(1, 256), []
    for name in "Q4_K", "Q6_K", "int4-32-bf16":
        # With these bits clear, every scale is finite.
        words = torch.randint(2**31, (4, format_named(name).row_words(256))).int() & ~0x40004000
        layers.append(PackedLinear(words, name, 256))

    def forward(x):
        return [layer(x) for layer in layers]

    freeze_program(path, lambda: compiled(forward)(x), lambda: forward(x), 256)


def freeze_dropout(path):
    """Its softmax has a `factor`."""
    q, k, v, _ = attention_inputs(torch.float).values()
    seeds = torch.randint(-(2**31), 2**31, q.shape[:3]).int()

    def forward(q, k, v, seeds):
        return DROPOUT_ATTENTION(q, k, v, seeds, None, 0.25, False, None)[:1]

    def eager():
        return [stored_dropout_attention(q, k, v, seeds, None, 0.25, False, None)]

    freeze_program(path, lambda: compiled(forward)(q, k, v, seeds), eager, 20 * 16)


def freeze(folder):
    folder.mkdir()
    torch.manual_seed(0)
    for name, dtype in ("f32", torch.float), ("f16", torch.half):
        path = folder / f"attention_{name}.safetensors"
        freeze_model(path, Attention(), [attention_inputs(dtype)], 20 * 16)
        freeze_backward(folder / f"causal_backward_{name}.json", dtype, "causal")
    for mask in "masked", "filled":
        freeze_backward(folder / f"{mask}_backward_f32.json", torch.float, mask)

    calls = [{"image": torch.randn(2, 3, 9, 10)}]
    freeze_model(folder / "convolution.safetensors", Convolutions(), calls, 27 + 9 + 8)
    freeze_depthwise(folder / "depthwise.json")
    calls = [{"x": torch.randint(-9, 9, (3, 12)).float(), "places": torch.randint(5, (3, 12))}]
    freeze_model(folder / "scan_sort_scatter.safetensors", ScanSortScatter(), calls, 0)
    for name, length in ("fourier", 45), ("real_fourier", 48):
        calls = [{"x": torch.randn(3, length)}]
        freeze_model(folder / f"{name}.safetensors", Spectrum(), calls, length)
    calls, sizes = [{"x": torch.randn(n, 16)} for n in (6, 1, 1)], ({0: Dim("tokens", max=8)},)
    freeze_model(folder / "decoder.safetensors", Decoder(), calls, 16 * 16, sizes)

    freeze_later_routines(folder)
    freeze_fused(folder)
    freeze_rough(folder / "rough.json")
    freeze_packed(folder / "packed.json")
    freeze_dropout(folder / "dropout.json")

    model, x = Quantized().requires_grad_(False), torch.randn(6, 32)
    freeze_model(folder / "quantized.safetensors", model, [{"x": x}], 32 + 64)
    path = folder / "packed_int4.json"
    freeze_program(path, lambda: compiled(model)(x).values(), lambda: model(x).values(), 32 + 64)


if __name__ == "__main__":
    freeze(Path(sys.argv[1]))
