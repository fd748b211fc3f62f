"""A fixed slice of the random graphs. `python tests/random_graphs.py --device` runs any other."""

import pytest

from random_graphs import check_draws, check_eagerly_on_device, generate
from support.on_device import DEVICE


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["plain", "writes"])
@pytest.mark.sweep(2)
def test_op_by_op(kind, seed):
    graph = generate(seed, kind)
    print(graph.definitions())
    check_eagerly_on_device(graph)


@pytest.mark.parametrize("seed", [6, 7])
def test_recomputed_draws(seed):
    graph = generate(seed, "draws")
    print(graph.definitions())
    check_draws(graph, DEVICE)
