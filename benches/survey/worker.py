"""The inside of one peer's process. It sends results out to be checked, and times briefly."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from comparison.cases import Kind
from comparison.models import Workload
from comparison.peers import Cuda, Eager, WebGpu
from comparison.results import Measurement
from comparison.timing import cuda_seconds, sample
from comparison.trials import Outputs, TrainingStep, moved

from .rows import Row

# The rows follow each other closely, so the GPU never cools as it does between compiles.
WARM_UP_SECONDS = 0.1
SAMPLE_SECONDS = 0.15
MIN_SAMPLES = 5
#: How many elements of a result are compared, from places all over it.
COMPARED = 1 << 18

#: As arrays, since a pickled tensor is a handle to the memory of a process that may have died.
Results = tuple[np.ndarray, ...]


@dataclass(frozen=True)
class Trial:
    call: Callable[[], object]
    outputs: Callable[[], Outputs]


class Survey:
    def __init__(self, peer: Eager) -> None:
        self.peer = peer
        #: With the GPU memory that each holds between calls.
        self.ready: dict[str, tuple[Trial, int]] = {}
        self.set_tf32(True)

    def set_tf32(self, is_allowed: bool) -> None:
        if isinstance(self.peer, Cuda):
            self.peer.configure(cudnn_tf32=is_allowed, cudnn_benchmark=False)

    def prepare(self, row: Row) -> Results:
        return self.prepare_built(row, built(row))

    def prepare_with_reference(self, row: Row) -> tuple[Results, Results]:
        """Also gives the results in exact float32, which every peer's are compared with."""
        workload = built(row)
        self.set_tf32(False)
        try:
            reference = sampled(self.trial(replace(row, dtype=torch.float32), workload).outputs())
        finally:
            self.set_tf32(True)
        return self.prepare_built(row, workload), reference

    def prepare_built(self, row: Row, workload: Workload) -> Results:
        before = self.peer.allocated()
        trial = self.trial(row, workload)
        results = sampled(trial.outputs())
        self.ready[row.name] = trial, self.peer.allocated() - before
        self.release()
        return results

    def trial(self, row: Row, workload: Workload) -> Trial:
        device = self.peer.device
        if row.kind is Kind.TRAINING:
            model, inputs = moved(workload, device, torch.float32)
            loss = self.peer.compile(model)
            if row.dtype != torch.float32:
                loss = torch.autocast(device, row.dtype)(loss)
            step = TrainingStep(model, loss, inputs, max_norm=1.0)
            return Trial(step, step.outputs)
        function, inputs = moved(workload, device, row.dtype)
        call = partial(self.peer.compile(function), *inputs)
        if row.has_backward:
            call = with_backward(call, inputs)
        return Trial(call, lambda: each if isinstance(each := call(), tuple) else (each,))

    def release(self) -> None:
        """All the processes share one GPU's memory."""
        if self.peer.memory:
            self.peer.memory.empty_cache()

    def measure(self, row: Row) -> Measurement:
        if row.name not in self.ready:
            self.prepare(row)
        trial, held = self.ready.pop(row.name)
        try:
            return self.time(row, trial.call, held)
        finally:
            self.release()

    def time(self, row: Row, call: Callable[[], object], held: int) -> Measurement:
        peer, memory = self.peer, self.peer.memory

        def finished() -> None:
            call()
            peer.synchronize()

        if row.kind is Kind.KERNEL and isinstance(peer, Cuda):
            return Measurement(cuda_seconds(call, WARM_UP_SECONDS))
        if row.kind is Kind.KERNEL and isinstance(peer, WebGpu):
            groups = peer.profile(call, (), repeats=9, warm_up=WARM_UP_SECONDS)
            seconds = sum(group.seconds for group in groups)
            return Measurement(seconds, warm_call=peer.count(call, ()), profile=groups)
        sample(finished, WARM_UP_SECONDS, at_least=2)
        result = Measurement(statistics.median(sample(finished, SAMPLE_SECONDS, MIN_SAMPLES)))
        if memory:
            others = memory.memory_allocated() - held
            memory.reset_peak_memory_stats()
            finished()
            result = replace(result, peak_bytes=memory.max_memory_allocated() - others)
        if isinstance(peer, WebGpu):
            groups = peer.profile(call, (), repeats=1, warm_up=0) if peer.wants_profile else ()
            result = replace(result, warm_call=peer.count(call, ()), profile=groups)
        return result


def built(row: Row) -> Workload:
    torch.manual_seed(0)
    return row.build()


def with_backward(forward: Callable[[], torch.Tensor], inputs: Outputs) -> Callable[[], Outputs]:
    inputs = tuple(tensor.requires_grad_() for tensor in inputs)
    with torch.enable_grad():
        like: Any = forward()
    gradient = torch.randn(like.shape, generator=torch.Generator().manual_seed(1)).to(like)

    @torch.enable_grad()
    def call() -> Outputs:
        result = forward()
        return result.detach(), *torch.autograd.grad(result, inputs, gradient)

    return call


def sampled(outputs: Outputs) -> Results:
    def of(tensor: torch.Tensor) -> np.ndarray:
        values = tensor.cpu()
        if values.numel() > COMPARED:
            places = np.random.default_rng(0).integers(values.numel(), size=COMPARED)
            values = values.take(torch.from_numpy(places))
        return (values.double() if values.is_floating_point() else values).numpy()

    return tuple(map(of, outputs))
