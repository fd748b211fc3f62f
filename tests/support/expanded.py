"""Writes to an expanded tensor of shape (2, 3): those that eager allows, and some it refuses."""

import operator

import torch
import torch.nn.functional as F


def _ids(x, *values):
    return torch.tensor(values, device=x.device)


def _mask(x):
    """It names one element twice, one once, and one not at all."""
    return torch.tensor([[True, False, False], [True, True, False]], device=x.device)


def _assign(x):
    x[_mask(x)] = 7


ALLOWED = {
    "fill_": lambda x: x.fill_(3),
    "zero_": lambda x: x.zero_(),
    "masked_fill_": lambda x: x.masked_fill_(_mask(x), 7),
    "index_fill_": lambda x: x.index_fill_(1, _ids(x, 0, 1), 5),
    "index_put_": lambda x: x.index_put_((_ids(x, 0, 1), _ids(x, 0, 1)), x.new_ones(2)),
    "accumulating": lambda x: x.index_put_((_ids(x, 0, 1),), x.new_ones(3), accumulate=True),
    "assignment": _assign,
}
REFUSED = {
    "add_": lambda x: x.add_(1),
    "operator": lambda x: operator.imul(x, 2),
    "inplace": lambda x: F.relu(x, inplace=True),
    "index_add_": lambda x: x.index_add_(0, _ids(x, 0), x.new_ones(1, 3)),
}
#: Eager allows some of these only with a warning.
DEPRECATION = "ignore:Use of .* on expanded tensors is deprecated"


def written(write):
    """A function that gives a tensor after `write` has been at an expansion of it."""

    def run(x):
        memory = x * 1
        write(memory.expand(2, 3))
        return memory

    return run


def hard_to_overwrite():
    """Adding a difference to these would not give the new value."""
    return torch.tensor([torch.inf, 1e10, -0.0])
