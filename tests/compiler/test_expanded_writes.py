"""A compiled write to an expanded tensor does what eager does, or is refused as it is there."""

import pytest
import torch

from support.expanded import ALLOWED, DEPRECATION, REFUSED, hard_to_overwrite, written
from support.helpers import check_exact, compile_whole, whole

pytestmark = pytest.mark.filterwarnings(DEPRECATION)


@pytest.mark.parametrize("name", ALLOWED)
def test_allowed(name):
    check_exact(written(ALLOWED[name]), whole(3) if name == "accumulating" else hard_to_overwrite())


@pytest.mark.parametrize("name", REFUSED)
def test_refused(name):
    fn = written(REFUSED[name])
    for run in fn, compile_whole(fn):
        with pytest.raises(RuntimeError, match="single memory location"):
            run(torch.ones(3))


def test_an_input_is_filled_through_its_expansion():
    check_exact(lambda x: x[1:].expand(2, 3).fill_(2) + x[0], whole(4), dynamic=True)


def test_its_shape_may_change_in_place():
    check_exact(lambda x: (x * 2).expand(2, 3).unsqueeze_(0) + 1, whole(3))
