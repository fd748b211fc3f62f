"""CUDA compatibility patches: the table of every part of PyTorch that the device replaces.

A device that is written in Python has no C++ allocator, generator, streams or pinned memory. Each
replacement acts only on a request for the device, and passes every other call on unchanged.
"""

from functools import partial

from .. import _native
from .._torch import patching
from .._torch.dtypes import SUPPORTED
from .._torch.patching import Replacement, with_
from .._torch.seeds import device_generator
from .._torch.signal_handlers import freeing_handlers
from . import (
    adam,
    backward,
    default_backend,
    dlpack,
    generators,
    module,
    pinning,
    profiling,
    streams,
    transformer_encoder,
    untyped_storage,
)

_FACTORIES = """
    arange empty empty_like empty_permuted empty_strided eye full full_like linspace logspace ones
    ones_like rand rand_like randint randint_like randn randn_like randperm tensor zeros zeros_like
    Tensor.new_empty Tensor.new_empty_strided Tensor.new_full Tensor.new_ones Tensor.new_tensor
    Tensor.new_zeros
"""

#: By their paths under `torch`.
PATCHES: dict[str, Replacement] = {
    # Memory
    "UntypedStorage.__new__": untyped_storage.creating,
    "UntypedStorage.new": untyped_storage.creating_empty,
    "UntypedStorage.resize_": untyped_storage.resizing,
    "UntypedStorage.byteswap": untyped_storage.swapping_bytes,
    "Tensor.__dlpack_device__": dlpack.locating,
    **dict.fromkeys(_FACTORIES.split(), pinning.taking_pin_memory),
    # Random numbers
    "Generator": with_(generators.Generator),
    # Streams and events
    "Event.record": streams.on_device(streams.record),
    "Event.query": streams.on_device(streams.has_passed),
    "Event.synchronize": streams.on_device(streams.wait_for),
    "Event.elapsed_time": streams.on_device(streams.elapsed_time),
    "Stream.record_event": streams.on_device(streams.record_event),
    "Stream.query": streams.on_device(streams.is_idle),
    "Stream.synchronize": streams.on_device(streams.drain),
    # The C functions behind `torch.accelerator`
    "_C._accelerator_emptyCache": with_(module.empty_cache),
    "_C._accelerator_getDefaultGenerator": with_(lambda index: device_generator),
    "_C._accelerator_getDeviceCapability": with_(lambda _: {"supported_dtypes": set(SUPPORTED)}),
    "_C._accelerator_getDeviceStats": with_(module.memory_stats_as_nested_dict),
    "_C._accelerator_getMemoryInfo": with_(module.mem_get_info),
    "_C._accelerator_isAllocatorInitialized": with_(module.is_initialized),
    "_C._accelerator_resetAccumulatedStats": with_(module.reset_accumulated_memory_stats),
    "_C._accelerator_resetPeakStats": with_(module.reset_peak_memory_stats),
    "_C._accelerator_setDeviceIndex": with_(module.set_device),
    "_C._accelerator_synchronizeDevice": with_(module.synchronize),
    # Autograd and the profiler
    "autograd._engine_run_backward": backward.on_this_thread,
    "autograd._supported_activities": profiling.times.supporting,
    "autograd.profiler.profile.__init__": profiling.times.creating,
    "autograd.profiler.profile._start_trace": profiling.times.starting,
    "autograd.profiler.profile.__exit__": profiling.times.stopping,
    "autograd.profiler.profile._parse_kineto_results": profiling.times.parsing,
    # torch.compile
    "_TorchCompileInductorWrapper.__call__": default_backend.instead_of_inductor,
    "_C._conv_determine_backend_memory_format": patching.keeping_channels_last,
    "_dynamo.output_graph.OutputGraph.create_proxy": patching.breaking_at_streams,
    "_dynamo.callback.callback_handler.install_callbacks": partial(
        freeing_handlers, _native.set_signal_handler
    ),
    # Python code that would take a slow or an unsupported path
    "nn.TransformerEncoder.use_nested_tensor": with_(transformer_encoder.UnlessOnDevice()),
    "nn.TransformerEncoder.__call__": with_(transformer_encoder.call),
    "optim.adam._multi_tensor_adam": adam.in_one_pass,
    "_tensor_str._tensor_str": patching.printing_from_cpu,
}


def install() -> None:
    for target, replacement in PATCHES.items():
        patching.replace(f"torch.{target}", replacement)
