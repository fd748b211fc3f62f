"""A repeated call takes a short path, which must still tell all calls apart."""

import random
import sys

import pytest
import torch

import torch_webgpu
from support.helpers import compile_whole, succeeds, whole
from support.on_device import DEVICE, check_on_device
from torch_webgpu._profiling import profile

pytestmark = pytest.mark.slice


def test_a_warm_op_runs_no_python():
    x, frames = torch.ones(3, device=DEVICE), []

    def work():
        return torch.cat([x + x, x.mul_(x.neg())]).max(0)

    work()
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code))
    try:
        value, _ = work()
    finally:
        sys.setprofile(None)
    assert frames == [work.__code__]
    assert value.item() == -1


def test_calls_that_differ_in_one_thing_get_their_own_answers():
    def run(x):
        flags, results = x > 0, []
        for _ in range(2):
            results += [flags + other for other in (True, 1, 1.0)]
            results += [1 / (x.abs() * zero) for zero in (0.0, -0.0)]
            results += [x + x[:1], x + x.t(), x + x.half(), x + x.bfloat16(), x + x[0, 0].cpu()]
            results += [x.sum(dims) for dims in ([0], [1], [0, 1])]
            results += [x.sum(0, dtype=dtype) for dtype in (None, torch.int32, torch.int64)]
            results += [x.div(2, rounding_mode=mode) for mode in (None, "floor", "trunc")]
            results += [x.roll((1,), (0,)), x.roll((1, 0), (1, 0))]
        return results

    check_on_device(run, whole(3, 3), ulps=0)


def test_a_dtype_that_is_stored_like_another_is_still_refused():
    x = torch.ones(4, dtype=torch.uint8, device=DEVICE)
    assert (x + x).tolist() == [2] * 4
    with pytest.raises(ValueError):
        x.view(torch.uint4) + x.view(torch.uint4)


@torch.no_grad()
def test_reading_a_number_of_a_cpu_weight_leaves_it_on_the_gpu():
    model, x = torch.nn.Linear(64, 64), torch.ones(1, 64)
    compiled, on_device = compile_whole(model), x.to(DEVICE)
    compiled(x)
    for _ in range(2):
        on_device * model.weight[0, 0]
    before = torch_webgpu.stats()["bytes_uploaded"]
    compiled(x)
    assert torch_webgpu.stats()["bytes_uploaded"] - before == x.nbytes


def test_a_new_default_dtype_is_noticed():
    counts = torch.arange(3, device=DEVICE)
    for dtype in torch.float16, torch.float32:
        torch.set_default_dtype(dtype)
        assert (counts / 2).dtype == torch.empty(2, device=DEVICE).dtype == dtype


def test_more_layouts_than_an_op_remembers():
    x = torch.ones(1100, device=DEVICE)
    for length in *range(2, 1100), 2, 1099:
        assert x.new_empty(length, dtype=torch.int32).shape == (length,)


@pytest.mark.parametrize("change", [torch.t, torch._neg_view, lambda g: g[:1].expand(4, 4)])
def test_a_gradient_that_lies_otherwise_than_the_last(change):
    x, gradient = whole(4, 4).to(DEVICE).requires_grad_(), whole(4, 4).to(DEVICE)
    compiled = compile_whole(lambda x: x * x)
    for each in gradient, gradient, change(gradient):
        (result,) = torch.autograd.grad(compiled(x), x, each)
        assert torch.equal(result, 2 * x * each)


def test_the_profiler_sees_a_warm_op():
    x = torch.ones(3, device=DEVICE)
    x.neg()
    assert [each.kernel for each in profile(x.neg, repeats=1, warm_up=0)] == ["neg"]


def test_uploads_and_ops_keep_their_order_over_many_submits():
    def run(x):
        steps, seen = random.Random(0), []
        step = torch.empty_like(x)
        for number in range(3000):
            if steps.random() < 0.05:
                step.copy_(torch.full(x.shape, float(number % 7)))
                x.add_(step)
            x.neg_().add_(steps.randint(2, 4) / 2)
            if steps.random() < 0.01:
                seen.append(x.clone())
        return seen

    check_on_device(run, whole(5), ulps=0)


def test_a_process_ends_well_with_work_still_queued():
    succeeds(
        """
        import atexit, gc, torch, torch_webgpu
        gc.unfreeze()  # The whole interpreter is to be torn down.
        torch_webgpu.enable_device()
        x = torch.ones(9, device="webgpu")
        atexit.register(lambda: [x.neg_() for _ in range(2000)])
        """
    )


def test_deterministic_algorithms_reach_ops_that_ran_without_them():
    ids, values = torch.randint(3, (4000,)), torch.randn(4000) * 10.0 ** torch.randint(6, (4000,))

    def total(order):
        zeros = torch.zeros(3, device=DEVICE)
        return zeros.index_add_(0, ids[order].to(DEVICE), values[order].to(DEVICE)).tolist()

    total(torch.arange(4000)), torch.empty(2, device=DEVICE)
    torch.use_deterministic_algorithms(True)
    try:
        assert total(torch.randperm(4000)) == total(torch.randperm(4000))
        assert torch.empty(2, device=DEVICE).isnan().all()
        assert torch.ones(1, dtype=torch.int8, device=DEVICE).resize_(3).tolist() == [1, 127, 127]
    finally:
        torch.use_deterministic_algorithms(False)


def test_a_warm_out_gets_its_size_and_its_checks_in_each_call():
    x = torch.arange(6.0, device=DEVICE)
    for alpha in 0.5, 1.5:
        out = torch.empty(0, device=DEVICE)
        assert torch.add(x[:2], x[4:], alpha=alpha, out=out) is out
        assert out.tolist() == [4 * alpha, 1 + 5 * alpha]
    torch.neg(x[:3], out=x[3:])
    with pytest.raises(RuntimeError, match="single memory location"):
        torch.neg(x[:3], out=x[1:4])
