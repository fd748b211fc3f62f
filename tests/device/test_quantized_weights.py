"""Models that torchao has quantized move to the device, where int4 weights are packed."""

import copy
import io

import pytest
import torch

from support.helpers import compile_whole, counted, each_dtype, mismatch
from support.on_device import DEVICE
from support.packed import packed_linear, random_blocks, reference
from support.quantization import CONFIGS, dequantized, int4, int8, linear, quantized
from support.schedules import run_with
from torch_webgpu._packed.ggml import words_of
from torch_webgpu._packed.stacks import PackedStack


@pytest.mark.parametrize("config", [int8, int4, CONFIGS["float8"], CONFIGS["int8-groups"]])
@torch.no_grad()
def test_a_quantized_model_runs_on_the_device(config):
    model, x = linear(512, 512, config()), torch.randn(2, 512)
    expected = dequantized(model)(x.double())
    model, x = model.to(DEVICE), x.to(DEVICE)
    torch.webgpu.synchronize()
    torch.webgpu.reset_peak_memory_stats()
    held = torch.webgpu.memory_allocated()
    assert not mismatch(model(x).cpu(), expected, terms=512)
    with counted() as rise:
        actual = compile_whole(model)(x).cpu()
    assert not mismatch(actual, expected, terms=512)
    assert torch.webgpu.max_memory_allocated() - held < 512 * 512 / 2
    assert rise["bytes_uploaded"] < x.nbytes


@each_dtype([torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ["int4", "int4-asymmetric"])
@torch.no_grad()
def test_int4_takes_four_bits_and_loses_nothing(name, dtype):
    model, x = linear(1024, 288, CONFIGS[name](), dtype), torch.randn(1, 1024).to(dtype)
    weight, expected = model[0].weight, dequantized(model)(x.double())
    moved = copy.deepcopy(model)
    torch.webgpu.synchronize()
    before = torch.webgpu.memory_allocated()
    moved.to(DEVICE)
    size = weight.numel() // 2 + weight.scale.nbytes + weight.zero_point.nbytes
    assert torch.webgpu.memory_allocated() - before <= 1.05 * size

    actual, (schedule,) = run_with(moved, x.to(DEVICE))
    assert schedule.startswith("wide GEMV")
    assert not mismatch(actual.cpu(), expected, terms=1024)
    assert torch.equal(moved[0].weight.dequantize().cpu(), weight.dequantize())
    back = moved.to("cpu")[0].weight
    assert type(back) is type(weight)
    for part in weight.tensor_data_names:
        assert torch.equal(getattr(back, part), getattr(weight, part))


@pytest.mark.slow
@pytest.mark.parametrize(("inputs", "group"), [(64, 32), (15, 5)])
@torch.no_grad()
def test_int4_is_quantized_saved_and_loaded_on_the_device(inputs, group):
    plain = torch.nn.Sequential(torch.nn.Linear(inputs, 7))
    model, other = quantized(plain.to(DEVICE), int4(group)), linear(inputs, 7, int4(group))
    assert model[0].weight.tensor_data_names == ["words"]
    model.load_state_dict(other.state_dict())
    assert torch.equal(model[0].weight.dequantize().cpu(), other[0].weight.dequantize())
    assert torch.equal(copy.deepcopy(model)[0].weight[2:5].qdata.cpu(), other[0].weight.qdata[2:5])

    file = io.BytesIO()
    torch.save(model.state_dict(), file)
    assert b"torch_webgpu" not in file.getvalue()
    saved = torch.load(io.BytesIO(file.getvalue()), map_location="cpu")["0.weight"]
    assert torch.equal(saved.dequantize(), other[0].weight.dequantize())
    with pytest.raises(RuntimeError, match=r"not quantized as.*Fix:"):
        model.load_state_dict(linear(inputs, 7, int4(inputs)).state_dict())


@pytest.mark.slow
@pytest.mark.parametrize("rows", [1, 12])
def test_an_eager_packed_layer_never_stores_its_weight(rows):
    (layer, plain), x = packed_linear("Q5_K", 512, 96), torch.randn(rows, 512)
    layer.to(DEVICE)
    actual, schedules = run_with(layer, x.to(DEVICE))
    assert not mismatch(actual.cpu(), plain(x.double()), terms=512)
    assert [each.split(":")[0] for each in schedules] == ["wide GEMV" if rows == 1 else "GEMM"]


@pytest.mark.sweep(1)
@pytest.mark.parametrize("rows", [3, 40])
def test_an_eager_stack_of_experts_is_not_unpacked_whole(rows):
    blocks = random_blocks("Q4_0", 16 * 128, 256)
    plain, x = reference(blocks, "Q4_0").view(16, 128, 256), torch.randn(rows, 256)
    words = words_of(blocks, "Q4_0").view(16, 128, -1).to(DEVICE)
    stack = PackedStack(words, "Q4_0", 256, torch.float32, False)
    owners = torch.randint(16, (rows,)).sort().values
    offs = owners.bincount(minlength=16).cumsum(0).int()

    torch.webgpu.synchronize()
    torch.webgpu.reset_peak_memory_stats()
    held = torch.webgpu.memory_allocated()
    product = torch._grouped_mm(x.to(DEVICE), stack.transpose(-2, -1), offs.to(DEVICE))
    expected = (plain[owners].double() @ x.double()[..., None])[..., 0]
    assert not mismatch(product.cpu(), expected, terms=256)
    assert torch.equal(stack[owners[:2].to(DEVICE)].cpu(), plain[owners[:2]])
    assert torch.equal(stack.transpose(1, 2)[5].cpu(), plain[5].T)
    assert torch.webgpu.max_memory_allocated() - held < plain.nbytes / 2
    assert torch.equal((stack * 2).cpu(), plain * 2)
