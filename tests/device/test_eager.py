"""Eager ops on device tensors."""

import math

import pytest
import torch
import torch.nn.functional as F

from random_graphs import generate
from support.helpers import DTYPES, counted, each_dtype, layouts, sample, whole
from support.on_device import DEVICE, UNSIGNED_RELU, assert_same, check_on_device

pytestmark = pytest.mark.sweep(2)

CREATIONS = {
    "zeros": lambda **to: torch.zeros(2, 3, **to),
    "ones": lambda **to: torch.ones((), dtype=torch.int64, **to),
    "full": lambda **to: torch.full((5,), -2.5, dtype=torch.float16, **to),
    "arange": lambda **to: torch.arange(2, 11, 3, **to),
    "arange of floats": lambda **to: torch.arange(0.5, 3, 0.25, **to),
    "linspace": lambda **to: torch.linspace(0, 1, 5, **to),
    "eye": lambda **to: torch.eye(3, 4, **to),
    "tensor": lambda **to: torch.tensor([[True, False, True]], **to),
    "empty": lambda **to: torch.empty(0, 3, **to),
    "like": lambda **to: torch.full_like(torch.ones(2, 2), 7, **to),
}


@pytest.mark.parametrize("name", CREATIONS)
def test_creation(name):
    assert_same(CREATIONS[name](device=DEVICE), CREATIONS[name]())


@each_dtype([*DTYPES, torch.bfloat16, torch.int8, torch.float64])
def test_round_trip_in_every_layout(dtype):
    for tensor in layouts(3, 5, dtype).values():
        assert_same(tensor.to(DEVICE), tensor, ulps=0)
    assert sample(3, 5, dtype=dtype).t().to(DEVICE).cpu().stride() == (1, 5)


def test_reading_values():
    x = torch.tensor([[1.5, -2.0], [3.0, 4.0]], device=DEVICE)
    assert x[1, 0].item() == 3.0
    assert x.t().tolist() == [[1.5, 3.0], [-2.0, 4.0]]
    assert repr(x[0]) == "tensor([ 1.5000, -2.0000], device='webgpu:0')"
    assert f"{x.sum():.1f}" == "6.5"
    assert torch.equal(x, x.clone()) and not torch.equal(x, x.t())


@each_dtype([torch.float32, torch.float16, torch.int8, torch.int64])
def test_in_place_ops_write_through_views_and_spare_the_gaps(dtype):
    def update(x, y):
        x[1].add_(y[0])
        x[:, 2:5].mul_(2)
        x.t()[1::2].neg_()
        x.view(-1)[3:6] = 1
        x.diagonal().zero_()
        x[2, 1:4].copy_(torch.tensor([1, 2, 3]))
        x[0, :3].copy_(torch.tensor([3, 2, 1]))
        return x

    check_on_device(update, whole(5, 7, dtype=dtype), whole(5, 7, dtype=dtype), ulps=0)


def test_an_input_may_share_the_storage_that_is_written():
    def update(x):
        x.mul_(x)
        x[0].add_(x[1])
        x[2].copy_(x[0])
        return x[1:].addmm_(x[1:].clone(), x[:1].expand(3, 3))

    check_on_device(update, whole(3, 3), ulps=0)


def test_out_arguments():
    def run(x):
        grown, values, places = x.new_empty(0), x.new_empty(4), x.new_empty(4, dtype=torch.int64)
        torch.add(x, 1, out=grown)
        torch.max(x, 0, out=(values, places))
        torch.mul(x[0], x[1], out=x[2])
        return grown, values, places

    check_on_device(run, sample(3, 4))


def test_resize_keeps_the_contents():
    x = torch.arange(4.0, device=DEVICE)
    assert x.resize_(3, 3).flatten()[:4].tolist() == [0, 1, 2, 3]


def test_ops_that_see_the_storage_round_a_view():
    def run(x):
        return torch.as_strided_copy(x[3:], (2, 2), (1, 2), 1), x[2:].as_strided((3,), (2,))

    check_on_device(run, sample(10), ulps=0)


def test_sizes_that_depend_on_the_data():
    def run(x):
        x[x < -1] = 0
        parts = x.tensor_split(torch.tensor([1, 3], device=x.device))
        return x[x > 0], x.nonzero(), x.long().unique(), x[torch.tensor([2, 0])], parts

    check_on_device(run, whole(4, 5), ulps=0)


def test_a_lazily_negated_tensor():
    check_on_device(lambda x: (x._neg_view() + 1, x._neg_view().clone()), sample(4), ulps=0)


@pytest.mark.parametrize("causal", [False, True])
def test_attention_stays_whole(causal):
    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=True)

    q, k, v = sample(2, 4, 5, 8), sample(2, 2, 5, 8), sample(2, 2, 5, 8)
    assert check_on_device(attend, q, k, v, terms=8)["dispatches"] == 1


@pytest.mark.parametrize("seed", range(25))
def test_random_graphs(seed):
    graph = generate(seed)
    make_inputs, fn = graph.functions()
    for sizes in graph.runs:
        check_on_device(fn, *make_inputs(*sizes), ulps=0, absolute=graph.tolerance)


def test_new_shapes_and_scalars_reuse_shaders():
    def run(x, scale):
        return (x[1:] * scale).softmax(-1).sum(0).add_(x[0], alpha=scale)

    check_on_device(run, sample(5, 7), 0.5, terms=8)
    for rows, columns, scale in [(6, 9, 0.25), (13, 3, -1.5), (4, 30, 0.1)]:
        rise = check_on_device(run, sample(rows, columns), scale, terms=columns)
        assert rise["pipelines_compiled"] == 0


def test_each_scalar_gets_its_own_value():
    x = sample(4)
    for value in (2.0, 2, 0.5, 1.0, 0.0, -0.0, True, math.inf, math.nan, 2**40, -3, 1e-3):
        check_on_device(lambda x, v: (1 / (x * v), torch.add(x, x, alpha=float(v))), x, value)
        check_on_device(
            lambda x, v: (x.abs() ** v, x.long() + v, x.masked_fill(x > 0, v)), x, value
        )


def test_negative_integers_share_a_shader():
    x = whole(4, dtype=torch.int64)
    rises = [check_on_device(lambda x, n: (x * n, x // n), x, n) for n in (-2, -7, -(2**40))]
    assert rises[1]["pipelines_compiled"] == 0


def test_results_follow_the_default_dtype():
    for dtype in (torch.float16, torch.float32):
        torch.set_default_dtype(dtype)
        try:
            check_on_device(lambda x: x / 4, torch.arange(3))
        finally:
            torch.set_default_dtype(torch.float32)


def test_work_is_batched_and_only_a_read_waits():
    x = torch.zeros(8, device=DEVICE)
    x.add_(1.5).cpu()
    with counted() as rise:
        for _ in range(1000):
            x.add_(1.5)
    assert rise["dispatches"] == 1000
    assert rise["submits"] < 30
    assert rise["bytes_downloaded"] == rise["bytes_uploaded"] == 0
    assert x.tolist() == [1001 * 1.5] * 8


def test_a_bad_index_raises_at_the_next_wait_and_writes_nothing():
    for dtype, write in [
        (torch.float32, lambda x, at: x.index_put_((at,), x.new_ones(1))),
        (torch.float32, lambda x, at: x.index_put_((at,), x.new_ones(1), accumulate=True)),
        (torch.int64, lambda x, at: x.scatter_reduce_(0, at, x.new_ones(1), "amax")),
    ]:
        x = torch.zeros(4, dtype=dtype, device=DEVICE)
        write(x, torch.tensor([7], device=DEVICE))
        with pytest.raises(IndexError, match="Fix:"):
            torch.webgpu.synchronize()
        assert x.tolist() == [0] * 4


@pytest.mark.parametrize(
    ("run", "error", "message"),
    [
        (lambda x: x + torch.ones(3), RuntimeError, "Expected all tensors to be on the same dev"),
        (lambda x: torch.ones(3).add_(x), RuntimeError, "same device"),
        (lambda x: torch.cat([torch.ones(3), x]), RuntimeError, "same device"),
        (lambda x: x + x.new_ones(4), RuntimeError, "broadcast|must match"),
        (lambda x: x.add_(x.new_ones(2, 3)), RuntimeError, "broadcast shape"),
        (lambda x: x.long().add_(0.5), RuntimeError, "can't be cast"),
        (lambda x: x.long().add(2, alpha=0.5), RuntimeError, "alpha"),
        (lambda x: x.char().fill_(100).fill_(300), RuntimeError, "overflow"),
        (lambda x: x.half().fill_(2.5).fill_(-1e9), RuntimeError, "overflow"),
        (lambda x: x.uniform_(2.0, 3.0).uniform_(3.0, 2.0), RuntimeError, "swap"),
        (lambda x: x.long().pow(-2), RuntimeError, "negative"),
        (lambda x: x.expand(2, 3).add_(1), RuntimeError, "single memory location"),
        (lambda x: x.to("webgpu:1"), RuntimeError, "Fix:"),
        (lambda x: x.cfloat().logcumsumexp(0), NotImplementedError, "Fix:"),
        pytest.param(
            lambda x: x.to(torch.uint64).relu(),
            NotImplementedError,
            "cannot run(.|\n)*Fix:",
            marks=UNSIGNED_RELU,
        ),
        (lambda x: x.new_empty(2**31, 2), ValueError, "Fix:"),
        (lambda x: x.as_strided((9,), (1,)), RuntimeError, "out of bounds"),
        (lambda x: x[None] @ x.half()[:, None], RuntimeError, "dtype"),
        (lambda x: torch.choose_qparams_optimized(x, 3, 2, 0.5, 8), NotImplementedError, "Fix:"),
        (lambda x: F.scaled_dot_product_attention(*[x[None]] * 3, x.long()), RuntimeError, "Fix:"),
        (lambda x: x.numpy(), TypeError, "cpu"),
    ],
)
def test_errors(run, error, message):
    with pytest.raises(error, match=message):
        run(torch.ones(3, device=DEVICE))


def test_the_cpu_fallback_is_counted(monkeypatch):
    monkeypatch.setenv("TORCH_WEBGPU_CPU_FALLBACK", "1")
    x, index = torch.randn(3, dtype=torch.cfloat), torch.tensor([2, 0])
    with counted() as rise, pytest.warns(UserWarning, match="scatter"):
        target = x.to(DEVICE)
        assert target.scatter_(0, index.to(DEVICE), 2, reduce="multiply") is target
    assert target.tolist() == x.scatter(0, index, 2, reduce="multiply").tolist()
    assert rise["cpu_fallbacks"] == 1


@pytest.mark.filterwarnings("ignore:torch-webgpu runs these ops on the CPU")
def test_the_cpu_fallback_draws_from_the_generator_that_it_was_given(monkeypatch):
    monkeypatch.setenv("TORCH_WEBGPU_CPU_FALLBACK", "1")
    library = torch.library.Library("only_on_the_cpu", "DEF")
    library.define("noise(Tensor x, Generator? generator) -> Tensor")
    library.impl("noise", lambda x, generator: torch.rand(x.shape, generator=generator), "CPU")
    noise, x = torch.ops.only_on_the_cpu.noise, torch.ones(50, device=DEVICE)
    generators = [torch.Generator(DEVICE).manual_seed(5) for _ in range(2)]
    first, second = (noise(x, each).tolist() for each in generators)
    assert first == second
