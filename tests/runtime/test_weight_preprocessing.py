"""Work on weights alone runs once, and again when a weight changes."""

import pytest
import torch
from torch import nn

from support.helpers import check_call, compile_whole, whole


class LowRank(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.up = nn.Parameter(whole(8, 2)), nn.Parameter(whole(2, 8))

    def forward(self, x):
        return x @ (self.down @ self.up)


def dispatches(compiled, model, rows=6):
    return check_call(compiled, model, whole(rows, 8), ulps=0)["dispatches"]


def test_it_runs_again_only_after_a_change():
    model = LowRank()
    compiled = compile_whole(model, dynamic=True)
    assert [dispatches(compiled, model, rows) for rows in (6, 6, 9)] == [2, 1, 1]
    model.up.data.add_(1)
    assert [dispatches(compiled, model) for _ in range(2)] == [2, 1]


def test_two_models_that_share_a_graph_keep_their_own_answers():
    models = [LowRank(), LowRank()]
    compiled = list(map(compile_whole, models))
    assert [dispatches(compiled[n], models[n]) for n in (0, 1, 0, 0)] == [2, 2, 2, 1]


def test_random_numbers_are_not_constant():
    compiled = compile_whole(lambda x: x @ torch.rand(8, 8))
    assert not torch.equal(compiled(torch.eye(8)), compiled(torch.eye(8)))


@pytest.mark.filterwarnings("ignore:A weight of shape .* can change unseen")
def test_a_weight_that_others_can_change_is_followed():
    model = LowRank().share_memory()
    compiled, array = compile_whole(model), model.up.detach().numpy()
    assert [dispatches(compiled, model) for _ in range(2)] == [2, 1]
    array += 1
    assert [dispatches(compiled, model) for _ in range(2)] == [2, 1]
