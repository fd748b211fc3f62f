"""A KV cache costs as much as is filled, and a write into it as much as is new."""

import functools

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from support.helpers import compile_whole
from support.on_device import DEVICE, assert_same, check_on_device
from torch_webgpu._compiler.api import CACHED_ATTENTION
from torch_webgpu._generation.programs import compile_function, example
from torch_webgpu._torch.symbolic import Tracer


def by_index_copy(cache, new, start):
    cache.index_copy_(1, torch.arange(new.shape[1], device=new.device) + start, new)


def by_indexing(cache, new, start):
    cache[:, start + torch.arange(new.shape[1], device=new.device)] = new


@pytest.mark.parametrize("write", [by_index_copy, by_indexing])
def test_a_write_of_several_positions_is_one_dispatch(write):
    args = torch.randn(2, 64, 4), torch.randn(2, 5, 4), torch.tensor(7)
    assert check_on_device(write, *args, ours=compile_whole(write))["dispatches"] == 1


@pytest.mark.slow
def test_of_indices_that_wrap_round_to_one_place_the_last_wins():
    args = torch.randn(2, 3, 4), torch.randn(2, 6, 4), torch.tensor(-3)
    check_on_device(by_indexing, *args, ours=compile_whole(by_indexing))


@pytest.mark.slow
@pytest.mark.parametrize("start", [-1, 60])
def test_a_write_past_either_end_raises(start):
    args = torch.randn(2, 64, 4), torch.randn(2, 5, 4), torch.tensor(start)
    with pytest.raises(IndexError):
        compile_whole(by_index_copy)(*(each.to(DEVICE) for each in args))
        torch.webgpu.synchronize()


@pytest.mark.slow
@pytest.mark.parametrize("queries", [1, 20])
def test_attention_does_not_read_the_empty_part(queries):
    """A NaN that it multiplied by a weight of zero would show."""

    def attend(op, query, keys, values, start):
        places = torch.arange(keys.shape[2], device=keys.device)
        own = torch.arange(queries, device=keys.device)[:, None] + start
        keys, values = (
            each[:, :, None].expand(-1, -1, 3, -1, -1).flatten(1, 2) for each in (keys, values)
        )
        return [op(query, keys, values, (places <= own) & (places > own - 50), scale=0.3)]

    args = [torch.randn(1, 6, queries, 8), *torch.randn(2, 1, 2, 2048, 8), torch.tensor(1100)]
    expected = attend(scaled_dot_product_attention, *args)
    args[2][:, :, 1536:] = torch.nan
    args, tracer = [each.to(DEVICE) for each in args], Tracer()
    cache = (1, 2, tracer.symbol(2048), 8)
    examples = list(map(functools.partial(example, tracer), args, [None, cache, cache, None]))
    program = compile_function(tracer, lambda *given: attend(CACHED_ATTENTION, *given), examples)
    assert_same(program(args), expected, terms=58)
