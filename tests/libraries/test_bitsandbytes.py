"""bitsandbytes' 4-bit layers are multiplied as they lie: eagerly, compiled and exported."""

import pytest
import torch
from comparing import DEVICE

import torch_webgpu
from support.helpers import compile_whole, mismatch
from support.schedules import run_with

bnb = pytest.importorskip("bitsandbytes")


def four_bit(inputs, outputs, kind, nested, dtype=torch.float32):
    """A layer, and its weight in float64. In training, no CPU repacks it."""
    layer = bnb.nn.Linear4bit(inputs, outputs, True, dtype, nested, kind).to(dtype).to("cpu")
    weight = bnb.functional.dequantize_4bit(layer.weight.data, layer.weight.quant_state)
    return layer.train().requires_grad_(False), weight.double()


@pytest.mark.parametrize(("rows", "schedule"), [(1, "wide GEMV"), (20, "GEMM")])
@pytest.mark.parametrize(
    ("kind", "nested", "dtype"),
    [("nf4", False, torch.float32), ("nf4", True, torch.bfloat16), ("fp4", True, torch.float32)],
    ids=str,
)
@torch.no_grad()
def test_no_kernel_stores_the_weight(kind, nested, dtype, rows, schedule):
    (layer, weight), x = four_bit(192, 300, kind, nested, dtype), torch.randn(rows, 192).to(dtype)
    expected = x.double() @ weight.T + layer.bias.double()
    layer.to(DEVICE)
    for run in layer, compile_whole(layer):
        run(x.to(DEVICE))
        actual, ran = run_with(run, x.to(DEVICE))
        assert [each.split(":")[0] for each in ran] == [schedule]
        assert not mismatch(actual.cpu(), expected, terms=192)


def test_a_compiled_layer_has_a_gradient():
    (layer, weight), x = four_bit(64, 24, "nf4", False), torch.randn(3, 64)
    x = x.to(DEVICE).requires_grad_()
    compile_whole(layer.to(DEVICE))(x).sum().backward()
    assert not mismatch(x.grad.cpu(), weight.sum(0).expand(3, 64), terms=24)


@pytest.mark.parametrize("nested", [False, True])
def test_a_file_holds_four_bits_a_weight(tmp_path, nested):
    (layer, weight), x = four_bit(2048, 4096, "nf4", nested), torch.randn(1, 2048)
    torch_webgpu.export(layer, (x,), tmp_path / "layer.safetensors")
    size = sum(each.nbytes for each in layer.state_dict().values())
    assert (tmp_path / "layer.safetensors").stat().st_size <= 1.05 * size
    actual = torch_webgpu.load(tmp_path / "layer.safetensors")(x)
    assert not mismatch(actual, x.double() @ weight.T + layer.bias.double(), terms=2048)
