"""The device takes the writes to an expanded tensor that the CPU takes."""

import pytest

from support.expanded import ALLOWED, DEPRECATION, hard_to_overwrite, written
from support.on_device import check_on_device


@pytest.mark.filterwarnings(DEPRECATION)
@pytest.mark.parametrize("name", ALLOWED)
def test_allowed(name):
    check_on_device(written(ALLOWED[name]), hard_to_overwrite(), ulps=0)
