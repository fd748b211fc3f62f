"""`--slice`, which runs a seeded sample of the cases of each sweep. Without it every case runs."""

import random
from collections import defaultdict

import pytest


def pytest_addoption(parser):
    parser.addoption("--slice", action="store_true", help="run a seeded slice of each sweep")
    parser.addoption(
        "--cases", type=int, metavar="N", help="run a seeded sample of N cases of every test"
    )


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "sweep(cases): under --slice, this many seeded cases run, and those marked slice"
    )


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    tests = defaultdict(list)
    for item in items:
        tests[f"{item.path.name}::{item.originalname}"].append(item)
    kept = {item for name, cases in tests.items() for item in _chosen(config, name, cases)}
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


def _chosen(config, name, cases):
    shuffled = random.Random(name).sample(cases, len(cases))
    if (count := config.getoption("cases")) is not None:
        # From the far end, so that a run with other settings adds to the cases of the slice.
        return shuffled[::-1][:count]
    sweep = cases[0].get_closest_marker("sweep")
    if sweep is None or not config.getoption("slice"):
        return cases
    pinned = [case for case in cases if case.get_closest_marker("slice")]
    return pinned + [case for case in shuffled if case not in pinned][: sweep.args[0]]
