"""Compiled graphs on device tensors: no copies, and updates in place."""

import pytest
import torch

import torch_webgpu
from random_graphs import generate
from support.helpers import compile_whole, counted, layouts, sample, whole
from support.on_device import DEVICE, assert_same, check_on_device
from support.schedules import candidates, run_with
from torch_webgpu.compiler import last_log


def check_compiled(fn, *args, **tolerance):
    return check_on_device(fn, *args, ours=compile_whole(fn), **tolerance)


def test_inputs_and_outputs_stay_where_they_are():
    compiled = compile_whole(fn := lambda x: (x.sin() * 2)[:, ::2])
    for x in [*layouts(4, 6).values(), sample(30)[5:29].view(4, 6)]:
        rise = check_on_device(fn, x, ours=compiled)
        assert (rise["dispatches"], rise["bytes_uploaded"], rise["bytes_downloaded"]) == (1, 0, 0)


def test_an_optimizer_step_is_one_kernel():
    def step(weight, momentum, gradient):
        momentum.mul_(0.5).add_(gradient)
        weight.sub_(momentum, alpha=0.25)

    assert check_compiled(step, whole(9, 5), whole(9, 5), whole(9, 5), ulps=0)["dispatches"] == 1


def test_a_cache_write_touches_only_its_row():
    def write(cache, position, row):
        cache.index_copy_(1, position, row)

    cache = whole(2, 4096, 8)
    rise = check_compiled(write, cache, torch.tensor([5]), whole(2, 1, 8), ulps=0)
    assert rise["dispatches"] == last_log["kernels"] == 1


def swap(x, y):
    old = x.clone()
    x.copy_(y)
    y.copy_(old)


def read_the_old_value_later(x, y):
    old = x * 1
    x.add_(1)
    return (x @ y) @ old


UPDATES = [
    swap,
    read_the_old_value_later,
    lambda x, y: x.copy_(x.t().clone()),
    lambda x, y: x.copy_(x.flip(0) + y),
    lambda x, y: x.sub_(x.sum(0)),
    lambda x, y: x.add_(x[0].clone()),
    lambda x, y: x.copy_(x @ y),
    lambda x, y: x.copy_(y.cumsum(0)),
    lambda x, y: x[1:].copy_(x[:-1].clone()),
    lambda x, y: x.index_put_((y[0].long().abs(),), x.roll(1, 0), True),
    lambda x, y: x.index_put_((y[0, :1].long().abs(),), x[-1:] + 1),
    lambda x, y: x.index_put_(
        (y[0, :1].long().abs(),), x[-1:].relu() * y[:1] - x[:1] * y[1:2].abs()
    ),
]


@pytest.mark.parametrize("update", UPDATES)
def test_an_update_never_reads_what_it_wrote(update):
    check_compiled(update, whole(70, 70), whole(70, 70), ulps=0)
    check_compiled(update, whole(71, 72)[1:, 2:].t(), whole(70, 70), ulps=0)


@pytest.mark.parametrize("update", [lambda x, table: table[x], lambda x, table: 5 // (x + 7)])
def test_a_new_value_is_never_taken_for_an_index_or_a_divisor(update):
    rise = check_compiled(
        lambda x, t: x.copy_(update(x, t) - 7), torch.arange(3), torch.arange(3) + 50
    )
    assert rise["dispatches"] == 2


def test_inputs_that_share_a_storage():
    def update(x, y, z):
        x.add_(z)
        y.mul_(2)

    base = whole(3, 4)
    check_compiled(update, base[0], base[1], base[2], ulps=0)


def test_a_graph_may_mix_devices():
    def step(x, count):
        count += 1
        return (x * count).cpu(), torch.arange(3).to(x.device) + x

    x, count = whole(3), torch.tensor(2.0)
    on_host, on_device = compile_whole(step)(x.to(DEVICE), count)
    assert torch.equal(on_host, x * 3) and count == 3
    assert_same(on_device, torch.arange(3) + x)


def test_data_dependent_sizes_and_updates():
    def run(x):
        x.add_(1)
        return x[x > 0] * 2

    check_compiled(run, whole(4, 5), ulps=0)


def test_eager_ops_at_a_graph_break():
    def run(x):
        y = x.sin()
        count = int((y > 0).sum())
        return y.tolist()[0], y * count

    x = sample(5)
    assert_same(torch.compile(run, backend="webgpu")(x.to(DEVICE))[1], run(x)[1])


def test_the_fallback_returns_to_the_device():
    def run(x):
        return (x + 1).cfloat().logcumsumexp(0).real * 2

    x = torch.rand(4) + 1
    with counted() as rise, pytest.warns(UserWarning, match="logcumsumexp"):
        result = compile_whole(run, options={"cpu_fallback": True})(x.to(DEVICE))
    assert_same(result, run(x))
    assert rise["cpu_fallbacks"] == 1


@pytest.mark.parametrize("seed", range(100, 130))
def test_random_graphs(seed):
    graph = generate(seed)
    make_inputs, fn = graph.functions()
    compiled = compile_whole(fn, dynamic=graph.dynamic)
    for sizes in graph.runs:
        check_on_device(fn, *make_inputs(*sizes), ours=compiled, ulps=0, absolute=graph.tolerance)


def test_explaining_a_call_updates_its_inputs_once():
    x = torch.zeros(3, device=DEVICE)
    assert len(torch_webgpu.explain(lambda x: x.add_(1), x).kernels) == 1
    assert x.tolist() == [1, 1, 1]


def test_work_on_weights_alone_follows_every_write_to_them():
    down, up = (torch.nn.Parameter(whole(8, 8).to(DEVICE), False) for _ in range(2))
    compiled, x = compile_whole(lambda x: x @ (down @ up)), whole(6, 8).to(DEVICE)
    writes = [lambda: up.data[2].add_(1), lambda: up.copy_(whole(8, 8)), lambda: down.t().neg_()]
    for write in writes:
        write()
        for kernels in (2, 1):
            with counted() as rise:
                result = compiled(x)
            assert_same(result, x.cpu() @ (down.cpu() @ up.cpu()), ulps=0)
            assert rise["dispatches"] == kernels


def test_a_graph_with_host_reads_drops_what_it_no_longer_needs():
    def run(x):
        for _ in range(6):
            x = x + (x > 0).sum().item()
        return x

    x, compiled = torch.zeros(1 << 18, dtype=torch.int32, device=DEVICE), compile_whole(run)
    torch.webgpu.reset_peak_memory_stats()
    before = torch.webgpu.memory_allocated()
    assert not compiled(x).any()
    assert torch.webgpu.max_memory_allocated() - before < 4 * x.nbytes


@pytest.mark.slow
def test_a_small_temporary_does_not_take_the_buffer_that_a_large_one_needs_next():
    def fn(x, up, down, across):
        return ((x @ up @ down @ across @ up @ down) @ across).sum()

    inputs = [torch.zeros(shape).to(DEVICE) for shape in [(256, 8), (8, 256), (256, 8), (8, 8)]]
    compiled = compile_whole(fn)
    compiled(*inputs)
    torch.webgpu.reset_peak_memory_stats()
    compiled(*inputs)
    spare = torch.webgpu.max_memory_allocated() - torch.webgpu.memory_allocated()
    assert 256 * 256 * 4 <= spare < 1.5 * 256 * 256 * 4


@pytest.mark.parametrize("stores_the_sum", [False, True])
def test_a_residual_is_updated_in_place_behind_a_split_product(stores_the_sum):
    """The product's merge reads it, and may run inside the reduction."""

    def fn(x, weight, residual):
        y = x @ weight + residual
        centered = y - y.amax(-1, keepdim=True)
        residual.copy_(y if stores_the_sum else centered)
        return centered * 2

    args = [whole(9, 128), whole(128, 2100), whole(9, 2100)]
    ours, tiles = [each.to(DEVICE) for each in args], candidates(torch.mm, [sample(256, 256)] * 2)
    result, _ = run_with(compile_whole(fn), *ours, schedule=tiles[0], split_k=2)
    torch.testing.assert_close([result.cpu(), ours[2].cpu()], [fn(*args), args[2]], rtol=0, atol=0)


def test_a_list_with_a_lazily_negated_tensor_is_not_taken_for_the_last_one():
    plain = [sample(4).to(DEVICE) for _ in range(3)]
    for tensors in plain, plain, [*plain[:2], plain[2]._neg_view()]:
        results = torch._foreach_mul(tensors, 2)
    torch.testing.assert_close(results[2].cpu(), plain[2].cpu() * -2)
