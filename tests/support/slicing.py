"""The options that run a seeded part of the cases. Without them every case runs.

Under `--slice`, a test keeps the cases that are marked `slice`, and as many others as its `sweep`
mark says. Without either mark it keeps one case in the costly folders, and all of them elsewhere.
"""

import random
from collections import defaultdict

import pytest

#: Here a case compiles shaders of its own, which can take a software driver seconds.
COSTLY_FOLDERS = {"compiler", "device", "export", "models", "ops", "runtime"}


def pytest_addoption(parser):
    parser.addoption("--slice", action="store_true", help="run a seeded slice of each test's cases")
    parser.addoption("--per-file", type=int, metavar="N", help="run N seeded cases of each file")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if (count := config.getoption("per_file")) is not None:
        files = _shuffled_groups(items, lambda item: item.path.name)
        kept = {case for cases in files for case in cases[:count]}
        kept |= {cases[0] for cases in _tests(items) if cases[0].get_closest_marker("long_loops")}
    elif config.getoption("slice"):
        kept = {case for cases in _tests(items) for case in _slice_of(cases)}
    else:
        return
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


def _tests(items):
    return _shuffled_groups(items, lambda item: f"{item.path.name}::{item.originalname}")


def _shuffled_groups(items, name_of):
    """Each group's name is its seed, so a new test changes the choice in no other group."""
    groups = defaultdict(list)
    for item in items:
        groups[name_of(item)].append(item)
    return [random.Random(name).sample(cases, len(cases)) for name, cases in groups.items()]


def _slice_of(cases):
    test = cases[0]
    pinned = [case for case in cases if case.get_closest_marker("slice")]
    if sweep := test.get_closest_marker("sweep"):
        return pinned + [case for case in cases if case not in pinned][: sweep.args[0]]
    folder = test.path.relative_to(test.config.rootpath / "tests").parts[0]
    is_costly = folder in COSTLY_FOLDERS and not test.get_closest_marker("no_gpu")
    return pinned or (cases[:1] if is_costly else cases)
