"""Seeded slices of the sweeps of ops, modules and optimizers on the device."""

import random

import pytest
import sweep_nn
from modes import EAGER
from verdicts import surprises_in_slice

from support.sweeping import PASSED, UNTESTED


@pytest.mark.sweep(3)
@pytest.mark.parametrize("mode", EAGER)
def test_ops(mode):
    assert not surprises_in_slice(mode, 3)


@pytest.mark.sweep(2)
@pytest.mark.parametrize("mode", sweep_nn.MODULE_MODES + sweep_nn.OPTIMIZER_MODES)
def test_modules_and_optimizers(mode):
    names = random.Random(mode).sample([name for name, its in sweep_nn.cases() if its == mode], 2)
    findings = {sweep_nn.judge(name, mode, samples=1, seed=0) for name in names}
    assert findings - {UNTESTED} == {PASSED}
