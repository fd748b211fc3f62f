"""Medians of warm calls, by the clock or by CUDA events."""

import statistics
import time
from collections.abc import Callable, Sequence

import torch

# A GPU just out of idle runs several times slower.
WARM_UP_SECONDS = 0.5
SAMPLE_SECONDS = 0.3
MIN_SAMPLES = 7
CALLS_PER_CUDA_SAMPLE = 10
CALLS_PER_HOST_SAMPLE = 200
HOLD_CYCLES = 5_000_000


def sample(run: Callable[[], object], seconds: float, at_least: int = 1) -> list[float]:
    """Returns the duration of each call, repeating for the given time."""
    samples: list[float] = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline or len(samples) < at_least:
        run()
        samples.append(time.perf_counter() - start)
    return samples


def wall_seconds(run: Callable[[], object]) -> float:
    sample(run, WARM_UP_SECONDS)
    return statistics.median(sample(run, SAMPLE_SECONDS, MIN_SAMPLES))


def host_seconds(
    op: Callable[..., object], inputs: Sequence[object], synchronize: Callable[[], None]
) -> float:
    """Returns the host's time to queue one op. Each sample starts on an empty queue."""
    samples = []

    def burst() -> None:
        synchronize()
        start = time.perf_counter()
        for _ in range(CALLS_PER_HOST_SAMPLE):
            op(*inputs)
        samples.append((time.perf_counter() - start) / CALLS_PER_HOST_SAMPLE)

    sample(burst, WARM_UP_SECONDS)
    samples.clear()
    sample(burst, SAMPLE_SECONDS, MIN_SAMPLES)
    return statistics.median(samples)


def cuda_seconds(launch: Callable[[], object], warm_up: float = WARM_UP_SECONDS) -> float:
    """Returns the GPU time of one launch."""
    sample(lambda: (launch(), torch.cuda.synchronize()), warm_up)
    samples = []
    for _ in range(MIN_SAMPLES):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        # Hold the GPU for some milliseconds while the calls queue, so no launch gap is timed.
        torch.cuda._sleep(HOLD_CYCLES)
        start.record()
        for _ in range(CALLS_PER_CUDA_SAMPLE):
            launch()
        end.record()
        end.synchronize()
        samples.append(start.elapsed_time(end) / 1e3 / CALLS_PER_CUDA_SAMPLE)
    return statistics.median(samples)
