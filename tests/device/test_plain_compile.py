"""`torch.compile` with no backend named."""

import copy

import pytest
import torch

from support.helpers import counted
from support.on_device import DEVICE, assert_same

pytestmark = pytest.mark.slice


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"backend": "inductor", "mode": "reduce-overhead"},
        {"mode": "max-autotune", "dynamic": True},
        {"options": {"triton.cudagraphs": True}},
    ],
)
def test_a_model_on_the_device_trains(options):
    model, x = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.Tanh()), torch.randn(2, 4)
    ours = copy.deepcopy(model).to(DEVICE)
    with counted() as rise:
        result = torch.compile(ours, fullgraph=True, **options)(x.to(DEVICE))
    assert rise["dispatches"] == 1
    result.sum().backward()
    model(x).sum().backward()
    assert_same((result, ours[0].weight.grad), (model(x), model[0].weight.grad), terms=4)


def test_each_graph_goes_to_the_backend_of_its_tensors(monkeypatch):
    graphs = []

    def inductor(graph, *args, **options):
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr("torch._inductor.compile_fx.compile_fx", inductor)
    compiled = torch.compile(lambda device: torch.ones(3, device=device).cumsum(0), fullgraph=True)
    for device, on_gpu in ((DEVICE, True), ("cpu", False)):
        with counted() as rise:
            assert compiled(device).tolist() == [1, 2, 3]
        assert (rise["dispatches"] > 0, not graphs) == (on_gpu, on_gpu)
