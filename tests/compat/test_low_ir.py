"""The Low IR on its own: what it can express, and that stored programs keep running."""

import json
import typing
from pathlib import Path

import llama_layer
import pytest
import torch
from llama_layer import CAPACITY, EPS, HEADS, HIDDEN, KV_HEADS, SHAPES, WIDTH
from torch.nn import functional as F

from support.helpers import assert_close, counted
from torch_webgpu import _native
from torch_webgpu._compiler.ir import enums, low_ir

GOLDEN = Path(__file__).parent / "v1/llama_layer.json"


def decode_step(t, past):
    """The layer in plain PyTorch. It updates `t["cache"]`."""

    def rotate(heads):
        low, high = heads.chunk(2, -1)
        return torch.cat([low * t["cos"] - high * t["sin"], high * t["cos"] + low * t["sin"]], -1)

    projected = t["qkv"] @ F.rms_norm(t["x"], (HIDDEN,), t["norm1"], EPS)
    q, k, v = projected.view(-1, WIDTH).split([HEADS, KV_HEADS, KV_HEADS])
    t["cache"][:, past] = torch.cat([rotate(k), v])
    keys, values = t["cache"][:, : past + 1].chunk(2)
    mixed = F.scaled_dot_product_attention(rotate(q)[:, None], keys, values, enable_gqa=True)
    h = t["x"] + t["o"] @ mixed.flatten()
    normed = F.rms_norm(h, (HIDDEN,), t["norm2"], EPS)
    return h + t["down"] @ (F.silu(t["gate"] @ normed) * (t["up"] @ normed))


@pytest.mark.parametrize("source", [llama_layer.build, GOLDEN.read_bytes], ids=["built", "golden"])
def test_a_llama_decode_step_takes_at_most_seven_kernels(source):
    assert len(json.loads(source())["kernels"]) <= 7
    program = _native.Program(source())
    tensors = {name: torch.randn(shape) / shape[-1] ** 0.5 for name, shape in SHAPES.items()}
    for past in (0, 1, 6, CAPACITY - 1):
        precise = {name: tensor.double() for name, tensor in tensors.items()}
        expected = decode_step(precise, past)
        with counted() as rise:
            program.run([past], [], [(t.data_ptr(), t.nbytes) for t in tensors.values()])
        assert 0 < rise["dispatches"] <= 7
        assert_close(tensors["out"], expected.float(), terms=HIDDEN)
        assert_close(tensors["cache"], precise["cache"].float(), terms=HIDDEN)


def test_an_unknown_version_is_refused_with_a_fix():
    newer = json.loads(GOLDEN.read_bytes()) | {"version": low_ir.VERSION + 1}
    with pytest.raises(ValueError, match=rf"version {low_ir.VERSION + 1}.*Fix:"):
        _native.Program(json.dumps(newer).encode())


def test_both_sides_have_the_same_scalar_ops():
    assert list(typing.get_args(enums.Op)) == [name for name, _ in _native.scalar_ops()]


@pytest.mark.parametrize(
    ("family", "length", "values"),
    [
        *(("fourier", length, [{"fourier": 0}]) for length in (0, 7, 2 * 17, 2**30, {"symbol": 0})),
        *(
            ("fourier", length, [{"fourier": {"real": 0}}])
            for length in (0, 2, 9, 2 * 18, -(2**63))
        ),
        ("fourier", 8, [{"fourier": 0}, {"fourier": {"real": 0}}]),
        ("sort", 8, [{"fourier": {"real": 0}}]),
        ("fourier", 8, []),
        ("fourier", 8, [{"fourier": 0}, {"fourier": 1}]),
        ("fourier", 8, [{"cast": ["i32", 0]}, {"twiddled": [0, 1, 0]}, {"fourier": 2}]),
        ("sort", 8, [{"fourier": 0}]),
        ("sort", 8, [{"sorted": [0, 0]}]),
        ("sort", 8, [{"cast": ["i32", 0]}, {"sorted": [1, 1]}, {"sorted": [2, 0]}]),
        ("sort", 8, [{"cast": ["u8", 0]}, {"histogram": 1}, {"cast": ["f32", 2]}]),
    ],
)
def test_a_malformed_sort_or_transform_is_refused(family, length, values):
    def program(family, length, values):
        at = {"offset": 0, "terms": [[1, {"axis": 0}]]}
        body = {"family": family, "axes": [length], "values": [{"load": [0, at]}, *values]}
        body["stores"] = [{"operand": 1, "index": at, "value": len(values)}]
        roles = ("input", "output")
        buffers = [{"name": role, "dtype": "f32", "len": 8, "role": role} for role in roles]
        kernels = [{"name": "k", "operands": [0, 1], "bodies": [body]}]
        whole = {"version": 2, "symbols": ["n"], "scalars": 0, "buffers": buffers}
        return _native.Program(json.dumps(whole | {"kernels": kernels}).encode())

    assert program("fourier", 8, [{"fourier": 0}]).plan([8])[0]
    with pytest.raises(ValueError, match="malformed"):
        program(family, length, values)
