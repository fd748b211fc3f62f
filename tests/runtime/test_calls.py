"""What a call moves and allocates, and whose memory its results are."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import torch_webgpu
from support.helpers import BOOKKEEPING_BYTES, check_call, compile_whole, counted, sample, whole
from torch_webgpu import _native


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
def test_a_warm_call_moves_only_its_tensors_and_allocates_nothing(dynamic):
    model = nn.Sequential(
        nn.Embedding(99, 64), nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64), nn.LayerNorm(64)
    )
    compiled, ids = compile_whole(model, dynamic=dynamic), torch.randint(99, (4, 50))
    check_call(compiled, lambda ids: model(ids), ids, terms=256)
    buffers = _native.buffers_created()
    for _ in range(3):
        with torch.no_grad(), counted() as rise:
            result = compiled(torch.randint_like(ids, 99))
        assert 0 <= rise["bytes_uploaded"] - ids.nbytes <= BOOKKEEPING_BYTES
        assert 0 <= rise["bytes_downloaded"] - result.nbytes <= BOOKKEEPING_BYTES
        assert (rise["pipelines_compiled"], rise["bytes_allocated"]) == (0, 0)
    assert _native.buffers_created() == buffers


def test_a_later_call_never_overwrites_an_output():
    compiled = compile_whole(lambda x: x * 2)
    results = [compiled(torch.full((1000,), float(step))) for step in range(8)]
    assert [result.unique().tolist() for result in results] == [[2 * step] for step in range(8)]


def test_an_output_is_an_ordinary_tensor():
    result = compile_whole(lambda x: x * 2)(torch.ones(3))
    assert type(result) is torch.Tensor
    assert result.add_(1).numpy().tolist() == [3, 3, 3]


def test_an_input_is_read_anew_on_every_call():
    compiled, x = compile_whole(lambda x: x * 2), torch.ones(3)
    view = x.numpy()
    compiled(x)
    view[:] = 5
    assert compiled(x).tolist() == [10, 10, 10]


def test_an_input_can_still_grow_after_a_call():
    x = torch.ones(3)
    compile_whole(lambda x: x * 2)(x)
    assert x.resize_(1000)[:3].tolist() == [1, 1, 1]


def test_nothing_of_an_earlier_call_leaks_through_the_pool():
    def fn(x):
        return (x @ x.t()).sum(0), x.amax(0), x.cumsum(1)

    compiled = compile_whole(fn, dynamic=True)
    check_call(compiled, fn, torch.full((40, 44), torch.nan))
    check_call(compiled, fn, whole(37, 41), ulps=0)


def test_memory_stays_bounded_as_sizes_change():
    compiled = compile_whole(lambda x: (x + 1).cumsum(0), dynamic=True)
    largest = sample(300, 1000)
    compiled(largest)
    before = torch_webgpu.stats()["bytes_allocated"]
    for rows in range(200, 300):
        compiled(sample(rows, 1000))
    assert torch_webgpu.stats()["bytes_allocated"] - before <= 10 * largest.nbytes


def test_identical_layers_share_their_pipelines():
    model = nn.Sequential(*(nn.Sequential(nn.Linear(43, 43), nn.Tanh()) for _ in range(12)))
    rise = check_call(compile_whole(model), model, sample(9, 43), terms=12 * 43)
    assert rise["dispatches"] == 12
    assert rise["pipelines_compiled"] <= 3


def test_calls_from_several_threads():
    compiled = compile_whole(lambda x: (x * 2).cumsum(0))
    inputs = [whole(5000) for _ in range(32)]
    compiled(inputs[0])
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(compiled, inputs))
    assert torch.equal(torch.stack(results), (torch.stack(inputs) * 2).cumsum(1))
