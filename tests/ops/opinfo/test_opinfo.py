"""A seeded slice of the OpInfo database, compiled. `sweep.py` runs all of it."""

import pytest
from modes import COMPILED
from verdicts import surprises_in_slice


@pytest.mark.parametrize("mode", COMPILED)
def test_slice(mode):
    assert not surprises_in_slice(mode, 8)
