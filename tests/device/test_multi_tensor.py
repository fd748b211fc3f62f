"""Optimizers and gradient clipping handle many tensors in one dispatch."""

import importlib
import math

import pytest
import torch
from torch.nn.utils import clip_grad_norm_

from support.helpers import assert_close, counted, whole
from support.on_device import DEVICE, check_on_device
from torch_webgpu import _native

SHAPES = [(4, 3), (7,), (2, 3, 1, 5), (33, 65)]


def most_dispatches(count, *tensors_of_each_op):
    """One binding may go to a number that all tensors share."""
    return sum(math.ceil(count / ((_native.limits()[0] - 1) // n)) for n in tensors_of_each_op)


def train(weights, make, steps=2):
    """Returns the dispatches of the last clipping and of the last step."""
    optimizer, source = make(weights), torch.Generator().manual_seed(0)
    for _ in range(steps):
        for weight in weights:
            weight.grad = torch.randn(weight.shape, generator=source).to(weight)
        with counted() as clipping:
            clip_grad_norm_(weights, 1.0)
        with counted() as stepping:
            optimizer.step()
    return clipping["dispatches"], stepping["dispatches"]


OPTIMIZERS = {
    "AdamW": pytest.param(torch.optim.AdamW, {}, (4,), marks=pytest.mark.slice),
    "AMSGrad": (torch.optim.AdamW, {"amsgrad": True}, (1, 2, 1, 3, 2, 2, 1, 1, 3)),
    "fused AdamW": (torch.optim.AdamW, {"fused": True}, (5,)),
    "SGD": (torch.optim.SGD, {"momentum": 0.9}, (1, 2, 2)),
    "fused SGD": (torch.optim.SGD, {"momentum": 0.9, "fused": True}, (3,)),
}


@pytest.mark.sweep(1)
@pytest.mark.parametrize(("kind", "options", "ops"), OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_a_step_takes_as_few_dispatches_as_the_bindings_allow(kind, options, ops):
    starts = [torch.randn(shape) for shape in SHAPES * 7]
    ours, exact = (
        [each.to(to, copy=True).requires_grad_() for each in starts]
        for to in (DEVICE, torch.double)
    )
    clipping, stepping = train(ours, lambda weights: kind(weights, lr=0.1, **options))
    train(exact, lambda weights: kind(weights, lr=0.1, **options))
    for actual, expected in zip(ours, exact, strict=True):
        assert_close(actual.detach().cpu(), expected.detach().float(), terms=2)
    # A fused step also counts itself and uploads its rate. Clipping stacks the norms, and scales.
    assert stepping <= most_dispatches(len(ours), *ops, 1) + 1
    assert clipping <= most_dispatches(len(ours), 3, 1, 1) + 10


def test_rows_of_every_kind_in_one_call():
    def fn(xs, ys):
        versions = [x._version for x in xs]
        sums = torch._foreach_add(xs, ys, alpha=2)
        torch._foreach_mul_(xs, list(range(2, 2 + len(xs))))
        assert all(x._version > version for x, version in zip(xs, versions, strict=True))
        return sums, xs

    def parts():
        return [
            *(whole(*shape) for shape in [(3, 5), (1,), (), (0, 2)]),
            whole(5, 3).t(),
            whole(9)[2:],
            whole(6)[::2],
            *(whole(7, dtype=dtype) for dtype in (torch.half, torch.half, torch.int64)),
        ]

    unlike = [whole(2, 3), whole(2, 3)], [whole(3, 2).t(), whole(3)]
    check_on_device(fn, parts() + unlike[0], parts() + unlike[1], ulps=0)


def test_tensors_that_share_memory_are_updated_in_order():
    def fn(x, y):
        torch._foreach_add_([x, y, x, y[1:]], [y, x, x, x[1:]])
        return x, y

    check_on_device(fn, whole(5), whole(5), ulps=0)


def test_numbers_may_change_from_call_to_call():
    for weight in 0.25, 0.75, 0.0, 0.5:
        starts, ends = ([whole(5), whole(6)] for _ in range(2))
        check_on_device(lambda a, b, w=weight: torch._foreach_lerp(a, b, [w, 0.125]), starts, ends)


def test_lists_that_do_not_fit_are_refused_and_left_alone():
    xs = [torch.ones(3, device=DEVICE), torch.ones(4, device=DEVICE)]
    for others in [], [2.0], [xs[0].clone()], [x.clone() for x in reversed(xs)]:
        with pytest.raises(RuntimeError):
            torch._foreach_add_(xs, others)
    assert all(x.eq(1).all() for x in xs)


@pytest.mark.parametrize("bad", [1.0, math.inf, math.nan])
def test_unscaling_finds_any_gradient_that_is_not_finite(bad):
    def fn(gradients, found, inverse):
        torch._amp_foreach_non_finite_check_and_unscale_(gradients, found, inverse)
        return gradients, found

    gradients = [whole(5) for _ in range(6)]
    gradients[4][3] = -bad
    check_on_device(fn, gradients, torch.zeros(1), torch.full((1,), 0.5), ulps=0)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.AdamW])
def test_adam_in_one_pass_equals_the_foreach_ops_under_a_scheduler(kind, dtype, monkeypatch):
    starts = [torch.randn(shape).to(dtype) for shape in [(), (0,), (7,), (4, 3), (5, 2)]]
    gradients = [[torch.randn_like(each) for each in starts] for _ in range(6)]

    def trained():
        weights = [each.to(DEVICE).requires_grad_() for each in starts]
        weights[-1] = starts[-1].repeat(1, 2).to(DEVICE)[:, :2].requires_grad_()
        optimizer = kind(weights, weight_decay=0.1)
        # It changes the first beta too.
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=10)
        for step, given in enumerate(gradients):
            for number, (weight, gradient) in enumerate(zip(weights, given, strict=True)):
                weight.grad = None if (step, number) == (1, 2) else gradient.to(DEVICE)
            versions = [each._version for each in weights]
            with counted() as rise:
                optimizer.step()
            scheduler.step()
        assert all(each._version > old for each, old in zip(weights, versions, strict=True))
        assert rise["pipelines_compiled"] == 0
        return [each.detach().cpu() for each in weights], rise["dispatches"]

    ours, few = trained()
    patched = importlib.import_module("torch.optim.adam")._multi_tensor_adam
    monkeypatch.setitem(patched.__wrapped__.__globals__, patched.__name__, patched.__wrapped__)
    theirs, many = trained()
    assert all(map(torch.equal, ours, theirs))
    assert few < many
