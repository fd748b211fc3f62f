"""torch-webgpu and its peers, behind one interface. Each imports only its own library."""

import gc
import importlib
import inspect
import os
import statistics
import sys
import tempfile
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from .cases import Case, Kind
from .models import Workload
from .results import KernelGroup, Measurement, WarmCall
from .timing import cuda_seconds, sample, wall_seconds
from .trials import TRIALS, Prepared, by_the_clock, moved

OURS, OURS_EAGER, PREVIOUS = "webgpu", "webgpu-eager", "previous"
#: Ours on what GPUs of every vendor have, each named as its value of `TORCH_WEBGPU_LIMITS`.
PORTABLE, BASELINE = "portable", "baseline"
#: The variable through which that peer's process learns where it is installed.
PREVIOUS_FOLDER = "_TORCH_WEBGPU_PREVIOUS"


class Peer(ABC):
    """Creating one raises where its library or its hardware is missing."""

    settings: str
    kinds = frozenset(Kind)
    wants_profile = False

    @abstractmethod
    def prepare(self, case: Case, workload: Workload) -> Prepared: ...

    def synchronize(self) -> None:  # noqa: B027
        """Waits for the device, and raises if it is lost."""


class Eager(Peer):
    """PyTorch on a device, with what the peers that compile do differently left to them."""

    device: str
    #: `torch.cuda` or its like.
    memory: Any = None

    def __init__(self) -> None:
        #: The GPU memory that each prepared case holds between calls.
        self.held: dict[str, int] = {}

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def generation_options(self, model: Any, length: int) -> dict[str, Any]:
        return {"disable_compile": True}

    def prepare(self, case: Case, workload: Workload) -> Prepared:
        if case.kind in (Kind.KERNEL, Kind.HOST_MODEL):
            return self.prepare_directly(case, workload)
        # Other cases are waiting in the same process, so a case's memory is a difference.
        before = self.allocated()
        prepared = TRIALS[case.kind](self, case, moved(workload, self.device, case.dtype))

        def run() -> Any:
            outputs = prepared.run()
            self.held[case.name] = self.allocated() - before
            return outputs

        return replace(prepared, run=run)

    @abstractmethod
    def prepare_directly(self, case: Case, workload: Workload) -> Prepared:
        """For a kernel, or a model with CPU tensors in and out."""

    def allocated(self) -> int:
        gc.collect()
        self.synchronize()
        return self.memory.memory_allocated() if self.memory else 0

    def measure(self, call: Callable[[], object], case: Case) -> Measurement:
        def finished() -> None:
            call()
            self.synchronize()

        seconds = wall_seconds(finished)
        if self.memory is None or case.kind is Kind.TRAINING:
            return Measurement(seconds)
        others = self.allocated() - self.held[case.name]
        self.memory.reset_peak_memory_stats()
        finished()
        return Measurement(seconds, peak_bytes=self.memory.max_memory_allocated() - others)


def static_cache(model: Any, length: int) -> dict[str, Any]:
    """One cache for all calls, made before any trace, so that each graph is compiled once."""
    from transformers import StaticCache

    config = model.config
    cache = StaticCache(config=config, max_cache_len=length)
    width = config.hidden_size // config.num_attention_heads
    cache.early_initialization(1, config.num_key_value_heads, width, model.dtype, model.device)
    # transformers has renamed the argument.
    is_renamed = "cache" in inspect.signature(type(model).forward).parameters
    return {"cache" if is_renamed else "past_key_values": cache}


class WebGpu(Eager):
    device = "webgpu"

    def __init__(self) -> None:
        super().__init__()
        import torch_webgpu._native
        import torch_webgpu._profiling

        self.library = torch_webgpu
        adapter = next((a for a in torch_webgpu.adapters() if a["selected"]), None)
        if adapter is None:
            raise RuntimeError("no adapter")
        torch_webgpu.enable_device()
        self.memory = torch.webgpu
        limits = os.environ.get("TORCH_WEBGPU_LIMITS", "the adapter's")
        self.settings = (
            f"{adapter['name']}, {adapter['backend']}, driver {adapter['driver']}, "
            f"{limits} limits, static shapes, generate with a static cache"
        )

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        backend = self.library.webgpu_backend
        return torch.compile(function, backend=backend, fullgraph=True, dynamic=False)

    def synchronize(self) -> None:
        torch.webgpu.synchronize()

    def generation_options(self, model: Any, length: int) -> dict[str, Any]:
        model.forward = self.compile(model.forward)
        return {"disable_compile": True, **static_cache(model, length)}

    def measure(self, call: Callable[[], object], case: Case) -> Measurement:
        result = replace(super().measure(call, case), warm_call=self.count(call, ()))
        if not self.wants_profile:
            return result
        if case.kind is Kind.GENERATION:
            # Two tokens show the prompt's kernels, and those of one step.
            brief = partial(call, min_new_tokens=2, max_new_tokens=2)
            return replace(result, profile=self.profile(brief, ()))
        groups = self.profile(call, ())
        return replace(result, profile=groups, python_seconds=self.python_seconds(call))

    def prepare_directly(self, case: Case, workload: Workload) -> Prepared:
        function, inputs = moved(workload, "cpu", case.dtype)
        compiled = self.compile(function)
        run = partial(compiled, *inputs)

        def measure_kernel() -> Measurement:
            groups = self.profile(compiled, inputs)
            return Measurement(sum(group.seconds for group in groups), profile=groups)

        def measure_model() -> Measurement:
            return Measurement(
                wall_seconds(run),
                warm_call=self.count(run, inputs),
                profile=self.profile(compiled, inputs) if self.wants_profile else (),
                python_seconds=self.python_seconds(run) if self.wants_profile else None,
            )

        return Prepared(
            lambda: (run(),), measure_kernel if case.kind is Kind.KERNEL else measure_model
        )

    def profile(
        self, compiled: Callable[..., Any], inputs: tuple[torch.Tensor, ...], **timing: float
    ) -> tuple[KernelGroup, ...]:
        times: dict[tuple[str, str], list[float]] = defaultdict(list)
        for dispatch in self.library._profiling.profile(compiled, *inputs, **timing):
            times[dispatch.kernel, dispatch.schedule].append(dispatch.seconds)
        if not times:
            raise RuntimeError("nothing was dispatched")
        groups = [KernelGroup(*key, len(each), sum(each)) for key, each in times.items()]
        return tuple(sorted(groups, key=lambda group: -group.seconds))

    def python_seconds(self, run: Callable[[], object]) -> float:
        """The time of a call that stops short of the runtime: Dynamo's guards, and ours."""
        launcher = self.library._runtime.graph.launcher
        token = launcher.set(lambda *call: None)
        try:
            return statistics.median(sample(run, 0.1))
        finally:
            launcher.reset(token)

    def count(self, run: Callable[[], object], inputs: tuple[torch.Tensor, ...]) -> WarmCall:
        stats, buffers = self.library.stats(), self.library._native.buffers_created()
        run()
        self.synchronize()
        added = {key: value - stats[key] for key, value in self.library.stats().items()}
        if not added["dispatches"] or added["cpu_fallbacks"]:
            raise RuntimeError("the model did not run wholly on the GPU")
        return WarmCall(
            input_bytes=sum(tensor.nbytes for tensor in inputs),
            bytes_uploaded=added["bytes_uploaded"],
            buffers_created=self.library._native.buffers_created() - buffers,
            dispatches=added["dispatches"],
        )


class WebGpuEager(WebGpu):
    kinds = frozenset({Kind.MODEL, Kind.TRAINING})

    def __init__(self) -> None:
        super().__init__()
        self.settings = "the same adapter, op by op"

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function


class Portable(WebGpu):
    """Ours in plain WGSL, with no tensor cores."""

    limits = PORTABLE

    def __init__(self) -> None:
        os.environ["TORCH_WEBGPU_LIMITS"] = self.limits
        super().__init__()


class Baseline(Portable):
    """Ours within the limits that every WebGPU implementation has."""

    limits = BASELINE


class Previous(WebGpu):
    """Another build of torch-webgpu, to see that nothing got slower."""

    def __init__(self) -> None:
        sys.path.insert(0, os.environ[PREVIOUS_FOLDER])
        super().__init__()
        self.settings += f", from {Path(self.library.__file__).parent}"


class Cpu(Eager):
    device = "cpu"

    def __init__(self) -> None:
        super().__init__()
        self.settings = f"eager, {torch.get_num_threads()} threads, kernels by the clock too"

    def prepare_directly(self, case: Case, workload: Workload) -> Prepared:
        function, inputs = moved(workload, "cpu", case.dtype)
        return by_the_clock(partial(function, *inputs))


class Cuda(Eager):
    device, memory = "cuda", torch.cuda
    mode = "eager, generate with the default cache"

    def __init__(self) -> None:
        super().__init__()
        if not torch.cuda.is_available():
            raise RuntimeError("no CUDA device")
        torch.backends.cuda.matmul.allow_tf32 = False
        self.configure(cudnn_tf32=False, cudnn_benchmark=True)

    def configure(self, cudnn_tf32: bool, cudnn_benchmark: bool) -> None:
        torch.backends.cudnn.allow_tf32 = cudnn_tf32
        torch.backends.cudnn.benchmark = cudnn_benchmark
        self.settings = (
            f"{torch.cuda.get_device_name()}, CUDA {torch.version.cuda}, {self.mode}, "
            f"TF32 off for cuBLAS, cudnn.allow_tf32={cudnn_tf32}, cudnn.benchmark={cudnn_benchmark}"
        )

    def synchronize(self) -> None:
        torch.cuda.synchronize()

    def prepare(self, case: Case, workload: Workload) -> Prepared:
        # The other peers share this GPU's memory.
        torch.cuda.empty_cache()
        if case.kind is not Kind.FIRST_CALL:
            # cuBLAS keeps its workspaces, which must not count as the memory of the first model.
            square = torch.ones(8, 8, device=self.device)
            torch.nn.functional.linear(square @ square, square, square[0])
        return super().prepare(case, workload)

    def prepare_directly(self, case: Case, workload: Workload) -> Prepared:
        function, inputs = moved(workload, self.device, case.dtype)
        function = self.compile(function)
        if case.kind is Kind.HOST_MODEL:
            return by_the_clock(lambda: function(*(x.to(self.device) for x in workload[1])).cpu())
        launch = partial(function, *inputs)
        return Prepared(lambda: (launch().cpu(),), lambda: Measurement(cuda_seconds(launch)))


class Inductor(Cuda):
    mode = "torch.compile in its default mode, static shapes, generate with CUDA graphs"
    kinds = frozenset(Kind) - {Kind.EAGER_OP}

    def __init__(self) -> None:
        super().__init__()
        # Importing our compiler is no part of our first call either.
        importlib.import_module("torch._inductor.compile_fx")

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return torch.compile(function, fullgraph=True, dynamic=False)

    def generation_options(self, model: Any, length: int) -> dict[str, Any]:
        """Given a static cache, `generate` itself compiles the decode step."""
        from transformers import CompileConfig

        config = CompileConfig(fullgraph=True, dynamic=False, mode="reduce-overhead")
        return {"compile_config": config, **static_cache(model, length)}

    def measure(self, call: Callable[[], object], case: Case) -> Measurement:
        result = super().measure(call, case)
        if case.kind is not Kind.GENERATION:
            return result
        # Both libraries go on without CUDA graphs where they cannot use them.
        graphs = torch.cuda.CUDAGraph
        with mock.patch.object(graphs, "replay", autospec=True, side_effect=graphs.replay) as spy:
            call()
        if spy.call_count < case.new_tokens - 1:
            raise RuntimeError(
                f"only {spy.call_count} CUDA graphs were replayed, in {result.seconds:.3f} s. "
                "Fix: set TORCH_LOGS=perf_hints to see why."
            )
        # A graph's private pool is not counted as allocated.
        return replace(result, peak_bytes=None, note=f"{spy.call_count} CUDA graph replays")


class OnnxRuntime(Peer):
    # Timing a session around one kernel would time its transfers.
    kinds = frozenset({Kind.HOST_MODEL})
    export = "attention exported as matmuls, every node on the GPU"

    def __init__(self) -> None:
        os.environ.setdefault("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
        import onnxruntime
        import onnxruntime_ep_webgpu as plugin

        self.library = onnxruntime
        self.provider = plugin.get_ep_name()
        onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())
        self.devices = [d for d in onnxruntime.get_ep_devices() if d.ep_name == self.provider]
        if not self.devices:
            raise RuntimeError("no WebGPU device")
        self.settings = (
            f"{onnxruntime.__version__}, {self.provider} with default options, {self.export}, "
            "static shapes, models only"
        )

    def tune(self, model: torch.nn.Module, options: Any) -> None:
        # Exported SDPA holds an IsNaN, which this provider lacks. That costs it a round trip to
        # the CPU in every layer.
        for module in model.modules():
            if hasattr(module, "set_attn_implementation"):
                module.set_attn_implementation("eager")
            if hasattr(module, "fused_attn"):  # timm's switch
                module.fused_attn = False
        # Or else it quietly gives the CPU whatever the provider turns down.
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")

    def prepare(self, case: Case, workload: Workload) -> Prepared:
        # Tuning changes the model, which is the reference.
        model, inputs = moved(workload, "cpu", case.dtype)
        options = self.library.SessionOptions()
        options.add_provider_for_devices(self.devices[:1], {})
        self.tune(model, options)
        with tempfile.TemporaryDirectory() as folder:
            path = str(Path(folder, "model.onnx"))
            torch.onnx.export(model, inputs, path, verbose=False)
            session = self.library.InferenceSession(path, options, enable_fallback=False)

        names = [argument.name for argument in session.get_inputs()]
        feed = {name: tensor.numpy() for name, tensor in zip(names, inputs, strict=True)}
        return by_the_clock(lambda: torch.from_numpy(session.run(None, feed)[0]))


class OnnxRuntimeAsExported(OnnxRuntime):
    """What a user gets from `torch.onnx.export` without changing the model."""

    export = "the model exported unchanged, with the CPU taking what the provider lacks"

    def tune(self, model: torch.nn.Module, options: Any) -> None:
        pass


PEERS: dict[str, type[Peer]] = {
    OURS: WebGpu,
    OURS_EAGER: WebGpuEager,
    PORTABLE: Portable,
    BASELINE: Baseline,
    PREVIOUS: Previous,
    "cpu": Cpu,
    "cuda": Cuda,
    "inductor": Inductor,
    "onnxruntime": OnnxRuntime,
    "ort-plain": OnnxRuntimeAsExported,
}
