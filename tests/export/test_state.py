"""What a model carries from call to call is kept in its file or refused, and never dropped."""

import itertools
import random
import types

import numpy as np
import pytest
import torch
from torch import nn

import torch_webgpu
from support.helpers import assert_close

pytestmark = pytest.mark.sweep(4)

CALLS = 0
SEEN = []


class Stateful(nn.Module):
    shared = 0

    def __init__(self, step):
        super().__init__()
        self.step, self.weight = step, nn.Parameter(torch.zeros(3))
        self.register_buffer("total", torch.zeros(3))
        self.register_buffer("other", torch.ones(3), persistent=False)
        self.plain, self.view = torch.zeros(3), self.other[:2]
        self.count, self.last, self.history = 0, None, []
        self.array, self.options = np.zeros(3), types.SimpleNamespace(count=0)

    def forward(self, x):
        return self.step(self, x)


def assigns(self, x):
    self.total = self.total + x
    return self.total * 2


def swaps(self, x):
    self.total, self.other = self.other, self.total + x
    return self.total + x


def delays(self, x):
    before, self.total = self.total, x
    return before * 2


def writes_through_data(self, x):
    self.weight.data += x
    self.total.data[0] = self.total[0] + x[1]
    return self.weight + self.total


def remembers_for_others(self, x):
    self.last, self.count = self.total.add_(x) * 2, x.shape[0]
    return self.last + self.count


def caches_a_constant(self, x):
    if self.last is None:
        self.last = torch.arange(3.0) + torch.tensor([1.0, 5.0, 2.0])
    return x + self.last


def installs_a_hook_once(self, x):
    if self.last is None:
        self.last = self.register_state_dict_pre_hook(print).id
    return x * 2


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize(
    "step",
    [
        *(assigns, swaps, delays, writes_through_data),
        *(remembers_for_others, caches_a_constant, installs_a_hook_once),
    ],
)
def test_is_kept(path, step, is_nested):
    model = nn.Sequential(Stateful(step)) if is_nested else Stateful(step)
    torch_webgpu.export(model, (torch.ones(3),), path)
    loaded = torch_webgpu.load(path)
    for x in torch.arange(9.0).view(3, 3):
        with torch.no_grad():
            assert_close(loaded(x), model(x))


def assigns_data(self, x):
    self.total.data = self.total + x


def grows(self, x):
    self.total = torch.cat([self.total, x])
    return self.total.sum()


def assigns_an_attribute(self, x):
    self.plain = self.plain + x
    return self.plain


def keeps_its_first_input(self, x):
    self.last = x * 2 if self.last is None else self.last
    return self.last


def keeps_an_old_state(self, x):
    self.last = self.total * 2 if self.last is None else self.last
    return self.last + self.total.add_(x)


def keeps_a_draw(self, x):
    self.last = torch.rand(3) if self.last is None else self.last
    return self.last


def differs_at_first(self, x):
    before, self.count = self.count, 1
    return before


def differs_much_later(self, x):
    self.options.count += 1
    return self.options.count > 100


def counts_in_a_global(self, x):
    global CALLS
    CALLS += 1
    return CALLS


def counts_in_its_class(self, x):
    type(self).shared += 1
    return self.shared


def counts_in_an_array(self, x):
    self.array += 1
    return float(self.array[0])


def counter():
    count = 0

    def counts_in_a_closure(self, x):
        nonlocal count
        count += 1
        return count

    return counts_in_a_closure


def seeds(self, x):
    torch.manual_seed(0)
    return torch.rand(3)


NUMBERS = itertools.count()
LOST = {
    step.__name__: step
    for step in (
        *(assigns_data, grows, assigns_an_attribute, keeps_its_first_input, keeps_an_old_state),
        *(keeps_a_draw, differs_at_first, differs_much_later, counts_in_a_global),
        *(counts_in_its_class, counts_in_an_array, counter(), seeds),
    )
} | {
    "list": lambda self, x: self.history.append(x) or sum(self.history),
    "global list": lambda self, x: SEEN.append(x) or len(SEEN),
    "in place": lambda self, x: self.plain.add_(1),
    "through a view": lambda self, x: self.plain[:1].add_(1),
    "seen by a view": lambda self, x: self.other.add_(x)[0] + self.view[0],
    "set_": lambda self, x: self.total.set_(self.total + x),
    "iterator": lambda self, x: next(NUMBERS),
    "python's random": lambda self, x: random.random() < 0.001,
    "numpy's random": lambda self, x: np.random.rand() < 0.001,
}


@pytest.mark.parametrize("name", LOST)
def test_is_refused_and_leaves_the_model_as_it_was(path, name):
    step = LOST[name]
    model = Stateful(lambda self, x: x + step(self, x))
    with pytest.raises(NotImplementedError, match=r"The model .*Fix: "):
        torch_webgpu.export(model, (torch.ones(3),), path)
    assert not path.exists()
    assert model.last is None and model.history == SEEN == []
    assert model.count == model.options.count == Stateful.shared == CALLS == 0
    assert model.total.tolist() == model.plain.tolist() == model.array.tolist() == [0, 0, 0]


@pytest.mark.slice
@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_a_failed_export_leaves_no_hook_or_mode_behind(path, error):
    def fail(self, x):
        raise error

    with pytest.raises(error):
        torch_webgpu.export(Stateful(fail), (torch.ones(3),), path)

    assert not torch.overrides._get_current_function_mode_stack()
    compiled = torch.compile(Stateful(assigns), backend="webgpu", fullgraph=True)
    assert [compiled(torch.ones(3)).tolist() for _ in range(2)] == [[2] * 3, [4] * 3]


@pytest.mark.parametrize("iterate", [iter, itertools.cycle, lambda values: (x for x in values)])
def test_an_iterator_whose_first_values_are_equal_is_refused(path, iterate):
    scales = iterate([1] * 9 + [2])
    with pytest.raises(NotImplementedError, match="from call to call"):
        torch_webgpu.export(Stateful(lambda self, x: x * next(scales)), (torch.ones(3),), path)


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_a_weight_that_a_hook_works_out_is_no_state(path):
    model, x = nn.utils.weight_norm(nn.Linear(3, 2)), torch.randn(4, 3)
    torch_webgpu.export(model, (x,), path)
    assert_close(torch_webgpu.load(path)(x), model(x).detach(), terms=3)


def test_in_inference_mode(path):
    with torch.inference_mode():
        model = Stateful(assigns)
        torch_webgpu.export(model, (torch.ones(3),), path)
    loaded = torch_webgpu.load(path)
    assert [loaded(torch.ones(3))[0].item() for _ in range(2)] == [2, 4]
