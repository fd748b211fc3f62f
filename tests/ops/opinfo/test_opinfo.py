"""A seeded slice of the OpInfo database. `sweep.py` runs all of it."""

import random

import known_failures
import pytest
from verdicts import MODES, judge, ops_in

OPS_A_MODE = 8


@pytest.mark.parametrize("mode", MODES)
def test_slice(mode):
    ops = ops_in(MODES[mode])
    names = random.Random(mode).sample(sorted(ops), OPS_A_MODE)
    verdicts = {name: judge(ops[name], MODES[mode], samples=1, seed=0) for name in names}
    assert not {
        name: verdict
        for name, verdict in verdicts.items()
        if known_failures.is_surprise(name, verdict[0])
    }
