"""Compares a function on the device with the same function on the CPU."""

import copy

import pytest
import torch
from torch.utils import _pytree as pytree

from support.helpers import counted, mismatch

DEVICE = "webgpu"


def where_the_cpu_can(job):
    """A mark for a job that some versions of PyTorch refuse on the CPU too."""
    try:
        job()
    except NotImplementedError as error:
        return pytest.mark.skip(reason=str(error))
    return ()


UNSIGNED_RELU = where_the_cpu_can(torch.ones(1, dtype=torch.uint64).relu)


def moved(tensors):
    """The same views of copies of their storages, so that gaps and aliasing are kept."""
    storages = {}

    def move(tensor):
        storage = tensor.untyped_storage()
        if storage._cdata not in storages:
            storages[storage._cdata] = storage.to(device=DEVICE)
        place = (tensor.storage_offset(), tensor.shape, tensor.stride())
        empty = torch.empty(0, dtype=tensor.dtype, device=DEVICE)
        return empty.set_(storages[storage._cdata], *place)

    return pytree.tree_map_only(torch.Tensor, move, tensors)


def whole_storage(tensor):
    count = tensor.untyped_storage().nbytes() // tensor.element_size()
    return tensor.detach().as_strided((count,), (1,), 0)


def assert_same(actual, expected, **tolerance):
    for got, want in zip(pytree.tree_leaves(actual), pytree.tree_leaves(expected), strict=True):
        if isinstance(want, torch.Tensor):
            assert (got.device.type, got.dtype, got.shape) == (DEVICE, want.dtype, want.shape)
            problem = mismatch(got.detach().cpu(), want.detach(), **tolerance)
            assert not problem, problem
        else:
            assert repr(got) == repr(want)


def check_on_device(fn, *args, ours=None, **tolerance):
    """Runs `ours`, by default `fn`, on the device. The inputs' whole storages must agree after."""
    theirs, inputs = copy.deepcopy(args), moved(args)
    expected = fn(*theirs)
    with counted() as rise:
        actual = (ours or fn)(*inputs)
    assert_same(actual, expected, **tolerance)
    storages = (pytree.tree_map_only(torch.Tensor, whole_storage, x) for x in (inputs, theirs))
    assert_same(*storages, **tolerance)
    assert rise["cpu_fallbacks"] == 0
    return rise
