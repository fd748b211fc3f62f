"""The device takes the arguments that the CPU takes, and refuses the others without writing."""

import pytest
import torch
import torch.nn.functional as F

from support.helpers import whole
from support.on_device import DEVICE, check_on_device

pytestmark = pytest.mark.slice


def ids(x, *values):
    return torch.tensor(values, device=x.device)


REFUSED = {
    "shifted add_": lambda x: x[1:].add_(x[:-1]),
    "shifted copy_": lambda x: x[:-1].copy_(x[1:]),
    "transposed mul_": lambda x: x[:4].view(2, 2).mul_(x[:4].view(2, 2).t()),
    "broadcast row": lambda x: x.view(2, 4).sub_(x[:4]),
    "shifted out": lambda x: torch.exp(x[1:], out=x[:-1]),
    "shifted foreach": lambda x: torch._foreach_add_([x[1:]], [x[:-1]]),
    "cat into its part": lambda x: torch.cat([x[:4], x[4:]], out=x),
    "gather into its source": lambda x: torch.gather(x[:2], 0, ids(x, 1, 0), out=x[:2]),
    "index_put_ of itself": lambda x: x.index_put_((ids(x, 1, 0),), x[:2]),
    "index_add_ of itself": lambda x: x.index_add_(0, ids(x, 1, 0), x[:2]),
    "expanded out": lambda x: torch.neg(x.clone(), out=x[:1].expand(8)),
    "mixed mv": lambda x: x.view(2, 4).mv(x[:4].half()),
    "mixed dot": lambda x: x.dot(x.double()),
    "mixed index_put": lambda x: x.index_put_((ids(x, 0),), ids(x, 5)),
    "mixed scatter": lambda x: x.scatter_(0, ids(x, 0), ids(x, 5)),
    "wider out of mm": lambda x: torch.mm(x[None], x[:, None], out=x.new_empty(0).double()),
    "wider out of gather": lambda x: torch.gather(x, 0, ids(x, 0), out=x.new_empty(0).double()),
    "integer out": lambda x: torch.cat([x, x], out=x.new_empty(0).long()),
    "softmax of integers": lambda x: x.long().softmax(0),
    "beyond float32": lambda x: x.clone().fill_(2.5).fill_(1e39),
    "beyond int32": lambda x: x.int().masked_fill(x > 0, 2.5).masked_fill(x > 0, 1e10),
    "beyond bfloat16": lambda x: F.pad(x.bfloat16(), (1, 1), value=-1e39),
    "chance above one": torch.bernoulli,
    "chance below zero": lambda x: x.bernoulli_(-x),
    "negative deviation": lambda x: torch.normal(x, -x),
    "range beyond int8": lambda x: x.char().random_(0, 1000),
    "mixed layer_norm": lambda x: F.layer_norm(x[:2], (2,), x[:2].double()),
    "labels of int32": lambda x: F.nll_loss(x[None], ids(x, 0).int()),
    "no samples": lambda x: x.multinomial(0),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refused(name):
    for device in ("cpu", DEVICE, DEVICE):
        x = torch.arange(8.0).to(device)
        with pytest.raises((RuntimeError, TypeError), match="Fix:" if device == DEVICE else None):
            REFUSED[name](x)
    assert x.tolist() == list(range(8))


def test_an_overlap_is_seen_after_calls_of_the_same_layout_without_one():
    x = torch.zeros(8, device=DEVICE)
    x[:4].add_(x[4:]).add_(x[:4])
    with pytest.raises(RuntimeError, match="single memory location"):
        x[:4].add_(x[1:5])


def test_an_overlap_through_dlpack_is_refused():
    """Eager misses it, and what it then computes differs from release to release."""
    x = torch.arange(8.0, device=DEVICE)
    for _ in range(2):
        with pytest.raises(RuntimeError, match="single memory location"):
            x[1:].add_(torch.from_dlpack(x)[:-1])
    assert x.tolist() == list(range(8))


def test_what_the_cpu_takes_is_taken():
    def run(x):
        x[::2].add_(x[1::2])
        torch.mul(x, x, out=x).masked_fill_(x > 4, x[1])
        torch.cumsum(x, 0, out=x)
        return x.masked_fill(x > 9, torch.finfo(x.dtype).min), x.half().add_(x)

    check_on_device(run, whole(8), ulps=0)


@pytest.mark.parametrize(
    "run",
    [
        lambda a, b, out: torch.cat([a, b], out=out),
        lambda a, b, out: torch.cat([a, b] * 3, out=out),
        lambda a, b, out: torch.stack([a, b], out=out),
        lambda a, b, out: torch.hstack([a, b], out=out),
        lambda a, b, out: torch.sum(a, 0, out=out),
        lambda a, b, out: torch.cumprod(a, 0, out=out),
        lambda a, b, out: torch.std(a.expand(2, 3).t().float(), 0, out=out.double()),
        lambda a, b, out: torch.norm(a, 2, 0, dtype=out.dtype, out=out),
    ],
)
def test_a_wider_out_keeps_what_the_narrow_dtype_would_lose(run):
    halves = torch.tensor([60000, 30000, 0.3]).half()
    check_on_device(run, halves, torch.tensor([70001, 2049, -1]), torch.empty(0))


def test_an_out_that_is_resized_gets_the_layout_of_the_result():
    x = whole(2, 3).t()
    out = torch.neg(x.to(DEVICE), out=torch.empty(0, device=DEVICE))
    assert out.stride() == torch.neg(x, out=torch.empty(0)).stride()
