"""What Dynamo would leave to the CPU without a word either runs on the GPU or is reported."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_sequence
from torch.utils import _pytree as pytree
from torch.utils.flop_counter import FlopCounterMode

from support.helpers import assert_close, compile_whole, counted


def compile_loosely(fn, **options):
    return torch.compile(fn, backend="webgpu", **options)


class Doubled(nn.GRU):
    def forward(self, x):
        return 2 * super().forward(x)[0]


class Breaks(nn.Module):
    def forward(self, x):
        torch._dynamo.graph_break()
        return x


RECURRENT = {
    "tanh": lambda: nn.RNN(4, 3, num_layers=2),
    "relu": lambda: nn.RNN(4, 3, nonlinearity="relu", bias=False),
    "lstm": lambda: nn.LSTM(4, 3, bidirectional=True, batch_first=True),
    "projected": lambda: nn.LSTM(4, 3, proj_size=2),
    "subclass": lambda: Doubled(4, 3),
    "nested": lambda: nn.Sequential(nn.Linear(4, 4), nn.GRU(4, 3)),
    "rnn cell": lambda: nn.RNNCell(4, 3),
    "lstm cell": lambda: nn.LSTMCell(4, 3),
    "gru cell": lambda: nn.GRUCell(4, 3),
}


@pytest.mark.filterwarnings("ignore:LSTM with projections is not supported with oneDNN")
@pytest.mark.parametrize("kind", RECURRENT)
def test_recurrent_modules_train_on_the_gpu(kind):
    model = RECURRENT[kind]()
    x = torch.randn(2, 4) if "cell" in kind else torch.randn(2, 2, 4)
    twin, found = copy.deepcopy(model), []
    with counted() as rise:
        for module, run in ((model, compile_whole(model)), (twin, twin)):
            results = pytree.tree_leaves(run(x))
            sum(each.square().sum() for each in results).backward()
            found.append([*results, *(weight.grad for weight in module.parameters())])
    torch.testing.assert_close(*found)
    assert rise["dispatches"] > 0


@pytest.mark.parametrize("learns", [False, True])
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_dropout_between_layers(kind, learns):
    """All of it is dropped, so that eager has one answer."""
    model = kind(4, 3, num_layers=2, dropout=1.0, bidirectional=learns, batch_first=learns)
    x = torch.randn(3, 2, 4, requires_grad=learns)
    torch.testing.assert_close(compile_whole(model)(x), model(x))


@torch.no_grad()
def test_an_rnn_needs_no_fullgraph_and_other_backends_still_skip_it():
    model, x = nn.LSTM(4, 3, num_layers=2, dropout=0.5).eval(), torch.randn(3, 4)
    with counted() as rise:
        torch.testing.assert_close(compile_loosely(model)(x), model(x))
    assert rise["dispatches"] > 0
    graphs = []
    torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph)(x)
    assert graphs == []


@torch.no_grad()
def test_a_packed_sequence_warns():
    model, packed = nn.LSTM(4, 3), pack_sequence([torch.randn(3, 4), torch.randn(2, 4)])
    with pytest.warns(match="LSTM layer on the CPU.*packed sequence"):
        result = compile_loosely(model)(packed)[0]
    assert_close(result.data, model(packed)[0].data)


def test_layers_round_a_graph_break_warn():
    model = nn.Sequential(nn.Linear(4, 4), Breaks(), nn.Linear(4, 4))
    with pytest.warns(match="Linear layer on the CPU") as caught:
        compile_loosely(model)(torch.ones(4))
    assert len(caught) == 1


def test_a_function_that_cannot_be_resumed_warns():
    def repeated(x):
        for _ in range(2):
            x = x + 1
            torch._dynamo.graph_break()
        return x

    with pytest.warns(match="repeated .* on the CPU"):
        compile_loosely(repeated)(torch.ones(4))


def test_the_recompile_limit_warns_once():
    compiled = compile_loosely(lambda x: x + 1, dynamic=False)
    with torch._dynamo.config.patch(recompile_limit=1):
        compiled(torch.ones(2))
        with pytest.warns(match="recompile limit") as caught:
            assert [compiled(torch.ones(n)).sum() for n in (3, 4)] == [6, 8]
    assert len(caught) == 1


def test_a_dispatch_mode_warns():
    with FlopCounterMode(display=False), pytest.warns(match="TorchDispatchMode"):
        compile_loosely(lambda x: x + 1)(torch.ones(2))


def test_a_plain_break_and_a_disabled_layer_are_no_cause_to_warn():
    layer, disabled = nn.Linear(4, 4), torch.compiler.disable(nn.Linear(4, 4))

    def model(x):
        x = layer(x)
        torch._dynamo.graph_break()
        return layer(disabled(x))

    with torch.no_grad(), counted() as rise:
        compile_loosely(model)(torch.ones(4))
    assert rise["dispatches"] == 2
