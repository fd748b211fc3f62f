"""Views that slide along their storage share plans."""

import torch

from support.helpers import counted, whole
from support.on_device import DEVICE


def test_a_sliding_window_is_planned_once_for_each_alignment():
    x = whole(700)
    on_device = x.to(DEVICE)
    with counted() as rise:
        # Nothing is read until all are queued, so each must keep its own offset.
        windows = [on_device[start : start + 37].cumsum(0) for start in range(1, 600)]
    # The first offset has an exact plan.
    assert rise["plans_made"] <= 4
    assert rise["dispatches"] == len(windows)
    for start, window in enumerate(windows, 1):
        assert torch.equal(window.cpu(), x[start : start + 37].cumsum(0))
