"""`torch.webgpu`, `torch.accelerator`, streams and events."""

import time

import pytest
import torch

from support.helpers import counted
from support.on_device import DEVICE, assert_same

EVENTS = [torch.Event, lambda **options: torch.webgpu.Event(**options)]
STREAMS = [
    torch.Stream,
    torch.accelerator.current_stream,
    lambda: torch.webgpu.Stream(),
    lambda: torch.webgpu.current_stream(),
]


def queue_work():
    """Returns an event behind the work, which tells whether the GPU has done it."""
    x = torch.ones(384, 384, device=DEVICE)
    x @ x @ x
    end = torch.webgpu.Event()
    end.record()
    return end


@pytest.mark.parametrize("make", EVENTS)
def test_an_event_waits_for_the_work_before_it(make):
    event = make()
    assert event.query()
    end = queue_work()
    event.record()
    assert end.query() or not event.query()
    event.synchronize()
    assert end.query() and event.query()


@pytest.mark.parametrize("make", STREAMS)
def test_a_stream_waits_and_knows_when_it_is_idle(make):
    stream = make()
    for wait in (stream.synchronize, lambda: stream.record_event().synchronize()):
        end = queue_work()
        assert not stream.query() or end.query()
        wait()
        assert end.query() and stream.query()


@pytest.mark.parametrize("make", EVENTS)
def test_events_time_the_work_between_them(make):
    start, end = make(enable_timing=True), make(enable_timing=True)
    began = time.perf_counter()
    torch.accelerator.current_stream().record_event(start)
    queue_work()
    end.record(torch.Stream())
    assert 0 < start.elapsed_time(end) <= 1e3 * (time.perf_counter() - began)
    with pytest.raises(ValueError, match="Fix:"):
        start.elapsed_time(torch.Stream().record_event(make()))


def test_a_copy_on_a_side_stream():
    x, side = torch.arange(6.0), torch.webgpu.Stream()
    for context in (torch.webgpu.stream(side), side):
        with counted() as rise:
            with context:
                moved = x.to(DEVICE, non_blocking=True)
                done = side.record_event()
            done.wait()
            torch.webgpu.current_stream().wait_event(done)
            torch.webgpu.default_stream().wait_stream(side)
            moved.record_stream(side)
            assert_same(moved + 1, x + 1)
        assert rise["dispatches"] == 1


def test_streams_of_the_cpu_leave_the_gpu_alone():
    with counted() as rise:
        torch.Stream("cpu").synchronize()
    assert rise["submits"] == 0


def test_memory_statistics_count_a_live_tensor():
    torch.accelerator.reset_peak_memory_stats()
    before, (free, total) = torch.accelerator.memory_stats(), torch.accelerator.get_memory_info()
    x = torch.empty(2**22, device=DEVICE)
    after = torch.webgpu.memory_stats()
    assert after == torch.accelerator.memory_stats()
    for name in ("allocated_bytes.all.current", "allocated_bytes.all.peak"):
        assert after[name] == before[name] + x.nbytes
    assert torch.accelerator.max_memory_reserved() >= torch.accelerator.memory_allocated() > 0
    assert 0 < torch.webgpu.mem_get_info()[0] <= min(free, total - x.nbytes)
    assert torch.webgpu.get_device_properties(0).total_memory == total


def test_the_random_state_can_be_saved_and_forked():
    states = torch.webgpu.get_rng_state_all()
    if hasattr(torch.accelerator, "random"):
        assert torch.equal(torch.accelerator.random.get_rng_state(), states[0])
    with torch.random.fork_rng(device_type=DEVICE):
        first = torch.rand(5, device=DEVICE).tolist()
    assert torch.rand(5, device=DEVICE).tolist() == first
    torch.webgpu.set_rng_state_all(states)
    assert torch.rand(5, device=DEVICE).tolist() == first


def test_the_local_rank_is_another_name_of_the_gpu(monkeypatch):
    uses = [
        torch.webgpu.set_device,
        torch.accelerator.set_device_index,
        torch.webgpu.Stream,
        torch.ones(2).to,
        lambda index: torch.Generator(f"{DEVICE}:{index}"),
    ]
    monkeypatch.setenv("LOCAL_RANK", "3")
    for use in uses:
        use(3)
        with pytest.raises(RuntimeError, match="Fix:"):
            use(2)
    assert torch.ones(2, device=f"{DEVICE}:3").device == torch.device(DEVICE, 0)


@pytest.mark.filterwarnings("ignore:Dynamo")
def test_events_and_streams_inside_a_compiled_function():
    start, end = torch.webgpu.Event(enable_timing=True), torch.Event(enable_timing=True)

    def timed(x):
        start.record()
        with torch.Stream():
            x = x.sin().cos()
        end.record()
        torch.webgpu.current_stream().synchronize()
        torch.accelerator.synchronize()
        return x.exp().neg()

    x = torch.randn(5)
    with counted() as rise:
        assert_same(torch.compile(timed)(x.to(DEVICE)), -x.sin().cos().exp(), ulps=8)
    assert rise["dispatches"] == 2 and start.elapsed_time(end) > 0
