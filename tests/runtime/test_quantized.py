"""Weight-only int8 and int4 weights stay small on the GPU, and give their dequantized results."""

import contextlib
import gc

import pytest
import torch

from support.helpers import BOOKKEEPING_BYTES, compile_whole, counted, each_dtype, mismatch
from support.quantization import CONFIGS, dequantized, int4, int8, linear, quantized
from support.schedules import run_with
from torch_webgpu import _native

each_config = pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)
# One row makes a matrix-vector product, and many a tiled matmul.
each_schedule = pytest.mark.parametrize("rows", [1, 9])


@torch.no_grad()
def check(compiled, model, x):
    with counted() as rise:
        actual = compiled(x)
    problem = mismatch(actual, dequantized(model)(x.double()), terms=x.shape[-1])
    assert not problem, problem
    assert rise["dispatches"] > 0
    return rise


@contextlib.contextmanager
def counted_from_an_empty_pool():
    """`bytes_allocated` then rises by the weights and by every temporary."""
    gc.collect()
    _native.empty_cache()
    with counted() as rise:
        yield rise


@each_config
@each_schedule
def test_results_match_the_dequantized_weights(config, rows):
    model = linear(96, 37, config())
    check(compile_whole(model), model, torch.randn(rows, 96))


@each_dtype([torch.float16, torch.bfloat16])
@pytest.mark.parametrize("config", [int8, int4])
def test_half_precision(config, dtype):
    model = linear(64, 24, config(), dtype)
    check(compile_whole(model), model, torch.randn(9, 64).to(dtype))


@each_schedule
def test_rows_that_share_a_word(rows):
    model = linear(15, 7, int4(group=5))
    check(compile_whole(model), model, torch.randn(rows, 15))


def test_dynamic_batches():
    model = linear(64, 24, int4())
    compiled = compile_whole(model, dynamic=True)
    check(compiled, model, torch.randn(2, 64))
    x = torch.randn(11, 64)
    assert check(compiled, model, x)["bytes_uploaded"] < x.nbytes + 64 * 24 // 2


@each_schedule
@pytest.mark.parametrize(("config", "share"), [(int8, 1 / 4), (lambda: int4(128), 1 / 8)])
def test_weights_take_their_share_of_float32_memory(config, share, rows):
    model, x = linear(512, 512, config()), torch.randn(rows, 512)
    compiled, weight = compile_whole(model), model[0].weight
    with counted_from_an_empty_pool() as rise:
        check(compiled, model, x)
    values = share * 4 * weight.numel()
    others = weight.scale.nbytes + weight.zero_point.nbytes + model[0].bias.nbytes + x.nbytes
    assert rise["bytes_uploaded"] <= values + others + BOOKKEEPING_BYTES
    # Activations, scratch and the pool's rounding leave no room for a second copy of the weight.
    assert values <= rise["bytes_allocated"] < values + weight.numel() / 2
    assert check(compiled, model, x)["bytes_uploaded"] <= x.nbytes + BOOKKEEPING_BYTES


@pytest.mark.parametrize("config", [int8, int4])
def test_backward_reads_the_same_small_weights(config):
    model = linear(512, 512, config())
    x, seed = torch.randn(2, 512, requires_grad=True), torch.randn(2, 512)
    with counted_from_an_empty_pool() as rise:
        result = compile_whole(model)(x)
        with counted() as backward:
            (gradient,) = torch.autograd.grad(result, x, seed)
    problem = mismatch(gradient, seed.double() @ dequantized(model)[0].weight, terms=512)
    assert not problem, problem
    assert rise["bytes_allocated"] < 2 * 512 * 512
    assert backward["bytes_uploaded"] <= seed.nbytes + BOOKKEEPING_BYTES


def test_a_weight_with_two_readers_is_not_stored():
    class Scaled(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("values", torch.randint(-128, 128, (512, 512), dtype=torch.int8))
            self.register_buffer("scale", torch.rand(512, 1))

        def forward(self, x):
            weight = self.values * self.scale
            return x @ weight + x @ weight.T

    model = Scaled()
    with counted_from_an_empty_pool() as rise:
        check(compile_whole(model), model, torch.randn(1, 512))
    assert rise["bytes_allocated"] < 2 * model.values.nbytes


def test_an_int4_embedding_table():
    table = torch.nn.Sequential(torch.nn.Embedding(11, 64))
    quantized(table, int4(), filter_fn=lambda module, _: isinstance(module, torch.nn.Embedding))
    ids = torch.tensor([10, 0, 3])
    assert torch.equal(compile_whole(table)(ids), table(ids))


@pytest.mark.parametrize("config", [int8, int4])
def test_a_changed_weight_is_noticed(config):
    model, other, x = linear(64, 24, config()), linear(64, 24, config()), torch.randn(3, 64)
    compiled = compile_whole(model)
    check(compiled, model, x)
    model[0].weight.qdata.data[5] = -8
    check(compiled, model, x)
    model.load_state_dict(other.state_dict())
    check(compiled, model, x)


@pytest.mark.filterwarnings("ignore:A weight of shape .* can change unseen")
def test_a_weight_in_shared_memory_is_packed_again_after_a_write():
    model, x = linear(64, 24, int4()), torch.randn(3, 64)
    values = model[0].weight.qdata.share_memory_().numpy()
    compiled = compile_whole(model)
    check(compiled, model, x)
    values[5] = 7
    check(compiled, model, x)


def test_a_model_with_wider_values_does_not_reuse_the_packing_program():
    x = torch.randn(3, 64)
    wide = int4()
    wide.weight_dtype = torch.int6
    for model in linear(64, 24, int4()), linear(64, 24, wide):
        check(compile_whole(model), model, x)


def test_a_value_that_does_not_fit_four_bits_is_an_error():
    model = linear(64, 24, int4())
    model[0].weight.qdata[0, 0] = 8
    with torch.no_grad(), pytest.raises(ValueError, match=r"declared as 4-bit.*Fix:"):
        compile_whole(model)(torch.randn(3, 64))


@each_dtype([torch.float32, torch.bfloat16])
@each_config
@torch.no_grad()
def test_one_row_takes_the_wide_gemv(config, dtype):
    model, x = linear(96, 37, config(), dtype), torch.randn(1, 96).to(dtype)
    actual, (schedule,) = run_with(compile_whole(model), x)
    assert schedule.startswith("wide GEMV")
    assert not mismatch(actual, dequantized(model)(x.double()), terms=96)
