"""Python numbers as operands, and arguments that are left at their defaults."""

import operator

import pytest
import torch
import torch.nn.functional as F

from support.helpers import counted, whole
from support.on_device import DEVICE, check_on_device

pytestmark = pytest.mark.slice

UPDATES = [operator.imod, operator.iand, operator.ior, operator.ixor, operator.ilshift]
UPDATES += [torch.Tensor.fmod_, torch.Tensor.bitwise_right_shift_, torch.Tensor.copy_]


@pytest.mark.parametrize("update", UPDATES)
def test_an_update_of_integers_by_a_number(update):
    for number in (3, 5):
        rise = check_on_device(
            lambda x, n: update(x[:, 1], n), whole(4, 3, dtype=torch.int32), number
        )
        assert rise["dispatches"] > 0
    assert rise["pipelines_compiled"] == 0


@pytest.mark.parametrize("name", ["remainder", "fmod", "copysign", "xlogy"])
def test_a_float_in_each_form(name):
    def run(x):
        function = getattr(torch, name)
        into = function(x, 1.5, out=x.new_empty(0))
        return function(x, 2.5), into, getattr(x, f"{name}_")(0.75)

    check_on_device(run, whole(5))


def test_a_number_on_the_left_and_a_bool():
    def run(x):
        flags = x > 1
        flags ^= True
        return 7 % x, torch.xlogy(2.5, x), 6 & x, flags

    check_on_device(run, torch.arange(1, 5))


@pytest.mark.parametrize(
    ("draw", "values"),
    [
        (torch.nn.Dropout2d(), {0, 2}),
        (torch.nn.Dropout(inplace=True), {0, 2}),
        (torch.nn.Dropout1d(), {0, 2}),
        (lambda x: x.bernoulli_(), {0, 1}),
        (lambda x: x.bernoulli_(0.5), {0, 1}),
        (lambda x: torch.bernoulli(x, 0.5), {0, 1}),
        (lambda x: F.rrelu(-x, 0.5, 0.5, training=True, inplace=True), {-0.5}),
    ],
)
@pytest.mark.filterwarnings("ignore:dropout2d")
def test_a_draw_at_its_default(draw, values):
    with counted() as rise:
        assert set(draw(torch.ones(2, 64, 2, device=DEVICE)).flatten().tolist()) == values
    assert rise["cpu_fallbacks"] == 0
