"""Seeded random graphs with dynamic sizes, exported once and run at both of their sizes."""

import itertools

import pytest
import torch
from torch.export import Dim

import random_graphs
import torch_webgpu
from support.helpers import assert_close


class Graph(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, inputs):
        return self.function(*(tensor.clone() for tensor in inputs))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1000, 1600, 10))
def test_matches_eager_here_and_in_a_browser(chromium, site, seed):
    graphs = map(random_graphs.generate, itertools.count(seed))
    # PyTorch makes a size of 2 static in many graphs.
    graph = next(each for each in graphs if each.dynamic and 2 not in each.runs[0])
    make_inputs, function = graph.functions()
    model, path = Graph(function), site / f"graph{seed}"
    calls = [[tensor.contiguous() for tensor in make_inputs(*sizes)] for sizes in graph.runs]
    sizes = [[Dim.AUTO] * tensor.dim() for tensor in calls[0]]
    torch_webgpu.export(model, (calls[0],), path, (sizes,))
    loaded = torch_webgpu.load(path)
    chromium.load(path.name, baseline=seed % 20 == 0)
    for inputs in calls:
        try:
            native = loaded(inputs)
        except ValueError as error:
            # The trace may hold for fewer sizes than the graph does.
            assert inputs is calls[1] and "export" in str(error)
            pytest.skip(str(error))
        played = chromium.run({f"inputs.{number}": each for number, each in enumerate(inputs)})
        for expected, *results in zip(model(inputs), native, played.values(), strict=True):
            for actual in results:
                assert_close(actual, expected.contiguous(), ulps=0, absolute=graph.tolerance)
