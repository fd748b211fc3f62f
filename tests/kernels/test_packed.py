"""Packed weights in every schedule that reads them, against the `gguf` package's unpacking."""

import json
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from support.helpers import compile_whole, counted, each_dtype, mismatch, sample, whole
from support.packed import packed_linear, random_blocks, reference
from support.schedules import candidates, check_each, run_with, some
from torch_webgpu import _native
from torch_webgpu._packed.formats import format_named
from torch_webgpu._packed.ggml import BLOCKS
from torch_webgpu.packed import PackedEmbedding, PackedLinear

each_format = pytest.mark.parametrize("format", BLOCKS)
FLOATS = [torch.float32, torch.float16, torch.bfloat16]


def near(expected, terms):
    def check(actual):
        problem = mismatch(actual, expected, terms=terms)
        assert not problem, problem

    return check


@pytest.mark.no_gpu
@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.sampled_from(list(BLOCKS)), st.integers(1, 3), st.integers(1, 9), st.randoms())
def test_any_bytes_unpack_on_the_cpu_as_ggml_has_it(format, rows, count, source):
    size = count * sum(BLOCKS[format][0].values())
    seeded = torch.Generator().manual_seed(source.getrandbits(32))
    blocks = torch.randint(256, (rows, size), dtype=torch.uint8, generator=seeded)
    layer = PackedLinear.from_gguf(blocks, format)
    with np.errstate(invalid="ignore"):
        expected = reference(blocks, format)
    torch.testing.assert_close(layer.weight, expected, rtol=0, atol=0, equal_nan=True)
    # A row is a whole number of words.
    assert layer.words.nbytes <= 1.05 * rows * -(-size // 4) * 4


@pytest.mark.sweep(1)
@each_format
@each_dtype(FLOATS)
def test_an_embedding_is_exact(format, dtype):
    blocks, ids = random_blocks(format, 11, 512), torch.tensor([[10, 0], [3, 3]])
    table = PackedEmbedding.from_gguf(blocks, format).to(dtype)
    assert torch.equal(compile_whole(table)(ids), reference(blocks, format)[ids].to(dtype))


@pytest.mark.sweep(1)
@each_format
@pytest.mark.parametrize(
    ("rows", "dtype"), [(1, torch.float32), (2, torch.bfloat16), (7, torch.float16)], ids=str
)
def test_gemv(format, rows, dtype):
    # The last threads have no run of K, and the last workgroup has no whole patch of columns.
    inputs = 768 if "K" in format else 608
    (layer, plain), x = packed_linear(format, inputs, 37, dtype), sample(rows, inputs, dtype=dtype)
    result, (schedule,) = run_with(compile_whole(layer, dynamic=False), x)
    near(plain(x.double()), inputs)(result)
    assert schedule.startswith("wide GEMV")


@pytest.mark.parametrize(
    ("format", "rows", "split_k"),
    [
        pytest.param("Q4_0", 40, 1, marks=pytest.mark.slice),
        *[("Q4_K", 1, 1), ("Q6_K", 3, 2), ("Q8_0", 2, 1)],
        *[("Q4_K", 40, 1), ("Q6_K", 130, 3), ("Q8_0", 130, 1)],
    ],
)
def test_every_candidate(format, rows, split_k, request):
    (layer, plain), x = packed_linear(format, 768, 70, torch.half), sample(rows, 768).half()
    words = torch.empty(4096, format_named(format).row_words(4096), dtype=torch.int32)
    large = PackedLinear(words, format, 4096)
    schedules = candidates(large, [torch.empty(rows if rows < 9 else 2048, 4096).half()])
    wanted = [each for each in schedules if "gemv" not in each][:8]
    compiled, check = compile_whole(layer, dynamic=False), near(plain(x.double()), 768)
    check_each(some(wanted, request), compiled, [x], check, split_k)


@pytest.mark.slow
@pytest.mark.parametrize("rows", [1, 2])
def test_a_norm_and_a_gate_need_no_kernel_of_their_own(rows):
    def mlp(x, gain, gate, up):
        x = F.rms_norm(x, x.shape[-1:], gain, 1e-6)
        return F.silu(gate(x)) * up(x)

    layers, plain = zip(packed_linear("Q4_K", 512, 40), packed_linear("Q5_0", 512, 40), strict=True)
    x, gain = sample(rows, 512), sample(512)
    result, schedules = run_with(compile_whole(mlp, dynamic=False), x, gain, *layers)
    near(mlp(x.double(), gain.double(), *plain), 2 * 512)(result)
    assert all(each.startswith("wide GEMV") for each in schedules)


@pytest.mark.sweep(1)
@pytest.mark.parametrize(
    ("rows", "dtype"),
    [
        *((rows, dtype) for rows in (2, 7) for dtype in FLOATS[1:]),
        pytest.param(3, torch.float32, marks=pytest.mark.slice),
        (8, torch.float32),
    ],
    ids=str,
)
def test_a_few_rows_of_a_large_plain_weight(rows, dtype):
    x, weight = whole(rows, 1096, dtype=dtype), whole(501, 1096, dtype=dtype)
    result, (schedule,) = run_with(compile_whole(lambda x, w: x @ w.T, dynamic=False), x, weight)
    assert torch.equal(result, (x.double() @ weight.double().T).to(dtype))
    assert schedule.startswith("wide GEMV")


@pytest.mark.sweep(1)
@pytest.mark.parametrize("seed", range(12))
def test_runs_follow_any_view_of_a_weight(seed):
    """A run's shared index must be right however the view cuts across words and blocks."""
    pick = random.Random(seed).choice
    layer, plain = packed_linear(pick(list(BLOCKS)), 512, 12)
    start, step, flips = pick([0, 4, 8, 32, 45, 224]), pick([1, 1, 2]), pick([[], [0], [1]])
    k, run = pick([64, 96]), pick([8, 16, 32])

    def product(x, layer):
        weight = layer.weight.view(rows, -1)[:, start::step][:, :k].flip(flips)
        return x[:, start : start + k] @ weight.T

    rows, x = pick([6, 12]), sample(2, 512)
    sizes = {"threads": 64, "lanes": 2, "columns": 2, "run": run, "steps": 1}
    schedule = {"wide_gemv": sizes | {"prefetches": pick([False, True])}}
    compiled = compile_whole(product, dynamic=False)
    result, (name,) = run_with(compiled, x, layer, schedule=schedule)
    near(product(x.double(), plain), k)(result)
    assert name.startswith("wide GEMV")


@pytest.mark.slow
@pytest.mark.parametrize("is_matrix_first", [False, True])
def test_each_row_may_pick_its_own_matrix(is_matrix_first):
    def experts(x, chosen):
        matrices = stack.weight.view(4, 12, 256)[chosen]
        return (matrices @ x.mT).mT if is_matrix_first else x @ matrices.mT

    stack, plain = packed_linear("Q6_K", 256, 48)
    x, chosen = sample(3, 1, 256), torch.tensor([3, 0, 3])
    result, (schedule,) = run_with(compile_whole(experts), x, chosen)
    near(x.double() @ plain.weight.view(4, 12, 256)[chosen].mT, 256)(result)
    assert schedule.startswith("wide GEMV")


@pytest.mark.slow
@pytest.mark.parametrize("format", ["Q4_0", "Q6_K"])
def test_gradients_and_dynamic_rows(format):
    layer, plain = packed_linear(format, 256, 24)
    compiled = compile_whole(layer.requires_grad_(False), dynamic=True)
    layer.bias.requires_grad_()
    for rows in 3, 11:
        x, seed = sample(rows, 256).requires_grad_(), sample(rows, 24)
        with counted() as rise:
            of_x, of_bias = torch.autograd.grad(compiled(x), [x, layer.bias], seed)
        near(seed.double() @ plain.weight, 24)(of_x)
        near(seed.double().sum(0), rows)(of_bias)
        assert rise["dispatches"] >= 2


@pytest.mark.no_gpu
def test_bad_arguments_are_refused():
    blocks = random_blocks("Q4_0", 2, 64)
    layer = PackedLinear.from_gguf(blocks, "Q4_0")
    for error, words, call in [
        (NotImplementedError, "Q2_K", lambda: PackedLinear.from_gguf(blocks, "Q2_K")),
        (ValueError, "Q8_0 blocks", lambda: PackedLinear.from_gguf(blocks, "Q8_0")),
        (ValueError, "whole number", lambda: PackedLinear(layer.words, "Q4_0", 65)),
        (RuntimeError, "words each", lambda: PackedLinear(layer.words, "Q8_0", 64).weight),
        (RuntimeError, "64 features", lambda: layer(torch.ones(32))),
        (RuntimeError, "float64", lambda: layer(torch.ones(64).double())),
    ]:
        with pytest.raises(error, match=f"{words}.*Fix:"):
            call()


def test_a_shift_that_depends_on_data_is_planned():
    def at(*terms):
        return {"offset": 0, "terms": terms}

    row, k = [1, {"axis": 0}], [8, {"axis": 1}]
    values = [
        {"load": [0, at(row)]},
        {"index": at([4, {"value": [0, 8]}])},
        {"load": [0, at(row, k)]},
        {"unpack": [{"uint": 4}, 2, 1]},
        {"reduce": ["add", 3]},
    ]
    body = {"family": "reduce", "axes": [8, 64], "values": values}
    body["stores"] = [{"operand": 1, "index": at(row), "value": 4}]
    buffers = [
        {"name": "words", "dtype": "i32", "len": 512, "role": "input"},
        {"name": "sums", "dtype": "f32", "len": 8, "role": "output"},
    ]
    kernels = [{"name": "sum", "operands": [0, 1], "bodies": [body]}]
    program = {"version": 2, "symbols": [], "scalars": 0, "buffers": buffers, "kernels": kernels}
    assert _native.Program(json.dumps(program).encode()).plan([], "{}", "{}")[0]
