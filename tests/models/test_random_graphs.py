"""A fixed slice of the random graphs. `python tests/random_graphs.py` runs any other."""

import pytest

from random_graphs import check_draws, check_graph, generate

#: In these, the traced strides are not those of eager.
MISTRACED = [pytest.param(seed, marks=pytest.mark.slice) for seed in (3417, 3585)]


@pytest.mark.sweep(10)
@pytest.mark.parametrize("seed", [*range(60), *MISTRACED])
def test_matches_eager(seed):
    graph = generate(seed)
    print(graph.script())
    check_graph(graph)


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.sweep(3)
def test_scatters_and_writes_match_eager(seed):
    graph = generate(seed, "writes")
    print(graph.script())
    check_graph(graph)


@pytest.mark.parametrize("seed", range(6))
def test_recomputed_draws_give_the_gradient_of_eager(seed):
    graph = generate(seed, "draws")
    print(graph.script())
    check_draws(graph)


def test_a_seed_always_gives_the_same_graph():
    assert generate(7).script() == generate(7).script() != generate(8).script()


def test_the_printed_script_runs():
    namespace = {}
    exec(generate(7).script(), namespace)
    assert namespace["actual"]
