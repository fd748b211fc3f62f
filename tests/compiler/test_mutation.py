"""In-place updates of inputs, buffers and intermediates."""

import torch
from torch import nn

from support.helpers import DTYPES, check_call, check_exact, compile_whole, each_dtype, whole


@each_dtype(DTYPES)
def test_an_input_is_updated(dtype):
    def fn(x, y):
        before = x * y
        x.add_(y)
        return before, x * y

    check_exact(fn, whole(5, 7, dtype=dtype), whole(7, dtype=dtype))


def test_an_updated_input_is_returned_as_itself():
    x = torch.ones(5)
    assert compile_whole(lambda x: x.mul_(3))(x) is x
    assert x.tolist() == [3] * 5


def test_copy_fill_and_out():
    def fn(a, b, c, source):
        a.copy_(source[0])
        b.zero_()
        torch.add(source, 1, out=c)

    check_exact(fn, whole(3, 5, dtype=torch.int64), whole(4), whole(3, 5), whole(3, 5))


def test_updates_that_read_other_elements_of_their_target():
    def fn(a, b, c, d):
        a.copy_(a.t() + 1)
        b.sub_(b.amax(0))
        c.copy_(c @ c)
        d.copy_(d.cumsum(1))

    check_exact(fn, *(whole(131, 131) for _ in range(4)))


def test_the_updates_of_an_optimizer():
    def fn(a, b, c, x, y):
        a.addcmul_(x, y, value=0.5)
        b.addcdiv_(x, y, value=-0.25)
        c.lerp_(x, 0.25).add_(y, alpha=2)

    check_exact(fn, *(whole(5, 7) for _ in range(4)), torch.full((7,), 4.0))


def test_swapping_two_inputs():
    def fn(a, b):
        saved = a.clone()
        a.copy_(b)
        b.copy_(saved)

    check_exact(fn, whole(301), whole(301))


def test_an_update_shows_through_an_aliased_input():
    def fn(a, b):
        a.add_(1)
        return b * 2

    base = whole(12)
    check_exact(fn, base[:8], base[4:])


def test_disjoint_views_of_one_storage_are_both_updated():
    def fn(a, b):
        a.add_(1)
        b.mul_(2)

    base = whole(2, 7, dtype=torch.float16)
    check_exact(fn, base[0], base[1])


def test_an_intermediate_is_updated_through_its_views():
    def fn(x):
        y = x + 1
        row = y[1]
        y.t()[::2].mul_(3)
        y.view(-1)[5:9].neg_()
        return y, row * 1.5

    check_exact(fn, whole(4, 6))


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(5))
        self.register_buffer("history", torch.zeros(8, 5))
        self.register_buffer("calls", torch.zeros(1, dtype=torch.int64))

    def forward(self, x):
        self.total += x
        self.history[self.calls] = x
        self.calls += 1
        return self.total * self.calls + self.history.amax(0)


def test_buffers_carry_over_from_call_to_call():
    model = Accumulator()
    compiled = compile_whole(model)
    for _ in range(3):
        check_call(compiled, model, whole(5), ulps=0)
    assert model.calls.item() == 3


def test_buffers_may_change_between_calls():
    model = Accumulator()
    compiled = compile_whole(model)
    check_call(compiled, model, whole(5), ulps=0)
    model(whole(5))
    check_call(compiled, model, whole(5), ulps=0)
    model.total.zero_()
    check_call(compiled, model, whole(5), ulps=0)
