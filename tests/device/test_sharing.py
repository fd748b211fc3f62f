"""Device tensors on their way to and from files, pinned memory, libraries and processes."""

import pytest
import safetensors.torch
import torch
from safetensors import safe_open

from support import processes
from support.helpers import counted
from support.on_device import DEVICE, assert_same

pytestmark = pytest.mark.slice


@pytest.mark.parametrize("device", [DEVICE, f"{DEVICE}:0", 0])
def test_safe_open(tmp_path, device):
    x = torch.randn(4, 3).bfloat16()
    safetensors.torch.save_file({"x": x}, tmp_path / "file")
    with safe_open(tmp_path / "file", "pt", device=device) as file:
        assert_same((file.get_tensor("x"), file.get_slice("x")[1:3]), (x, x[1:3]), ulps=0)
    assert_same(safetensors.safe_open(tmp_path / "file", "pt", device).get_tensor("x"), x)


@pytest.mark.filterwarnings("ignore:The argument .device. of Tensor")
def test_every_way_to_pin_memory():
    x = torch.arange(3.0)
    ways = [
        x.pin_memory(),
        torch.tensor([0.0, 1, 2], pin_memory=True),
        torch.empty_like(x, pin_memory=True).copy_(x),
        torch.empty_like(x.to(DEVICE), device="cpu", pin_memory=True).copy_(x),
        x.new_zeros(3, pin_memory=True).add_(x),
        torch.empty(0).set_(x.untyped_storage().pin_memory()),
    ]
    for each in ways:
        assert each.is_pinned() and each[1:].is_pinned() and each.pin_memory() is each
        assert_same(each.to(DEVICE, non_blocking=True), x)
    assert not (x.is_pinned() or ways[0].clone().is_pinned() or x.to(DEVICE).is_pinned())
    assert not torch.ones(2, pin_memory=False).is_pinned()


def test_dlpack_shares_memory_on_the_device_and_copies_to_the_host():
    x = torch.arange(6.0).to(DEVICE)
    with counted() as rise:
        torch.from_dlpack(x[2:]).neg_()
    assert (rise["dispatches"], rise["bytes_downloaded"]) == (1, 0)
    assert torch.from_dlpack(x, device="cpu").tolist() == [0, 1, -2, -3, -4, -5]


def answer(connection):
    whole, part, empty = connection.recv()
    part.mul_(2)
    connection.send((whole.detach(), type(whole), empty))


def test_another_process_gets_a_copy_and_may_end_before_its_answer_is_read():
    context = processes.context()
    ours, theirs = context.Pipe()
    x = torch.nn.Parameter(torch.arange(4.0).to(DEVICE))
    ours.send((x, x.detach()[2:], x.detach().new_empty(0)))
    child = context.Process(target=answer, args=(theirs,))
    child.start()
    child.join()
    assert child.exitcode == 0
    assert_same(ours.recv(), (torch.tensor([0.0, 1, 4, 6]), torch.nn.Parameter, torch.empty(0)))
    assert x.tolist() == [0, 1, 2, 3]


def test_a_view_that_came_through_dlpack_is_read_and_written_from_the_host():
    x = torch.arange(6.0).to(DEVICE)
    tail = torch.from_dlpack(x[2:])
    assert tail.tolist() == [2, 3, 4, 5]
    tail.copy_(torch.zeros(4))
    assert x.tolist() == [0, 1, 0, 0, 0, 0]


def test_an_op_in_place_reads_its_own_memory_through_dlpack():
    x = torch.arange(4.0).to(DEVICE)
    torch.from_dlpack(x).add_(x)
    assert x.tolist() == [0, 2, 4, 6]
