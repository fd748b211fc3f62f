"""An event's wait reports a fault, as any other wait does."""

import pytest
import torch

from support.on_device import DEVICE


@pytest.mark.parametrize(
    "wait", [lambda _, end: end.synchronize(), lambda start, end: start.elapsed_time(end)]
)
def test_waiting_for_an_event_reports_a_fault_before_it(wait):
    x, index = torch.ones(3, device=DEVICE), torch.tensor([3], device=DEVICE)
    start, end = (torch.webgpu.Event(enable_timing=True) for _ in range(2))
    start.record()
    x.index_select(0, index)
    end.record()
    start.synchronize()
    with pytest.raises(IndexError):
        wait(start, end)
    wait(start, end)
