"""Shows that the GPU did a job, and that it got the CPU's result."""

import contextlib

import torch
from torch.utils import _pytree as pytree

from support.helpers import counted

DEVICE = "webgpu"


@contextlib.contextmanager
def on_gpu(least=10):
    """The block must run at least so many kernels, and no op of the device on the CPU."""
    with counted() as rise:
        yield rise
    assert rise["dispatches"] >= least, "the GPU did not do the work"
    assert rise["cpu_fallbacks"] == 0


def assert_near(actual, expected, dtype=torch.float32):
    """The error may be that of a few roundings in `dtype`, of the largest value.

    In float32 each term of a sum is rounded, and a tiny model chains dozens of sums of dozens of
    terms. Half types sum in float32, so they round only once an op, and the errors grow as the root
    of a few dozen.
    """
    roundings = 256 if dtype == torch.float32 else 8
    for got, want in zip(*map(pytree.tree_leaves, (actual, expected)), strict=True):
        got, want = (torch.as_tensor(x).detach().cpu().double() for x in (got, want))
        allowed = roundings * torch.finfo(dtype).eps * want.abs().max().item()
        torch.testing.assert_close(got, want, rtol=0, atol=allowed)


def devices_of(module):
    return {weight.device.type for weight in module.parameters()}


def weights_of(module):
    """Those that are trained, as one vector."""
    trained = [weight for weight in module.parameters() if weight.requires_grad]
    return torch.cat([weight.detach().cpu().flatten() for weight in trained])


def gradients_of(module):
    gradients = [weight.grad for weight in module.parameters() if weight.grad is not None]
    return torch.cat([gradient.cpu().flatten() for gradient in gradients])
