"""What eager refuses gets an error here too, and what it takes gets its value."""

import pytest
import torch
import torch.nn.functional as F

from support.helpers import INF, check_call, check_exact, compile_whole

pytestmark = pytest.mark.slice

FILLS = {
    "full": lambda x, value: torch.full(x.shape, value, dtype=x.dtype),
    "full_like": torch.full_like,
    "new_full": lambda x, value: x.new_full((2,), value),
    "fill": lambda x, value: x.clone().fill_(value),
    "masked_fill": lambda x, value: x.masked_fill(x > 0, value),
    "index_fill": lambda x, value: x.index_fill(0, x.long(), value),
    "scatter": lambda x, value: x.scatter(0, x.long(), value),
    "pad": lambda x, value: F.pad(x, (1, 1), value=value),
}
#: Numbers that fit each dtype, and one that does not.
EDGES = {
    torch.int8: ([-128, 127], 128),
    torch.uint8: ([0, 255], 256),
    torch.int32: ([-(2**31)], -(2**31) - 1),
    torch.float16: ([-65504.0, INF], -1e9),
}


def assert_both_refuse(fn, *args):
    with pytest.raises(RuntimeError):
        fn(*args)
    torch.compiler.reset()
    with pytest.raises(RuntimeError, match="Fix:"):
        compile_whole(fn)(*args)


@pytest.mark.parametrize("name", FILLS)
def test_a_number_must_fit_its_dtype(name):
    fill, inputs = FILLS[name], [torch.tensor([0, 1, 1], dtype=dtype) for dtype in EDGES]
    check_exact(lambda *xs: [fill(x, value) for x in xs for value in EDGES[x.dtype][0]], *inputs)
    for x in inputs:
        assert_both_refuse(fill, x, EDGES[x.dtype][1])


def test_some_numbers_may_overflow_all_the_same():
    def fn(x):
        one = x + torch.full((), -1e9, dtype=x.dtype)
        return one, torch.where(x > 0, x, -1e9), torch.full_like(x.byte(), -1)

    check_exact(fn, torch.tensor([0, 1, 1], dtype=torch.float16))


def test_a_dynamic_number_is_checked_in_each_call():
    x, compiled = torch.ones(3, dtype=torch.int8), compile_whole(torch.full_like, dynamic=True)
    check_call(compiled, torch.full_like, x, 100)
    with pytest.raises(RuntimeError, match=r"overflow.*Fix:"):
        compiled(x, 300)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x.index_add(0, x[0].long(), x[0]),
        lambda x: x.index_add(0, x[0].long(), x[:, :1]),
        lambda x: torch.bucketize(x, x),
        lambda x: x.clone().uniform_(3, -1),
        lambda x: x.clone().bernoulli_(2.0),
        lambda x: x.long() ** -1,
    ],
)
def test_an_argument_that_means_nothing(fn):
    assert_both_refuse(fn, torch.ones(2, 2))


def test_an_op_in_place_keeps_to_the_kind_of_its_target():
    def operator(target, other):
        target += other
        return target

    flags, integers, reals = torch.ones(3).bool(), torch.arange(3), torch.rand(3)
    assert_both_refuse(operator, reals, reals * 1j)
    assert_both_refuse(lambda x: x.mul_(1j), reals)
    assert_both_refuse(lambda x, y: x.mul_(y), integers, reals)
    assert_both_refuse(lambda x, y: x[1:].mul_(y[1:]), flags, integers)
    assert_both_refuse(lambda x, y: torch._foreach_add_([x], [y]), reals, reals * 1j)
    check_exact(lambda x, y: (x.lt_(y * 4), y.mul_(x.bool())), integers, reals)
