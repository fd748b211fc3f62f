"""Under `torch.use_deterministic_algorithms(True)` no result depends on the order of threads.

A software driver hides races, so these tests look at the programs, and shuffle the writes.
"""

import json

import pytest
import torch
import torch.nn.functional as F

from support.helpers import EPS, INF, NAN, check, check_exact, compile_whole, mismatch, whole
from torch_webgpu._compiler import program_cache


@pytest.fixture(autouse=True)
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def float_atomics(monkeypatch):
    """For each program that is compiled, how many of its stores combine floats."""
    counts, lower = [], program_cache.lower

    def counting(*args):
        lowered = lower(*args)
        program = json.loads(lowered.encoded)
        dtypes = [
            program["buffers"][kernel["operands"][store["operand"]]]["dtype"]
            for kernel in program["kernels"]
            for body in kernel["bodies"]
            for store in body["stores"]
            if store["atomic"]
        ]
        counts.append(dtypes.count("f32"))
        return lowered

    monkeypatch.setattr(program_cache, "lower", counting)
    return counts


def index_add(base, ids, values):
    return base.index_add(0, ids, values)


def reducing(how):
    return lambda base, ids, values: base.scatter_reduce(0, ids, values, how)


def image(x):
    return x.view(1, 1, 6, 4)


OPS = {
    "index_add": lambda x, ids: x.index_add(0, ids, x * 2),
    "index_put": lambda x, ids: x.index_put((ids,), x * 2, accumulate=True),
    "scatter_add": lambda x, ids: x.scatter_add(0, ids[:, None].expand(6, 4), x * 2),
    "amax": lambda x, ids: x.scatter_reduce(0, ids[:, None].expand(6, 4), x * 2, "amax"),
    "gather": lambda x, ids: x.gather(0, ids[:, None].expand(6, 4)),
    "embedding": lambda x, ids: F.embedding(ids, x),
    "embedding_bag": lambda x, ids: F.embedding_bag(ids.view(2, 3), x, mode="sum"),
    "max_pool": lambda x, ids: F.max_pool2d(image(x), 3, 1),
    "bilinear": lambda x, ids: F.interpolate(image(x), (12, 8), mode="bilinear"),
    "antialias": lambda x, ids: F.interpolate(image(x), (3, 2), mode="bilinear", antialias=True),
    "grid_sample": lambda x, ids: F.grid_sample(
        image(x), ids.view(1, 1, 3, 2) / 8, align_corners=True
    ),
}


@pytest.mark.parametrize("name", OPS)
def test_no_float_is_combined_in_memory(name, float_atomics):
    ids, results = torch.tensor([1, 1, 4, 0, 1, 4]), []
    start = torch.randn(6, 4)
    for function in OPS[name], compile_whole(OPS[name]):
        x = start.clone().requires_grad_()
        y = function(x, ids)
        y.square().sum().backward()
        results.append((y.detach(), x.grad))
    for expected, actual in zip(*results, strict=True):
        assert not mismatch(actual, expected, terms=16)
    assert float_atomics and not any(float_atomics)


def test_the_setting_picks_the_program(float_atomics):
    compiled = compile_whole(index_add)
    for is_on in False, True, False, True:
        torch.use_deterministic_algorithms(is_on)
        compiled(whole(3), torch.tensor([0, 0]), whole(2))
    assert float_atomics == [1, 0]


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_sum_is_rounded_once_in_any_order(dynamic):
    ids = torch.randint(8, (3000,))
    scales = 10.0 ** torch.linspace(-25, 30, 8)
    base, values = torch.randn(8) * scales, torch.randn(3000) * scales[ids]
    compiled = compile_whole(index_add, dynamic=dynamic)
    first = compiled(base, ids, values)
    for order in torch.randperm(3000), torch.arange(3000).flip(0):
        assert torch.equal(compiled(base, ids[order], values[order]), first)
    exact = index_add(base.double(), ids, values.double())
    # Each term is cut to 2^-7 of the last place of the largest, which is under 5 scales.
    allowed = EPS * (exact.abs() + 5 * scales * (ids.bincount() + 1) / 128)
    assert ((first - exact).abs() <= allowed).all()


def test_a_sum_of_two_rounds_as_eager_does():
    base, values = torch.randn(2, 4000) * 2.0 ** torch.randint(-30, 30, (2, 4000))
    check_exact(index_add, base, torch.arange(4000), values, dynamic=True)


@pytest.mark.parametrize("how", ["sum", "amax", "amin", "prod"])
def test_special_values(how):
    special = torch.tensor([0.0, -0.0, 1.0, -2.0, 2.0**-20, INF, -INF, NAN])
    base, first, second = torch.cartesian_prod(special, special, special).t().contiguous()
    ids = torch.arange(len(base)).repeat(2)
    check_exact(reducing(how), torch.cat([base, special]), ids, torch.cat([first, second]))


def test_the_largest_floats():
    top = torch.finfo(torch.float32).max
    values = torch.tensor([top, top, -top, top])
    check_exact(index_add, torch.tensor([top, -top, 0]), torch.tensor([0, 1, 2, 2]), values)


@pytest.mark.parametrize("dtype", [torch.float16, torch.int64])
def test_other_dtypes(dtype):
    check_exact(index_add, whole(5, dtype=dtype), torch.randint(5, (40,)), whole(40, dtype=dtype))


def test_the_last_of_several_writes_wins():
    ids = torch.randint(5, (200,))
    check_exact(lambda x, ids, values: x.index_copy(0, ids, values), whole(5), ids, whole(200))


def test_as_many_indices_fit_as_otherwise():
    def put(x, values, *ids):
        return x.index_put(ids, values, accumulate=True)

    check(put, whole(*[2] * 5), whole(50), *(torch.randint(2, (50,)) for _ in range(5)), ulps=0)


def test_a_bad_index_still_raises():
    with pytest.raises(IndexError):
        compile_whole(index_add)(whole(3), torch.tensor([0, 3]), whole(2))
