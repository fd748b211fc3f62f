"""Complex test data, and its comparison with eager in float64."""

import torch
from torch.utils import _pytree as pytree

from support.helpers import EPS, compile_whole, counted


def noise(*shape, dtype=torch.complex64):
    return torch.randn(shape, dtype=dtype)


def doubled(tree):
    def double(x):
        is_inexact = x.is_complex() or x.is_floating_point()
        return x.detach().to(torch.promote_types(x.dtype, torch.float64)) if is_inexact else x

    return pytree.tree_map_only(torch.Tensor, double, tree)


def assert_near(actual, expected, roundings=4, eps=EPS):
    """The error of each whole tensor is at most so many roundings of its norm."""
    for got, wanted in zip(pytree.tree_leaves(actual), pytree.tree_leaves(expected), strict=True):
        assert (got.shape, got.is_complex()) == (wanted.shape, wanted.is_complex())
        got, wanted = doubled((got.cpu(), wanted))
        if wanted.dtype.to_real().is_floating_point:
            error, size = (torch.linalg.vector_norm(x) for x in (got - wanted, wanted))
            assert error <= roundings * eps * size, f"{error / size / eps:.1f} roundings"
        else:
            assert torch.equal(got, wanted)


def with_gradients(fn, args):
    """The results, and the gradients for a fixed seed that is complex where they are."""
    args = [x.detach().requires_grad_(x.dtype.to_real().is_floating_point) for x in args]
    results = pytree.tree_leaves(fn(*args))
    angles = [torch.arange(1.0, y.numel() + 1).view(y.shape) for y in results]
    seeds = [
        (torch.polar(a**0, a) if y.is_complex() else a.cos()).to(y)
        for a, y in zip(angles, results, strict=True)
    ]
    return results, torch.autograd.grad(results, [x for x in args if x.requires_grad], seeds)


def check_near(fn, *args, roundings=4, on_device=False, gradients=False, dynamic=False):
    """Runs `fn` compiled, or eagerly on the device. Returns the rise of `stats()`."""
    torch.compiler.reset()
    ours = fn if on_device else compile_whole(fn, dynamic=dynamic)
    given = [x.to("webgpu") for x in args] if on_device else args
    with counted() as rise:
        actual = with_gradients(ours, given) if gradients else ours(*given)
    precise = doubled(args)
    assert_near(actual, with_gradients(fn, precise) if gradients else fn(*precise), roundings)
    assert rise["dispatches"] > 0 and rise["cpu_fallbacks"] == 0
    return rise
