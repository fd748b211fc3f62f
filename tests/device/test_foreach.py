"""Ops over lists of tensors compile a bounded number of programs."""

import random
import sys

import pytest
import torch

from support.helpers import counted, whole
from support.on_device import DEVICE, check_on_device
from torch_webgpu._device import eager

JOBS = {
    "cat": lambda xs: torch.cat(xs, -1),
    "stack": lambda xs: torch.stack(xs, 1),
    "foreach": lambda xs: torch._foreach_add(xs, torch._foreach_norm(xs, 1)),
    "block_diag": lambda xs: torch.block_diag(*xs),
    "unbind_copy": lambda xs: torch.unbind_copy(torch.stack(xs)),
}


@pytest.mark.parametrize("name", JOBS)
def test_new_lengths_trace_nothing(name, monkeypatch):
    parts = [whole(2, 3) for _ in range(70)]
    for length in (8, 9, 10):
        check_on_device(JOBS[name], parts[:length], ulps=0)
    monkeypatch.setattr(eager, "compile_variant", lambda call: pytest.fail(f"{call.op} was traced"))
    for length in (5, 8, 17, 31, 70):
        on_device = [each.to(DEVICE) for each in parts[:length]]
        with counted() as rise:
            result = JOBS[name](on_device)
        assert 0 < rise["dispatches"] <= 3 * length
        torch.testing.assert_close(result, JOBS[name](parts[:length]), check_device=False)


@pytest.mark.parametrize("seed", range(4))
def test_a_long_list_of_mixed_parts(seed):
    pick = random.Random(seed).choice
    dtypes = [[torch.int8], [torch.bool, torch.float16], [torch.int64, torch.float32]][seed % 3]
    parts = [whole(3, pick([0, 1, 2, 5]), dtype=pick(dtypes)) for _ in range(7)]
    parts += [whole(2, 3, dtype=dtypes[0]).t()] * 9 + [torch.empty(0, dtype=dtypes[-1])]
    check_on_device(lambda xs: torch.cat(xs, pick([1, -1])), parts, ulps=0)


def test_layouts_numbers_and_gradients_of_long_lists():
    image = whole(2, 3, 2, 2).to(DEVICE, memory_format=torch.channels_last)
    assert torch.cat([image] * 5, 1).is_contiguous(memory_format=torch.channels_last)
    assert torch.cat([image[:0]] * 5).shape == (0, 3, 2, 2)

    def gradient(x):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(torch.stack(x.unbind()).square().sum(), x)

    check_on_device(gradient, whole(11), ulps=0)


@pytest.mark.parametrize(
    "run",
    [
        lambda x: torch.cat([x] * 5 + [x[:, :1]]),
        lambda x: torch.cat([x] * 5 + [x[0]]),
        lambda x: torch.cat([x] * 5 + [x.cpu()]),
        lambda x: torch.cat([x[0, 0]] * 5),
        lambda x: torch.stack([x] * 5 + [x[:1]]),
    ],
)
def test_a_long_list_that_does_not_fit(run):
    with pytest.raises(RuntimeError, match="Fix:"):
        run(torch.ones(2, 3, device=DEVICE))


def test_a_call_that_keeps_coming_gets_a_program_and_runs_no_python():
    parts, frames = [whole(7) for _ in range(6)], []
    for _ in range(12):
        check_on_device(torch.cat, parts, ulps=0)
    parts = [each.to(DEVICE) for each in parts]
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame))
    try:
        torch.cat(parts)
    finally:
        sys.setprofile(None)
    assert not frames
