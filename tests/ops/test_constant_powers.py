"""Powers that read no tensor, which a driver may work out by rules of its own."""

import torch

from support.dtypes import skip_unless_computed
from support.helpers import check


def test_float64():
    skip_unless_computed(torch.float64)
    # Rounding an exponent of up to 3 moves the power by up to 3 · log(3) units.
    check(lambda: 3 ** torch.linspace(2, -3, 4, dtype=torch.float64), ulps=8)
