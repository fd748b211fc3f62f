"""A fixed slice of the random graphs. `python tests/random_graphs.py` runs any other."""

import pytest

from random_graphs import check_graph, generate


# In the last two, the traced strides are not those of eager.
@pytest.mark.parametrize("seed", [*range(60), 3417, 3585])
def test_matches_eager(seed):
    graph = generate(seed)
    print(graph.script())
    check_graph(graph)


def test_a_seed_always_gives_the_same_graph():
    assert generate(7).script() == generate(7).script() != generate(8).script()


def test_the_printed_script_runs():
    namespace = {}
    exec(generate(7).script(), namespace)
    assert namespace["actual"]
