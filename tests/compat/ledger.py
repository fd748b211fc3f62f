"""The model behind `v3/ledger.safetensors`, whose answers can be worked out by hand.

`python tests/compat/ledger.py PATH` wrote that file once. `v3/shards` has the same documents and
weights as shards, with compressed plans.
"""

import sys

import torch
from torch.export import Dim

import torch_webgpu


class Ledger(torch.nn.Module):
    """Its entry points share a weight, a state with first contents, and a state of zeros."""

    def __init__(self):
        super().__init__()
        self.prices = torch.nn.Parameter(torch.tensor([2.0, 3.0, 5.0]))
        self.register_buffer("stock", torch.tensor([1.0, 0.0, 4.0]))
        self.register_buffer("deliveries", torch.tensor(0))

    def deliver(self, items):
        self.stock.index_add_(0, items, torch.ones(items.shape[0]))
        self.deliveries += 1
        return self.prices[items].sum()

    def value(self):
        """It only reads the states, so nothing but they tell it from a product of weights."""
        return {
            "value": (self.stock * self.prices).cumsum(0) * 2,
            "deliveries": self.deliveries + 0,
        }

    def export(self, path):
        methods = {"deliver": self.deliver, "value": self.value}
        examples = {"deliver": (torch.tensor([0, 1]),), "value": ()}
        torch_webgpu.export(methods, examples, path, {"deliver": ({0: Dim("count", max=8)},)})


def assert_keeps_books(file):
    def value():
        return [each.tolist() for each in file["value"]().values()]

    assert value() == [[4, 4, 44], 0]
    assert file["deliver"](torch.tensor([1, 1, 2])) == 11
    assert value() == [[4, 16, 66], 1]
    file.reset()
    assert value() == [[4, 4, 44], 0]


if __name__ == "__main__":
    Ledger().export(sys.argv[1])
